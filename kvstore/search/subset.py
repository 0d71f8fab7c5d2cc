"""Fetched sentences on one device, and searching among them."""

import functools
import importlib
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from kvstore.arrays import floats, to_numpy
from kvstore.errors import InvalidArgument
from kvstore.quantizer import Quantizer, centroids_of

from . import dense
from .hits import Hits, Origins, checked_k
from .layout import NO_HIT, Spans, from_ranks, full_precision, to_codes, to_words

MAX_KEYS = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Subset:
    """B sets of sentences, ready to search. It owns its data, and outlives the store that it came from."""

    _keys: torch.Tensor  # Words, or the keys of `_floats`.
    _floats: dense.Floats | None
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
        starts, lengths, tokens, keys = _transfer(host, checked_device(device))
        spans = Spans(starts, lengths, int(host[1].max(initial=0)))
        if quantizer is not None:
            return cls(to_words(keys), None, tokens, spans, quantizer, sentence_ids, offsets)
        floats = dense.Floats.of(keys.float(), spans)
        return cls(floats.keys, floats, tokens, spans, None, sentence_ids, offsets)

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
        """The subsets at these indices, which may repeat, or where a boolean mask is true. No keys are copied."""
        picks = _indices(subsets, len(self)).to(self.device, non_blocking=True)
        spans = Spans(self._spans.starts[picks], self._spans.lengths[picks], self._spans.longest)
        floats = self._floats and self._floats._replace(centres=self._floats.centres[picks])
        return replace(self, _spans=spans, _floats=floats)

    def decoded(self) -> Self:
        """The same subsets with their codes decoded, to search by matrix product rather than by ADC."""
        if self._quantizer is None or self._floats is not None:
            return self
        centroids = self._quantizer.tensors(self.device)["centroids"]
        keys = centroids_of(to_codes(self._keys, len(centroids)).int(), centroids)
        return replace(self, _keys=keys, _floats=dense.Floats.of(keys, self._spans))

    def search(
        self, queries: Any, k: int = 16, backend: str | None = None, *, within: Any = None, sift: bool = False
    ) -> Hits:
        """Find the k nearest keys of (B, W, D) queries, each within its own subset.

        2-D queries are one for each subset, or any number for a single subset, and give (queries, k) hits.
        So do any number of them with `within`, the ascending indices of their subsets. Then `sift` lets the CPU
        give up on a key whose first subspaces are far away, which is quicker and may miss a neighbour.

        `backend` is "numba", "triton" or "torch", by default the fastest on this device. Queries that are
        already on an accelerator are not checked for NaN, because that would wait for the device.
        """
        k = checked_k(k)
        with full_precision(self.device):
            if within is None:
                queries, shape = self._checked(queries, len(self))
                distances, rows = from_ranks(self._ranks(queries, k, backend).view(*shape, k))
            else:
                distances, rows = from_ranks(self._ragged(self._checked(queries, 1)[0][0], within, k, backend, sift))
        return Hits(
            distances, self._values[rows], functools.partial(_locate, self._sentence_ids, self._offsets, rows), rows
        )

    def locate(self, rows: Any) -> Origins:
        """The sentence's id, and the position in it, of any of `Hits.rows`."""
        return _locate(self._sentence_ids, self._offsets, rows)

    def _ranks(self, queries: torch.Tensor, k: int, backend: str | None) -> torch.Tensor:
        if self._quantizer is not None:
            queries = self._quantizer.project_tensor(queries)
        if not self._spans.longest or not queries.numel():
            return torch.full((*queries.shape[:2], k), NO_HIT, device=self.device)
        if self._floats is not None:
            return dense.search(self._floats, self._spans, queries, k)
        assert self._quantizer is not None
        centroids = self._quantizer.tensors(self.device)["centroids"]
        return _backend(backend, self.device.type).search(self._keys, self._spans, centroids, queries, k)

    @staticmethod
    def padding(within: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How ragged queries become (B, W) ones: the subsets in use, each one's queries, and each query's place.

        `search` takes these as `within` too, and once they are on the device it transfers nothing.
        """
        live, first, groups, counts = np.unique(within, return_index=True, return_inverse=True, return_counts=True)
        width = counts.max(initial=0)
        rows = first[:, None] + np.minimum(np.arange(width), counts[:, None] - 1)
        return live, rows, groups * width + np.arange(len(groups)) - first[groups]

    def _ragged(self, queries: torch.Tensor, within: Any, k: int, backend: str | None, sift: bool) -> torch.Tensor:
        if not (isinstance(within, tuple) and within and torch.is_tensor(within[0]) and within[0].ndim):
            within = _indices(within, len(self)).cpu().numpy()
            if len(within) != len(queries) or (within[1:] < within[:-1]).any():
                raise InvalidArgument(f"within needs an index for each of {len(queries)} queries, in ascending order.")
            compiled = len(within) and self.device.type == "cpu" and backend in (None, "numba")
            if compiled and self._floats is None and self._quantizer:
                centroids = self._quantizer.tensors(self.device)["centroids"]
                projected = self._quantizer.project_tensor(queries)
                return _backend("numba", "cpu").ragged(self._keys, self._spans, centroids, projected, within, k, sift)
            within = [torch.from_numpy(part).to(self.device) for part in self.padding(within)]
        live, rows, back = within
        return self.select(live)._ranks(queries[rows], k, backend).flatten(0, 1)[back]

    def _checked(self, queries: Any, count: int) -> tuple[torch.Tensor, torch.Size]:
        """(B, W, D) float32 queries, and the shape that they were given in, less D."""
        if getattr(queries, "is_cpu", True):
            queries = torch.from_numpy(np.require(floats(queries, "Queries"), requirements="W"))
        dim, shape = self._quantizer.dim if self._quantizer else self._keys.shape[1], queries.shape
        if queries.ndim == 2:
            queries = queries[None] if count == 1 else queries[:, None]
        if queries.ndim != 3 or queries.shape[::2] != (count, dim):
            raise InvalidArgument(
                f"Queries must have shape ({count}, any, {dim}) or ({count}, {dim}), not {tuple(shape)}."
            )
        return queries.detach().to(self.device, torch.float32).contiguous(), shape[:-1]


def _indices(subsets: Any, count: int) -> torch.Tensor:
    """Indices that are already on an accelerator are not checked, because that would wait for the device."""
    if not getattr(subsets, "is_cpu", True) and subsets.dtype == torch.int64 and subsets.ndim == 1:
        return subsets
    picks = to_numpy(subsets)
    if picks.dtype == bool and picks.shape == (count,):
        picks = np.flatnonzero(picks)
    if picks.ndim != 1 or (
        picks.size and not (picks.dtype.kind in "iu" and -count <= int(picks.min()) <= picks.max() < count)
    ):
        raise InvalidArgument(
            f"select takes indices below {count}, or a mask of {count} booleans, not {subsets!r:.60}."
        )
    return torch.from_numpy(picks.astype(np.int64))


def _locate(sentence_ids: Sequence[str], offsets: np.ndarray, rows: Any) -> Origins:
    at = to_numpy(rows)
    sentences = np.searchsorted(offsets, at, side="right") - 1  # Row -1 gives sentence -1.
    unique, inverse = np.unique(sentences, return_inverse=True)
    ids = np.array([sentence_ids[s] if s >= 0 else None for s in unique.tolist()], dtype=object)
    return ids[inverse].reshape(at.shape), np.where(at < 0, -1, at - offsets[sentences])


def checked_device(name: str | torch.device) -> torch.device:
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
def _backend(name: str | None, device: str) -> Any:
    usable = ["numba", "torch"] if device == "cpu" else ["torch"]
    if (device == "cuda" or name == "triton") and _triton_runs(device):
        usable.insert(0, "triton")
    if name is not None and name not in usable:
        raise InvalidArgument(f"Backend {name!r} cannot run on {device} here; choose from {', '.join(usable)}.")
    return importlib.import_module(f".adc_{name or usable[0]}", __package__)


def _triton_runs(device: str) -> bool:
    try:
        import triton

        # Asking for the target builds Triton's driver, which needs a C compiler and Python's headers.
        return triton.knobs.runtime.interpret or (
            device == "cuda" and bool(triton.runtime.driver.active.get_current_target())
        )
    except (ImportError, RuntimeError, OSError, subprocess.CalledProcessError):
        return False
