"""Reading a step's logits, which are a (R, V) tensor or `Screened`. What is on an accelerator stays there."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kvstore.kernels import parallel

from .cpu import kernels
from .cpu.head import Screened

Logits = torch.Tensor | Screened


def summarize(logits: Logits, count: int) -> tuple[Any, Any, Any]:
    """The log-sum-exp (R,), and up to `count` largest logits and their tokens (R, count)."""
    if isinstance(logits, Screened):
        return logits.summary(count)
    if not logits.is_cpu:
        return logits.logsumexp(1), *logits.topk(min(count, logits.shape[1]))
    rows = np.ascontiguousarray(logits.numpy())
    norms, top = np.empty(len(rows), np.float32), np.full((len(rows), count), -np.inf, np.float32)
    tokens = np.zeros(top.shape, np.int64)
    parallel.run(kernels.summarize, kernels.summarize_parallel, len(rows), rows, norms, top, tokens)
    return norms, top, tokens


def picked(logits: Logits, values: np.ndarray | torch.Tensor, stand_in: int) -> Any:
    """(R, k) values -> their logits. One past the vocabulary reads the stand-in's, and -1 an arbitrary one."""
    if isinstance(logits, Screened) or logits.is_cpu:
        tokens = np.where(np.asarray(values) < logits.shape[1], values, stand_in)
        return logits.at(tokens) if isinstance(logits, Screened) else np.take_along_axis(logits.numpy(), tokens, 1)
    placed = (torch.from_numpy(values) if isinstance(values, np.ndarray) else values).to(logits.device)
    return logits.gather(1, placed.masked_fill(placed >= logits.shape[1], stand_in).clamp(min=0))


def without(logits: Logits, banned: Sequence[int], placed: torch.Tensor) -> tuple[Logits, Any]:
    """The logits with these tokens at -inf, and the log-sum-exp that they had. `placed` is them on the device.

    A tensor is changed in place.
    """
    if isinstance(logits, Screened):
        return logits.without(banned)
    removed = logits.index_select(1, placed).logsumexp(1)
    return logits.index_fill_(1, placed, -torch.inf), removed


def dense(logits: Logits) -> torch.Tensor:
    return logits.dense() if isinstance(logits, Screened) else logits
