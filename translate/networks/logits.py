"""Reading a step's logits, which are a (R, V) tensor or `Screened`."""

from collections.abc import Sequence

import numpy as np
import torch

from kvstore.kernels import parallel

from .cpu import kernels
from .cpu.head import Screened

Logits = torch.Tensor | Screened


def summarize(logits: Logits, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log-sum-exp (R,), and up to `count` largest logits and their tokens (R, count)."""
    if isinstance(logits, Screened):
        return logits.summary(count)
    if not logits.is_cpu:
        largest, picks = logits.topk(min(count, logits.shape[1]))
        return logits.logsumexp(1).cpu().numpy(), largest.cpu().numpy(), picks.cpu().numpy()
    rows = np.ascontiguousarray(logits.numpy())
    norms, top = np.empty(len(rows), np.float32), np.full((len(rows), count), -np.inf, np.float32)
    tokens = np.zeros(top.shape, np.int64)
    parallel.run(kernels.summarize, kernels.summarize_parallel, len(rows), rows, norms, top, tokens)
    return norms, top, tokens


def picked(logits: Logits, tokens: np.ndarray) -> np.ndarray:
    """(R, k) tokens -> their logits. Token -1 reads an arbitrary one."""
    if isinstance(logits, Screened):
        return logits.at(tokens)
    at = np.arange(len(tokens))[:, None], tokens
    return logits.numpy()[at] if logits.is_cpu else logits[at].cpu().numpy()


def without(logits: Logits, banned: Sequence[int]) -> tuple[Logits, np.ndarray]:
    """The logits with these tokens at -inf, and the log-sum-exp that they had. A tensor is changed in place."""
    if isinstance(logits, Screened):
        return logits.without(banned)
    removed = logits[:, list(banned)].logsumexp(1).cpu().numpy()
    logits[:, list(banned)] = -torch.inf
    return logits, removed


def dense(logits: Logits) -> torch.Tensor:
    return logits.dense() if isinstance(logits, Screened) else logits
