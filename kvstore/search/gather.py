"""Copying sentences out of many mapped segments in one compiled pass, which is most of a fetch."""

import mmap
import resource
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from xxhash import xxh3_64_intdigest as xxh3

from kvstore.kernels.compiling import kernel
from kvstore.storage import files
from kvstore.storage.segment import COLUMNS, LOW32, TOKEN_CHECK, TOKEN_OFFSET, Segment

# Columns of the table of segments. The first four are addresses, and ORDER may be 0.
_TABLE, _CODES, _VALUES, _ORDER, _BASE, _SENTENCES, _TOKENS, _VALUE_SIZE = range(8)


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@intrinsic
def _copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@kernel
def _locate(segments: np.ndarray, numbers: np.ndarray, serials: np.ndarray, width: int) -> np.ndarray:
    """(5, S): each sentence's length, checksum, addresses of codes and values, and bytes of values."""
    spans = np.zeros((5, len(serials)), np.int64)
    for at in range(len(serials)):
        segment = segments[numbers[at]]
        row = serials[at] - segment[_BASE]
        if segment[_ORDER]:
            row = np.searchsorted(carray(_pointer(segment[_ORDER]), segment[_SENTENCES], np.int64), row)
        if not 0 <= row < segment[_SENTENCES]:
            continue
        table = carray(_pointer(segment[_TABLE]), (segment[_SENTENCES] + 1, COLUMNS), np.uint32)
        start, stop = np.int64(table[row, TOKEN_OFFSET]), np.int64(table[row + 1, TOKEN_OFFSET])
        if start < stop <= segment[_TOKENS]:  # Damaged offsets leave an empty span, which fails its checksum.
            spans[0, at], spans[1, at] = stop - start, table[row, TOKEN_CHECK]
            spans[2, at] = segment[_CODES] + start * width
            spans[3, at] = segment[_VALUES] + start * segment[_VALUE_SIZE]
            spans[4, at] = (stop - start) * segment[_VALUE_SIZE]
    return spans


@kernel
def _fill(spans: np.ndarray, width: int, codes: np.ndarray, stored: np.ndarray, values: np.ndarray) -> None:
    """Copy the codes, and the values both as they are `stored` and as int32."""
    token = byte = 0
    for at in range(spans.shape[1]):
        length, size = spans[0, at], spans[4, at]
        target = np.int64(stored.ctypes.data) + byte
        _copy(np.int64(codes.ctypes.data) + token * width, spans[2, at], length * width)
        _copy(target, spans[3, at], size)
        if size == 2 * length:
            narrow = carray(_pointer(target), length, np.uint16)
            for position in range(length):
                values[token + position] = narrow[position]
        else:
            _copy(np.int64(values.ctypes.data) + 4 * token, target, size)
        token += length
        byte += size


def _describe(segment: Segment) -> list[int]:
    table, codes, values = (segment.array(name, checked=False) for name in ("sentences", "codes", "values"))
    order = segment.array("order").ctypes.data if segment.has("order") else 0
    addresses = [table.ctypes.data, codes.ctypes.data, values.ctypes.data, order]
    return [*addresses, segment.base, len(segment), len(values), values.itemsize]


def _disk_reads() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


class Gatherer:
    """The fast equivalent of `Segment.tokens`, for codes of `width` bytes."""

    def __init__(self, segments: Sequence[Segment], width: int) -> None:
        self._segments, self._width = segments, width
        self._table = np.zeros((len(segments), 8), np.int64)
        self._known = np.zeros(len(segments), bool)  # A damaged segment fails only the reads that need it.
        self._cold = False  # Whether the last call had to wait for the disk.

    def __call__(self, numbers: np.ndarray, serials: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bytes of the codes, the values and the lengths of `serials`, which lie in these segments."""
        for number in set(numbers[~self._known[numbers]].tolist()):
            self._table[number] = _describe(self._segments[number])
            self._known[number] = True
        reads = _disk_reads()
        spans = _locate(self._table, numbers, serials, self._width)
        lengths, checks, code_addresses, value_addresses, value_bytes = spans
        code_bytes = lengths * self._width
        if self._cold:  # Ask for all pages at once rather than wait for each in turn.
            for addresses, sizes in ((code_addresses, code_bytes), (value_addresses, value_bytes)):
                for address, size in zip(addresses.tolist(), sizes.tolist(), strict=True):
                    files.advise(address, size, mmap.MADV_WILLNEED)
        codes, stored = np.empty(code_bytes.sum(), np.uint8), np.empty(value_bytes.sum(), np.uint8)
        values = np.empty(lengths.sum(), np.int32)
        _fill(spans, self._width, codes, stored, values)
        self._cold = _disk_reads() - reads > len(serials)  # In blocks of 512 bytes.

        found = map(xxh3, _pieces(codes, code_bytes), map(xxh3, _pieces(stored, value_bytes)))
        wrong = (np.fromiter(found, np.uint64, len(serials)) & np.uint64(LOW32)).view(np.int64) != checks
        if wrong.any():
            segment = self._segments[numbers[wrong.argmax()]]
            raise segment.bad_row(segment.row_from(int(serials[wrong.argmax()])), "tokens")
        return codes, values, lengths


def _pieces(data: np.ndarray, sizes: np.ndarray) -> Iterator[memoryview]:
    """One at a time, since many at once set off the garbage collector."""
    stops = sizes.cumsum().tolist()
    return map(data.data.__getitem__, map(slice, [0, *stops], stops))
