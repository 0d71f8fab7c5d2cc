"""Keeping a forked child from waiting for threads that only its parent has."""

import os
import sys


def _keep_to_one_thread() -> None:
    """OpenMP's pool does not survive a fork, and the first parallel loop would hang. One thread never asks for it."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # A thread's first call resets its count.
        torch.set_num_threads(1)
    if faiss := sys.modules.get("faiss"):
        faiss.omp_set_num_threads(1)


os.register_at_fork(after_in_child=_keep_to_one_thread)
