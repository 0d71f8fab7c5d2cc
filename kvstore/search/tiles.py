"""Streaming a store's live tokens in pieces of bounded size, checked on the way."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kvstore.arguments import POSITION_BITS
from kvstore.errors import Corruption
from kvstore.storage import files
from kvstore.storage.segment import TOKEN_OFFSET, Segment
from kvstore.storage.version import Version

_SPARSE = 4  # With under one token in this many live, checking sentences is cheaper than checking the file.
_RESIDENT_BYTES = 64 << 20  # A scan of more leaves the pages to the system's cache, not to this process.


class Tile(NamedTuple):
    codes: np.ndarray  # (T, M) or (T, D); may be a read-only view of the file
    places: np.ndarray  # (T,)
    values: np.ndarray  # (T,)


def _places(serials: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.repeat((serials << POSITION_BITS) - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def tiles(version: Version, start: int, stop: int | None, size: int) -> Iterator[Tile]:
    """The live tokens of a range of serials, about `size` at a time."""
    large = version.tokens * (version.quantizer.code_size if version.quantizer else 2 * version.manifest.dim)
    for segment, rows in version.select(None, start, stop):
        release, tokens = large > _RESIDENT_BYTES, int(segment.lengths(rows).sum())
        if _SPARSE * tokens >= segment.attributes["arrays"]["values"]["shape"][0] and _is_sound(segment, release):
            yield from _mapped(segment, rows, size, release)
            continue
        for serials in version.batches(segment.serials(rows), size):  # Names the damage, if a live sentence has it.
            codes, values, lengths = version.gather(serials)
            yield Tile(codes, _places(serials, lengths), values)
        if release:
            _release(segment.array("codes", checked=False))


def _is_sound(segment: Segment, release: bool) -> bool:
    try:
        segment.recheck("values")
        segment.recheck("codes", release)
    except Corruption:
        return False
    return True


def _release(view: np.ndarray) -> None:
    files.advise(view.ctypes.data, view.nbytes, mmap.MADV_DONTNEED)


def _mapped(segment: Segment, rows: np.ndarray, size: int, release: bool) -> Iterator[Tile]:
    codes, values = (segment.array(name, checked=False) for name in ("codes", "values"))
    places = _places(segment.serials(rows), lengths := segment.lengths(rows))
    tokens = np.repeat(segment.table[rows, TOKEN_OFFSET], lengths) + (places & (1 << POSITION_BITS) - 1)
    for at in range(0, len(tokens), size):
        own = tokens[at : at + size]
        span = slice(own[0], own[-1] + 1)
        which = span if span.stop - span.start == len(own) else own
        yield Tile(codes[which], places[at : at + size], values[which])
        if release:
            _release(codes[span])
