"""Reading one immutable segment: a Zarr group whose arrays are single raw chunks, mapped directly."""

import json
import math
import mmap
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3
from xxhash import xxh3_128_intdigest

from kvstore.errors import Corruption

from .files import MappedFile, damaged
from .manifest import check_format

# Columns of the `sentences` table. It has one more row than there are sentences, to end the last one.
TOKEN_OFFSET, ID_OFFSET, TAG_SET, TOKEN_CHECK, ID_CHECK, VECTOR_CHECK = range(6)
COLUMNS = 6
TEXT_BLOCK = 32  # Sentences that are compressed together.
ROW_BITS = 16
LOW32 = 0xFFFFFFFF

Tags = frozenset[str | None]  # A filter: any of these tags, with None for a sentence that has none.


class Row(NamedTuple):
    """One sentence as it is stored."""

    id: str
    codes: np.ndarray  # (T, M) uint8, or (T, D) float16 without a quantizer
    values: np.ndarray
    vector: np.ndarray | None
    tags: tuple[str, ...]
    text: dict[str, str]


def token_check(codes: Any, values: Any) -> int:
    return xxh3(codes, xxh3(values)) & LOW32


def vector_check(vector: Any) -> int:
    """Never 0, which marks a sentence without a vector."""
    return xxh3(vector) & LOW32 | 1


def text_hash(field: str, text: str) -> tuple[int, int]:
    """112 bits, as a 64-bit word and the upper 48 bits of another."""
    number = xxh3_128_intdigest(text.encode(), xxh3(field.encode()))
    return number >> 64, number & (1 << 64) - (1 << ROW_BITS)


def chunk_path(name: str, ndim: int) -> str:
    return f"{name}/c" + ".0" * ndim


@cache
def _zstd() -> Any:
    from numcodecs import zstd

    return zstd


def _unpack(block: np.ndarray | memoryview) -> Any:
    return json.loads(_zstd().decompress(block).decode())


