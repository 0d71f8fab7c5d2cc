"""Handing stored tokens to the search kernels: chosen sentences, or the whole store."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from kvstore.arguments import POSITION_BITS
from kvstore.arrays import floats
from kvstore.errors import InvalidArgument
from kvstore.index import tokens
from kvstore.storage.version import Part, Version

from . import dense
from .best import Best
from .hits import Hits, Origins, checked_k
from .layout import full_precision
from .products import Products
from .subset import Subset, checked_device
from .tiles import Tile, tiles

_PIECE_BYTES = 16 << 20  # Of codes that are searched at a time.
_CANDIDATES = 1 << 20  # That a kernel returns at a time.


def subset(
    version: Version, serials: np.ndarray, ids: Sequence[str], counts: Sequence[int], device: Any, limit: int | None
) -> Subset:
    if limit is not None:
        # Codes are held twice while they are laid out, and float16 keys also as float32. Values take the rest.
        size = 16 + (2 * version.quantizer.code_size if version.quantizer else 6 * version.manifest.dim)
        if (needed := size * version.count_tokens(serials)) > limit:
            raise MemoryError(
                f"These subsets need {needed:,} bytes, over the limit of {limit:,}; fetch fewer at a time."
            )
    return Subset.gathered(*version.gather(serials), ids, counts, version.quantizer, device)


def search(version: Version, queries: Any, k: int, device: Any, excluded: list[np.ndarray], probes: int) -> Hits:
    """`excluded` has serials to leave out: none, one array for all queries, or one for each along the first axis."""
    device = checked_device(getattr(queries, "device", "cpu") if device is None else device)
    queries, dim, k = floats(queries, "queries"), version.manifest.dim, checked_k(k)
    if queries.ndim not in (2, 3) or queries.shape[-1] != dim:
        raise InvalidArgument(f"queries must have shape (B, W, {dim}) or (B, {dim}), not {queries.shape}.")
    if len(excluded) not in (0, 1, len(queries)):
        raise InvalidArgument(f"exclude needs one entry for each of {len(queries)} queries, not {len(excluded)}.")
    flat, shape = queries.reshape(-1, dim), (*queries.shape[:-1], k)
    groups = np.repeat(np.arange(len(queries)), len(flat) // max(1, len(queries))) * (len(excluded) > 1)
    with full_precision(device):
        found = _Scan(version, device, excluded, probes).nearest(flat, groups, k)
    distances, places, values = (np.ascontiguousarray(column[:, :k]).reshape(shape) for column in found)

    def locate() -> Origins:
        serials, inverse = np.unique(places >> POSITION_BITS, return_inverse=True)
        ids = np.full(len(serials), None, object)
        ids[serials >= 0] = version.ids(serials[serials >= 0])
        return ids[inverse].reshape(shape), np.where(places < 0, -1, places & (1 << POSITION_BITS) - 1)

    return Hits(torch.from_numpy(distances).to(device), torch.from_numpy(values).to(device), locate)


class _Scan:
    def __init__(self, version: Version, device: torch.device, excluded: list[np.ndarray], probes: int) -> None:
        self._version, self._device, self._probes = version, device, probes
        self._excluded = [serials[serials >= 0] for serials in excluded] or [np.empty(0, np.int64)]
        # A kernel that knows of no exclusions must return this many more.
        self._spare = max(map(version.count_tokens, self._excluded))

    def nearest(self, queries: np.ndarray, groups: np.ndarray, k: int, precise: bool = False) -> tuple[np.ndarray, ...]:
        best = Best(max(k, dense.YARDSTICK), self._excluded, groups)
        if not len(queries):
            return best.finish()
        ranges = list(self._ranges(queries, best))
        if self._version.quantizer:
            for tile in self._tiles(ranges, _PIECE_BYTES // self._version.quantizer.code_size):
                self._look_up(tile, queries, best)
            return best.finish()
        products = Products(queries, self._device, precise)
        for tile in self._tiles(ranges, products.tile_size):
            products.offer(tile, best, best.k + self._spare)
        found = best.finish()
        farthest = np.where(found[1] >= 0, found[0], 0).max(axis=1)
        if ranges and not precise and (again := dense.doubtful(products.norms.cpu().numpy(), farthest)).any():
            for column, better in zip(found, self.nearest(queries[again], groups[again], k, True), strict=True):
                column[again] = better
        return found

    def _tiles(self, ranges: list[tuple[int, int | None]], size: int) -> Iterator[Tile]:
        return (tile for start, stop in ranges for tile in tiles(self._version, start, stop, max(1, size)))

    def _ranges(self, queries: np.ndarray, best: Best) -> Iterator[tuple[int, int | None]]:
        """Search the token index, and yield the ranges of serials that are left to scan."""
        version, start = self._version, 0
        for part in version.parts.get("tokens", ()):
            start = part.entry.stop
            if tokens.is_sparse(version, part):
                yield part.entry.start, start
            else:
                self._probe(part, queries, best)
        if next(version.select(None, start), None):
            yield start, None

    def _probe(self, part: Part, queries: np.ndarray, best: Best) -> None:
        k = best.k + self._spare
        for block in dense.blocks(len(queries), _CANDIDATES // k):
            distances, values, serials, positions = tokens.search(self._version, part, queries[block], k, self._probes)
            best.offer(block.start, distances, serials << POSITION_BITS | positions, values)

    def _look_up(self, tile: Tile, queries: np.ndarray, best: Best) -> None:
        size, k = len(tile.codes), min(best.k + self._spare, len(tile.codes))
        keys = Subset.gathered(tile.codes, tile.values, [size], [""], [1], self._version.quantizer, self._device)
        for block in dense.blocks(len(queries), _CANDIDATES // k):
            hits = keys.search(queries[block], k)
            assert hits.rows is not None
            rows = hits.rows.cpu().numpy()
            best.offer(block.start, hits.distances.cpu().numpy(), tile.places[rows], tile.values[rows])
