"""The operators of the tuned step: plain torch for any device, and a CPU set on our kernels.

Each set has its own kind of `Array` for activations, since making a tensor takes longer than a small kernel.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from kvstore.kernels import parallel
from kvstore.kernels.compiling import features

from .attention import Sight, attention
from .cache import BlockCache, Cache
from .cpu import attending, kernels
from .cpu.head import Head
from .cpu.matmul import Bytes, PackedLinear
from .transfers import Later, Upload

Array = Any
Operator = Callable[..., Array]
_NOTHING = np.zeros((0, 0), np.float32)


class TorchOperators:
    cache: type[Cache] = BlockCache  # For decoding.

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def array(self, weight: torch.Tensor) -> Array:
        return weight.to(self.device, self.dtype)

    def upload(self) -> Upload:
        """For the indices of one pass through the network."""
        return Upload(self.device)

    def tensor(self, x: Array) -> torch.Tensor:
        return x

    def pool(self, rows: int, width: int) -> Array:
        """Room for attention's keys and values. Rows that a mask hides must not be NaN."""
        return torch.zeros(rows, width, device=self.device, dtype=self.dtype)

    def pooled(self, x: Array) -> Array:
        """Keys and values as a pool holds them."""
        return x

    def scatter(self, pool: Array, rows: Array, x: Array) -> None:
        pool.index_copy_(0, rows, x)

    def table(self, weight: torch.Tensor) -> Operator:
        """Return `f(indices, scale)`, which looks up rows."""
        rows = self.array(weight)
        return lambda at, scale=1.0: rows.index_select(0, at).mul_(scale)

    def linear(self, weight: torch.Tensor, bias: torch.Tensor | None) -> Operator:
        matrix, shift = self.array(weight).T, None if bias is None else self.array(bias)

        def apply(x: Array, relu: bool = False, residual: Array | None = None) -> Array:
            y = torch.mm(x, matrix) if shift is None else torch.addmm(shift, x, matrix)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if relu else y

        return apply

    def head(self, weight: torch.Tensor, bias: torch.Tensor | None) -> Callable[[Array], torch.Tensor]:
        """The output projection, to float32."""
        linear = self.linear(weight, bias)
        return lambda states: self.tensor(linear(states)).float()

    def activation(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Operator:
        return function

    def norm(self, weight: torch.Tensor, bias: torch.Tensor | None, eps: float) -> Operator:
        """Layer norm, or RMS norm where there is no bias."""
        gain = self.array(weight)
        if bias is None:
            return lambda x: functional.rms_norm(x, gain.shape, gain, eps)
        shift = self.array(bias)
        return lambda x: functional.layer_norm(x, gain.shape, gain, shift, eps)

    def turn(self, x: Array, heads: int, angles: Array, positions: Array) -> None:
        """Rotary positions on the first `heads` heads of each row. `angles` is (T, 2, head size / 2)."""
        cos, sin = angles[positions][:, None].unbind(2)
        halves = x[:, : 2 * heads * angles.shape[2]].unflatten(1, (heads, 2, -1))
        first, second = halves.unbind(2)
        halves.copy_(torch.stack([first * cos - second * sin, second * cos + first * sin], 2))

    def bias(self, by_offset: torch.Tensor) -> Array:
        """For `attention`, from (2 T - 1, heads): what a key's offset from the query adds to its score."""
        return self.array(by_offset)

    def attention(self, sight: Sight, heads: int, bias: Array | None, upload: Upload) -> Operator:
        """Return `f(queries (R, I), pool)`, for all layers."""
        return attention(sight, heads, bias, upload)


class _InPlace(Upload):
    def add(self, array: np.ndarray) -> Later:
        return lambda: array


class CpuOperators(TorchOperators):
    """On NumPy arrays of float32. With `int8`, products are in 8 bits, and tables and pools in float16."""

    cache = Cache

    def __init__(self, int8: bool) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self._int8, self._stored = int8, np.uint16 if int8 and "half" in features() else np.float32

    def array(self, weight: torch.Tensor) -> Array:
        return weight.to(self.dtype, copy=True, memory_format=torch.contiguous_format).numpy()

    def upload(self) -> Upload:
        return _InPlace(self.device)

    def tensor(self, x: Array) -> torch.Tensor:
        return torch.from_numpy(x)

    def pool(self, rows: int, width: int) -> Array:
        room = np.empty(rows * width + 64, self._stored)  # NumPy asks for huge pages, but does not align.
        return room[-room.ctypes.data % 64 // room.itemsize :][: rows * width].reshape(rows, width)

    def pooled(self, x: Array) -> Array:
        if x.dtype == self._stored:
            return x
        kernels.scatter(pool := self.pool(*x.shape), np.arange(len(x)), x)
        return pool

    def scatter(self, pool: Array, rows: Array, x: Array) -> None:
        kernels.scatter(pool, rows, x)

    def table(self, weight: torch.Tensor) -> Operator:
        rows = self.array(weight) if self._stored == np.float32 else self.pooled(_view(weight))

        def apply(at: Array, scale: float = 1.0) -> Array:
            if at.max() >= len(rows):
                raise IndexError(f"Row {at.max()} of a table of {len(rows)}.")
            kernels.gather(rows, at, float(scale), out := np.empty((len(at), rows.shape[1]), np.float32))
            return out

        return apply

    def linear(self, weight: torch.Tensor, bias: torch.Tensor | None) -> Operator:
        return PackedLinear(Bytes.of(_view(weight)) if self._int8 else _view(weight), _view(bias))

    def head(self, weight: torch.Tensor, bias: torch.Tensor | None) -> Callable[[Array], torch.Tensor]:
        if not self._int8:
            return super().head(weight, bias)
        return Head(_view(weight), None if bias is None else self.array(bias))

    def activation(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Operator:
        return lambda x: function(torch.from_numpy(x)).numpy()

    def norm(self, weight: torch.Tensor, bias: torch.Tensor | None, eps: float) -> Operator:
        gain, shift = self.array(weight), _NOTHING.ravel() if bias is None else self.array(bias)

        def apply(x: Array) -> Array:
            kernels.normalize(x, gain, shift, eps, out := np.empty_like(x))
            return out

        return apply

    def turn(self, x: Array, heads: int, angles: Array, positions: Array) -> None:
        kernels.turn(x, heads, angles, positions)

    def bias(self, by_offset: torch.Tensor) -> Array:
        return self.array(functional.pad(by_offset.T, (0, attending.BIAS_MARGIN)))

    def attention(self, sight: Sight, heads: int, bias: Array | None, upload: Upload) -> Operator:
        fixed: tuple[Any, ...] = *sight[:4], _NOTHING if bias is None else bias
        shares = int(sight.counts.sum()) // 64  # Less is not worth a thread.

        def apply(queries: Array, pool: Array) -> Array:
            out = np.empty_like(queries)
            parallel.run(attending.attend, attending.attend_parallel, shares, heads, queries, pool, *fixed, out)
            return out

        return apply


def _view(weight: torch.Tensor | None) -> Any:
    """A float32 array that may share the tensor's memory."""
    return None if weight is None else weight.float().contiguous().numpy()
