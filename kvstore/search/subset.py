"""Fetched sentences on one device, and the hits of a search among them."""

import functools
import importlib
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from kvstore.arrays import floats, to_numpy
from kvstore.errors import InvalidArgument
from kvstore.quantizer import Quantizer, centroids_of

from . import dense
from .layout import NO_HIT, Spans, from_ranks, to_codes, to_words

Origins = tuple[np.ndarray, np.ndarray]  # Sentence ids (objects) and positions.
MAX_KEYS = 2**31 - 1
MAX_K = 2**20


@dataclass(frozen=True, eq=False)
class Hits:
    """The k nearest keys of each query, nearest first. Padding has distance inf and value -1."""

    distances: torch.Tensor  # (B, W, k) float32, squared L2
    values: torch.Tensor  # (B, W, k) int64
    locate: Callable[[], Origins] = field(repr=False)
    rows: torch.Tensor | None = None  # (B, W, k) in the `Subset` that was searched; None for the whole store

    @property
    def sentence_ids(self) -> list[list[list[str | None]]]:
        """(B, W, k) nested lists; None for padding."""
        return self.origins[0].tolist()

    @property
    def positions(self) -> torch.Tensor:
        """(B, W, k): each key's place in its sentence; -1 for padding."""
        return torch.from_numpy(self.origins[1])

    @functools.cached_property
    def origins(self) -> Origins:
        """`sentence_ids` and `positions` as two (B, W, k) arrays."""
        return self.locate()

    @classmethod
    def merged(cls, parts: Sequence["Hits"], k: int) -> Self:
        """The k nearest among several results for the same queries; the earlier part wins a tie."""
        distances, order = torch.cat([part.distances for part in parts], dim=2).sort(stable=True)
        order = order[..., :k].clone()
        locators = [part.locate for part in parts]

        def locate() -> Origins:
            ids, positions = (np.concatenate(c, axis=2) for c in zip(*[f() for f in locators], strict=True))
            picks = order.cpu().numpy()
            return np.take_along_axis(ids, picks, 2), np.take_along_axis(positions, picks, 2)

        values = torch.cat([part.values for part in parts], dim=2).gather(2, order)
        return cls(distances[..., :k].contiguous(), values, locate)


