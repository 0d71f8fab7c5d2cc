"""Moving many small arrays between the host and an accelerator at once, since each transfer has a fixed cost."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

Later = Callable[[], Any]


class Upload:
    """Index arrays on their way to a device. All that have been added go when the first is used."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._arrays: list[np.ndarray] = []
        self._sent: list[torch.Tensor] = []

    def add(self, array: np.ndarray) -> Later:
        at = len(self._arrays)
        self._arrays.append(array)
        return lambda: self._tensor(at)

    def _tensor(self, at: int) -> torch.Tensor:
        if at >= len(self._sent):
            arrays, pinned = self._arrays[len(self._sent) :], self._device.type == "cuda"
            sizes = [array.size for array in arrays]
            staged = torch.empty(sum(sizes), dtype=torch.int64, pin_memory=pinned)
            np.concatenate([array.ravel() for array in arrays], out=staged.numpy())
            parts = staged.to(self._device, non_blocking=pinned).split(sizes)
            self._sent += [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]
        return self._sent[at]


def download(values: Sequence[torch.Tensor | np.ndarray]) -> list[np.ndarray]:
    """Tensors of float32 and integers as arrays, the latter in int64, by one read."""
    remote = [value for value in values if isinstance(value, torch.Tensor) and not value.is_cpu]
    if remote:
        bits = [(part.view(torch.int32) if part.is_floating_point() else part).flatten().int() for part in remote]
        parts = iter(torch.cat(bits).cpu().split([part.numel() for part in remote]))

    def array(value: torch.Tensor | np.ndarray) -> np.ndarray:
        if isinstance(value, np.ndarray):
            return value
        found = value.numpy() if value.is_cpu else next(parts).numpy().reshape(value.shape)
        return found.view(np.float32) if value.is_floating_point() else found.astype(np.int64, copy=False)

    return list(map(array, values))