class Segment:
    """Maps every file at once, so that it outlives their removal by a compaction.

    Damage is reported by the read that meets it. Tokens, ids and vectors are checked per sentence and text
    per block, on every read; the other arrays are checked whole, once.
    """

    def __init__(self, folder: Path, checksum: str, base: int = 0) -> None:
        self.folder, self.base = folder, base
        self._header = MappedFile(folder / "zarr.json", checksum)
        self._chunks: dict[str, MappedFile] = {}
        try:
            arrays = self.attributes["arrays"]
        except Corruption:
            arrays = {}
        for name, array in arrays.items():
            path = chunk_path(name, len(array["shape"]))
            self._chunks[name] = MappedFile(folder / path, self.attributes["files"][path])
        for name in self._chunks.keys() & {"codes", "values", "vectors"}:
            self._chunks[name].advise(mmap.MADV_RANDOM)  # Read-ahead would multiply a cold fetch's reads.

    @property
    def missing(self) -> bool:
        return self._header.missing or any(chunk.missing for chunk in self._chunks.values())

    @cached_property
    def attributes(self) -> dict[str, Any]:
        attributes = json.loads(self._header.checked().tobytes())["attributes"]
        check_format(attributes["format"], self.folder)
        return attributes

    def files(self) -> Iterator[MappedFile]:
        """Every file, including the arrays' zarr.json, which only other Zarr readers need."""
        yield self._header
        for name, chunk in self._chunks.items():
            yield chunk
            yield MappedFile(self.folder / name / "zarr.json", self.attributes["files"][f"{name}/zarr.json"])

    def __len__(self) -> int:
        return self.attributes["sentences"]

    def has(self, name: str) -> bool:
        return name in self.attributes["arrays"]

    def array(self, name: str, checked: bool = True) -> np.ndarray:
        layout, chunk = self.attributes["arrays"][name], self._chunks[name]
        data = chunk.checked() if checked else chunk.unchecked()
        if data.size != math.prod(layout["shape"]) * np.dtype(layout["dtype"]).itemsize:
            raise damaged(chunk.path, "has the wrong size")
        return data.view(layout["dtype"]).reshape(layout["shape"])

    def recheck(self, name: str, release: bool = False) -> None:
        """Check a whole array, whether or not that has been done before. See `MappedFile.check`."""
        self._chunks[name].check(release)

    def prefetch(self, *names: str) -> None:
        """Announce that most of these arrays will be read."""
        for name in self._chunks.keys() & names:
            self._chunks[name].advise(mmap.MADV_WILLNEED)

    def _flat(self, name: str) -> memoryview:
        """Indexing a memoryview takes a third of the time of indexing an array."""
        return self.array(name, checked=False).reshape(-1).data

    def bad_row(self, row: int, what: str) -> Corruption:
        return damaged(self.folder, f"fails the checksum of the {what} in row {row}")

    @cached_property
    def table(self) -> np.ndarray:
        return self.array("sentences")

    @cached_property
    def _cells(self) -> memoryview:
        return self._flat("sentences")

    @cached_property
    def _order(self) -> memoryview | None:
        return self.array("order").data if self.has("order") else None

    def serials(self, rows: np.ndarray) -> np.ndarray:
        return self.base + (rows if self._order is None else np.asarray(self._order)[rows])

    def row_from(self, serial: int) -> int:
        """The row of `serial`, or of the next one that is present."""
        order = self._order
        return serial - self.base if order is None else bisect_left(order, serial - self.base)

    def rows_of(self, serials: np.ndarray) -> np.ndarray:
        offsets = serials - self.base
        return offsets if self._order is None else np.searchsorted(self._order, offsets)

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        offsets = self.table[:, TOKEN_OFFSET]
        return (offsets[rows + 1] - offsets[rows]).astype(np.int64)

    @cached_property
    def _tokens(self) -> tuple[np.ndarray, np.ndarray]:
        return self.array("codes", checked=False), self.array("values", checked=False)

    def tokens(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A sentence's codes and values."""
        cells, at = self._cells, row * COLUMNS
        span = slice(cells[at + TOKEN_OFFSET], cells[at + COLUMNS + TOKEN_OFFSET])
        codes, values = self._tokens[0][span], self._tokens[1][span]
        if token_check(codes, values) != cells[at + TOKEN_CHECK]:
            raise self.bad_row(row, "tokens")
        return codes, values

    @cached_property
    def _ids(self) -> memoryview:
        return self._flat("ids")

    def id(self, row: int) -> str:
        cells, at = self._cells, row * COLUMNS
        data = self._ids[cells[at + ID_OFFSET] : cells[at + COLUMNS + ID_OFFSET]]
        if xxh3(data) & LOW32 != cells[at + ID_CHECK]:
            raise self.bad_row(row, "id")
        return str(data, "utf-8")

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.array("vectors", checked=False)

    def vectors(self, rows: np.ndarray | list[int]) -> np.ndarray:
        """The float16 vectors of sentences that have one."""
        vectors = self._vectors[rows]
        wrong = np.fromiter(map(vector_check, vectors), np.uint32) != self.table[rows, VECTOR_CHECK]
        if wrong.any():
            raise self.bad_row(rows[wrong.argmax()], "vector")
        return vectors

    def with_vectors(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.table[rows, VECTOR_CHECK] != 0] if self.has("vectors") else rows[:0]

    @cached_property
    def tag_sets(self) -> list[tuple[str, ...]]:
        return [tuple(tags) for tags in _unpack(self.array("tags"))] if self.has("tags") else [()]

    def with_tags(self, rows: np.ndarray, tags: Tags) -> np.ndarray:
        wanted = np.array([not tags.isdisjoint(tag_set or [None]) for tag_set in self.tag_sets])
        return rows[wanted[self.table[rows, TAG_SET]]]

    def tags(self, row: int) -> tuple[str, ...]:
        return self.tag_sets[self.table[row, TAG_SET]]

    @cached_property
    def _text(self) -> tuple[np.ndarray, memoryview]:
        return self.array("text_blocks"), self._flat("text")

    def _text_block(self, number: int) -> list[dict[str, str]]:
        if not self.has("text"):
            return [{} for _ in range(TEXT_BLOCK)]
        blocks, text = self._text
        start, stop, expected = blocks[number].tolist()
        if xxh3(block := text[start:stop]) != expected:
            raise self.bad_row(number * TEXT_BLOCK, "block of text that starts")
        return _unpack(block)

    def texts(self, rows: Iterable[int]) -> Iterator[dict[str, str]]:
        current, block = -1, []
        for row in rows:
            number, offset = divmod(row, TEXT_BLOCK)
            if number != current:
                current, block = number, self._text_block(number)
            yield block[offset]

    @cached_property
    def _hashes(self) -> np.ndarray:
        return self.array("text_hashes") if self.has("text_hashes") else np.empty((2, 0), np.uint64)

    def matching(self, highs: np.ndarray, lows: np.ndarray) -> Iterator[tuple[int, int]]:
        """For the two words of many `text_hash`es: the number of a hash and a row that has it, in order."""
        own_highs, own_lows = self._hashes
        starts, stops = own_highs.searchsorted(highs), own_highs.searchsorted(highs, side="right")
        for at in np.flatnonzero(starts < stops).tolist():
            rows = own_lows[starts[at] : stops[at]] ^ lows[at]
            yield from ((at, row) for row in rows.tolist() if row < 1 << ROW_BITS)

    def rows(self, rows: Sequence[int]) -> Iterator[Row]:
        if len(rows) > len(self) // 8:
            self.prefetch("codes", "values", "vectors")
        for row, text in zip(rows, self.texts(rows), strict=True):
            vector = self.vectors([row])[0] if self.table[row, VECTOR_CHECK] else None
            yield Row(self.id(row), *self.tokens(row), vector, self.tags(row), text)