@dataclass(frozen=True, eq=False, repr=False)
class Subset:
    """B sets of sentences, ready to search. It owns its data, and outlives the store that it came from."""

    _keys: torch.Tensor  # Words, or (N, d) floats where `_norms` is set.
    _norms: torch.Tensor | None
    _values: torch.Tensor  # (N + 1,); the last is -1, which row -1 reads.
    _spans: Spans
    _quantizer: Quantizer | None
    _sentence_ids: Sequence[str]
    _offsets: np.ndarray  # (S + 1,) first row of each sentence

    @classmethod
    def gathered(
        cls,
        codes: np.ndarray,
        values: np.ndarray,
        sentence_lengths: Any,
        sentence_ids: Sequence[str],
        counts: Any,
        quantizer: Quantizer | None,
        device: str | torch.device,
    ) -> Self:
        """Wrap the rows of S sentences, of which the first `counts[0]` are the first subset, and so on."""
        if len(codes) > MAX_KEYS:
            raise InvalidArgument(f"A fetch is limited to {MAX_KEYS:,} tokens; fetch fewer sentences at a time.")
        offsets = np.append(0, np.cumsum(sentence_lengths, dtype=np.int64))
        bounds = offsets[np.append(0, np.cumsum(counts, dtype=np.int64))]
        host = [bounds[:-1], np.diff(bounds), np.append(values, -1).astype(np.int64, copy=False), codes]
        starts, lengths, tokens, keys = _transfer(host, _device(device))
        spans = Spans(starts, lengths, int(host[1].max(initial=0)))
        if quantizer is not None:
            return cls(to_words(keys), None, tokens, spans, quantizer, sentence_ids, offsets)
        keys = keys.float()
        return cls(keys, keys.square().sum(1), tokens, spans, None, sentence_ids, offsets)

    def __len__(self) -> int:
        return len(self._spans.starts)

    @property
    def device(self) -> torch.device:
        return self._keys.device

    @property
    def values(self) -> torch.Tensor:
        """(N,) the value of every row."""
        return self._values[:-1]

    @property
    def offsets(self) -> np.ndarray:
        """(S + 1,) the first row of each sentence, in the order of the fetch."""
        return self._offsets

    def select(self, subsets: Any) -> Self:
        """The subsets at these indices, which may repeat. No keys are copied."""
        picks = torch.as_tensor(subsets, dtype=torch.int64).to(self.device, non_blocking=True)
        spans = Spans(self._spans.starts[picks], self._spans.lengths[picks], self._spans.longest)
        return replace(self, _spans=spans)

    def decoded(self) -> Self:
        """The same subsets with their codes decoded, to search by matrix product rather than by ADC."""
        if self._quantizer is None or self._norms is not None:
            return self
        centroids = self._quantizer.tensors(self.device)["centroids"]
        keys = centroids_of(to_codes(self._keys, len(centroids)).int(), centroids)
        return replace(self, _keys=keys, _norms=torch.einsum("nd,nd->n", keys, keys))

    def search(self, queries: Any, k: int = 16, backend: str | None = None) -> Hits:
        """Find the k nearest keys of (B, W, D) queries, each within its own subset.

        `backend` is "numba", "triton" or "torch", by default the fastest on this device. Queries that are
        already on an accelerator are not checked for NaN, because that would wait for the device.
        """
        queries = self._checked(queries, k)
        if self._quantizer is not None:
            queries = self._quantizer.project_tensor(queries)
        if not self._spans.longest or not queries.numel():
            ranks = torch.full((*queries.shape[:2], k), NO_HIT, device=self.device)
        elif self._norms is not None:
            ranks = dense.search(self._keys, self._norms, self._spans, queries, k)
        elif self._quantizer is not None:
            centroids = self._quantizer.tensors(self.device)["centroids"]
            ranks = _backend(backend, self.device.type)(self._keys, self._spans, centroids, queries, k)
        distances, rows = from_ranks(ranks)
        return Hits(
            distances, self._values[rows], functools.partial(_locate, self._sentence_ids, self._offsets, rows), rows
        )

    def locate(self, rows: Any) -> Origins:
        """The sentence's id, and the position in it, of any of `Hits.rows`."""
        return _locate(self._sentence_ids, self._offsets, rows)

    def _checked(self, queries: Any, k: int) -> torch.Tensor:
        if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
            raise InvalidArgument(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
        if getattr(queries, "is_cpu", True):
            queries = torch.from_numpy(np.require(floats(queries, "Queries"), requirements="W"))
        dim = self._quantizer.dim if self._quantizer else self._keys.shape[1]
        if queries.ndim != 3 or queries.shape[::2] != (len(self), dim):
            raise InvalidArgument(f"Queries must have shape ({len(self)}, any, {dim}), not {tuple(queries.shape)}.")
        return queries.detach().to(self.device, torch.float32).contiguous()


def _locate(sentence_ids: Sequence[str], offsets: np.ndarray, rows: Any) -> Origins:
    at = to_numpy(rows)
    sentences = np.searchsorted(offsets, at, side="right") - 1  # Row -1 gives sentence -1.
    unique, inverse = np.unique(sentences, return_inverse=True)
    ids = np.array([sentence_ids[s] if s >= 0 else None for s in unique.tolist()], dtype=object)
    return ids[inverse].reshape(at.shape), np.where(at < 0, -1, at - offsets[sentences])


def _device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # Which one depends on torch's build.
        raise InvalidArgument(f"Device {name!r} is not available here; try 'cpu'.") from error


def _transfer(arrays: list[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    arrays = [np.require(array, requirements=["C", "W"]) for array in arrays]
    return list(map(torch.from_numpy, arrays)) if device.type == "cpu" else _staged(arrays, device)


def _staged(arrays: list[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    """Move arrays, widest items first, to `device` in one copy from pinned memory."""
    sizes, pinned = [array.nbytes for array in arrays], device.type == "cuda"
    staged = torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=pinned)
    np.concatenate([array.reshape(-1).view(np.uint8) for array in arrays], out=staged.numpy())
    moved = staged.to(device, non_blocking=pinned).split(sizes)
    return [part.view(torch.from_numpy(a).dtype).view(a.shape) for part, a in zip(moved, arrays, strict=True)]


@functools.cache
def _backend(name: str | None, device: str) -> Callable[..., torch.Tensor]:
    usable = ["numba", "torch"] if device == "cpu" else ["torch"]
    if (device == "cuda" or name == "triton") and _triton_runs(device):
        usable.insert(0, "triton")
    if name is not None and name not in usable:
        raise InvalidArgument(f"Backend {name!r} cannot run on {device} here; choose from {', '.join(usable)}.")
    return importlib.import_module(f".adc_{name or usable[0]}", __package__).search


def _triton_runs(device: str) -> bool:
    try:
        import triton

        # Asking for the target builds Triton's driver, which needs a C compiler and Python's headers.
        return triton.knobs.runtime.interpret or (
            device == "cuda" and bool(triton.runtime.driver.active.get_current_target())
        )
    except (ImportError, RuntimeError, OSError, subprocess.CalledProcessError):
        return False
