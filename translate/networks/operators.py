"""The operators of the tuned step: plain torch for any device, and a CPU set on our kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from kvstore.kernels import parallel, simd

from .cpu import kernels
from .cpu.matmul import PANEL, PackedLinear

Operator = Callable[..., torch.Tensor]
_NOTHING = np.zeros((0, 0), np.float32)
# Not cuDNN, which plans afresh for each shape, and ours change at every step.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Sight(NamedTuple):
    """What each row attends to: the entries `table[groups[r], :counts[r]]`."""

    table: np.ndarray  # (G, T)
    groups: np.ndarray  # (R,) ascending
    counts: np.ndarray  # (R,)
    positions: np.ndarray  # (R,) the row's own place, for relative position bias


class TorchOperators:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=self.device.type == "cuda")

    def empty(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, device=self.device, dtype=self.dtype)

    def scatter(self, target: torch.Tensor, rows: torch.Tensor, x: torch.Tensor) -> None:
        target.index_copy_(0, rows, x)

    def linear(self, weight: torch.Tensor, bias: torch.Tensor | None) -> Operator:
        def apply(
            x: torch.Tensor, relu: bool = False, residual: torch.Tensor | None = None, out: torch.Tensor | None = None
        ) -> torch.Tensor:
            y = torch.mm(x, weight.T, out=out) if bias is None else torch.addmm(bias, x, weight.T, out=out)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if relu else y

        return apply

    def norm(self, weight: torch.Tensor, bias: torch.Tensor | None, eps: float) -> Operator:
        """Layer norm, or RMS norm where there is no bias."""
        if bias is None:
            return lambda x: functional.rms_norm(x, weight.shape, weight, eps)
        return lambda x: functional.layer_norm(x, weight.shape, weight, bias, eps)

    def attention(self, sight: Sight, heads: int, bias: torch.Tensor | None) -> Operator:
        """Return `f(queries (R, I), entries (rows, 2 I))`, for all layers. `bias` is (offsets, heads), centred."""
        slots = np.arange(len(sight.groups)) - np.searchsorted(sight.groups, sight.groups)
        rows = np.zeros((len(sight.table), slots.max() + 1), np.int64)  # (G, Q); padding repeats row 0.
        rows[sight.groups, slots] = np.arange(len(slots))
        back = self.tensor(sight.groups * rows.shape[1] + slots)
        index, padded, counts = map(self.tensor, (sight.table, rows, sight.counts[rows]))
        keys = torch.arange(index.shape[1], device=self.device)
        mask = keys < counts[:, None, :, None]  # (G, 1, Q, T)
        if bias is not None:
            offsets = len(bias) // 2 + keys - self.tensor(sight.positions[rows])[..., None]
            mask = bias[offsets].permute(0, 3, 1, 2).masked_fill(~mask, -torch.inf).contiguous()

        def apply(queries: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
            q = queries[padded].unflatten(2, (heads, -1)).transpose(1, 2)  # (G, H, Q, I/H)
            k, v = entries[index].unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)  # (G, H, T, I/H)
            with sdpa_kernel(_ATTENTION):
                mixed = functional.scaled_dot_product_attention(q, k, v, mask, scale=1.0)
            return mixed.transpose(1, 2).reshape(-1, queries.shape[1])[back]

        return apply


class CpuOperators(TorchOperators):
    """Float32 on the CPU. Shapes too odd for a kernel fall to the plain operator."""

    def __init__(self, head_size: int, int8: bool) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self._head_size, self._int8 = head_size, int8

    def empty(self, *shape: int) -> torch.Tensor:
        return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages.

    def scatter(self, target: torch.Tensor, rows: torch.Tensor, x: torch.Tensor) -> None:
        target.numpy()[rows.numpy()] = x.numpy()  # NumPy copies whole rows, and torch single numbers.

    def linear(self, weight: torch.Tensor, bias: torch.Tensor | None) -> Operator:
        if len(weight) < PANEL or weight.shape[1] % 2:
            return super().linear(weight, bias)
        return PackedLinear(weight, bias, self._int8)

    def norm(self, weight: torch.Tensor, bias: torch.Tensor | None, eps: float) -> Operator:
        gain, shift = weight.numpy(), _NOTHING.ravel() if bias is None else bias.numpy()

        def apply(x: torch.Tensor) -> torch.Tensor:
            rows = x.numpy()
            kernels.normalize(rows, gain, shift, eps, out := np.empty_like(rows))
            return torch.from_numpy(out)

        return apply

    def attention(self, sight: Sight, heads: int, bias: torch.Tensor | None) -> Operator:
        if self._head_size % simd.LANES:
            return super().attention(sight, heads, bias)
        fixed: tuple[Any, ...] = *sight, _NOTHING if bias is None else bias.numpy()

        def apply(queries: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
            rows = queries.numpy()
            out = np.empty_like(rows)
            parallel.run(kernels.attend, kernels.attend_parallel, len(out), heads, rows, entries.numpy(), *fixed, out)
            return torch.from_numpy(out)

        return apply


def summarize(logits: torch.Tensor, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(R, V) float32 -> log-sum-exp (R,), and the `count` largest logits and their tokens (R, count)."""
    if not logits.is_cpu:
        largest, picks = logits.topk(min(count, logits.shape[1]))
        return logits.logsumexp(1).cpu().numpy(), largest.cpu().numpy(), picks.cpu().numpy()
    rows = np.ascontiguousarray(logits.numpy())
    norms, top = np.empty(len(rows), np.float32), np.full((len(rows), count), -np.inf, np.float32)
    tokens = np.zeros(top.shape, np.int64)
    parallel.run(kernels.summarize, kernels.summarize_parallel, len(rows), rows, norms, top, tokens)
    return norms, top, tokens
