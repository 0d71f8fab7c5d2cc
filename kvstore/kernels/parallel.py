"""Running Numba kernels on torch's threads, safely.

A kernel comes as a pair: `serial(part, parts, *args)` does one share of the work, and `parallel(parts, *args)`
calls it in a `prange`. Numba's thread pools abort in a forked child or when two threads enter at once, so those
callers get the serial form.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

_pool, _told = threading.Lock(), threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


@functools.cache
def _pool_size() -> int:
    threads = torch.get_num_threads()
    if sys.platform == "darwin" and numba.config.THREADING_LAYER == "default":
        numba.config.THREADING_LAYER = "workqueue"  # Numba's OpenMP layer would load one more runtime.
    size: int = numba.get_num_threads()  # Starts the pool, which resets OpenMP's thread count.
    torch.set_num_threads(threads)
    return size


def cores() -> int:
    """How many threads this one's kernels may use."""
    return min(torch.get_num_threads(), _pool_size())


def allow(threads: int) -> None:
    """Let this thread's kernels use so many threads, whatever torch may use."""
    _told.allowed = threads


@functools.cache
def _pauses() -> list[Callable[[int], object]]:
    """Of torch's copy of GNU OpenMP, whose names are global, and of the one that Numba loads."""
    _pool_size()
    found: list[Callable[[int], object]] = []
    for name in (None, "libgomp.so.1"):
        with contextlib.suppress(OSError, AttributeError):
            if hasattr(library := ctypes.CDLL(name, os.RTLD_NOLOAD), "GOMP_parallel") and not hasattr(
                library, "kmp_malloc"
            ):
                found.append(library.omp_pause_resource_all)
    return found


def release() -> None:
    """End the OpenMP threads that this one has started. They start again when needed.

    While a process has more of them than cores, even idle ones, GNU OpenMP puts them to sleep after every kernel.
    """
    for pause in _pauses():
        pause(1)


def run(serial: Callable[..., None], parallel: Callable[..., None], items: int, *args: Any) -> None:
    """Run a kernel whose work divides into at most `items` shares."""
    threads = getattr(_told, "allowed", 0) or torch.get_num_threads()
    if threads < 2 or items < 2 or not _pool.acquire(blocking=False):
        serial(0, 1, *args)
        return
    try:
        threads = min(threads, _pool_size())
        if getattr(_told, "threads", None) != threads:  # Telling Numba costs as much as a small kernel.
            numba.set_num_threads(threads)
            _told.threads = threads
        parallel(min(threads, items), *args)
    finally:
        _pool.release()
