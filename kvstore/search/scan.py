"""Handing stored tokens to the search kernels: chosen sentences, or the whole store."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from kvstore.arrays import floats
from kvstore.errors import InvalidArgument
from kvstore.index import tokens
from kvstore.storage.version import Part, Version

from .subset import Hits, Origins, Subset

_PIECE_BYTES = 16 << 20  # Of keys that are gathered at a time.


class _Ids(Sequence[str]):
    """Ids that are read only when asked for."""

    def __init__(self, version: Version, serials: np.ndarray) -> None:
        self._version, self._serials = version, serials

    def __len__(self) -> int:
        return len(self._serials)

    def __getitem__(self, at: Any) -> Any:
        return self._version.ids(self._serials[[at]])[0]


def subset(version: Version, serials: np.ndarray, ids: Sequence[str], counts: Sequence[int], device: Any) -> Subset:
    return Subset.gathered(*version.gather(serials), ids, counts, version.quantizer, device)


def search(version: Version, queries: Any, k: int, device: Any) -> Hits:
    device = getattr(queries, "device", "cpu") if device is None else device
    queries, dim = floats(queries, "queries"), version.manifest.dim
    if queries.ndim != 3 or queries.shape[2] != dim:
        raise InvalidArgument(f"queries must have shape (B, W, {dim}), not {queries.shape}.")
    flat, shape = queries.reshape(1, -1, dim), (*queries.shape[:2], k)  # One subset serves all queries.
    best = subset(version, np.empty(0, np.int64), [], [0], device).search(flat, k)
    pieces = [best]
    for hits in _pieces(version, flat, k, best.values.device) if flat.size else ():
        pieces.append(hits)
        if len(pieces) == 64:  # Bounds memory, and keeps the chain of `locate` calls shallow.
            pieces = [_resolved(Hits.merged(pieces, k))]
    best = Hits.merged(pieces, k)

    def locate() -> Origins:
        ids, positions = best.locate()
        return ids.reshape(shape), positions.reshape(shape)

    return Hits(best.distances.view(shape), best.values.view(shape), locate)


def _resolved(hits: Hits) -> Hits:
    origins = hits.locate()
    return Hits(hits.distances, hits.values, lambda: origins)


def _pieces(version: Version, queries: np.ndarray, k: int, device: torch.device) -> Iterator[Hits]:
    start = 0
    for part in version.parts.get("tokens", ()):
        start = part.entry.stop
        yield _indexed(version, part, queries, k, device)
    width = version.quantizer.code_size if version.quantizer else 4 * version.manifest.dim
    for serials in version.batches(version.serials(start), max(1, _PIECE_BYTES // width)):
        yield subset(version, serials, _Ids(version, serials), [len(serials)], device).search(queries, k)


def _indexed(version: Version, part: Part, queries: np.ndarray, k: int, device: torch.device) -> Hits:
    distances, values, serials, positions = (found[None] for found in tokens.search(version, part, queries[0], k))

    def locate() -> Origins:
        ids = np.full(serials.shape, None, object)
        ids[serials >= 0] = version.ids(serials[serials >= 0])
        return ids, positions

    return Hits(torch.from_numpy(distances).to(device), torch.from_numpy(values).to(device), locate)
