"""Writing rows as segments of bounded size. Needs no store and no LMDB."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest as xxh3

from kvstore.quantizer import Quantizer

from . import files, segment
from .manifest import FORMAT, SegmentEntry
from .segment import Row, Segment

if TYPE_CHECKING:
    import torch

# A segment is built in memory, and rewritten whole to erase one sentence.
MAX_TOKENS = 1 << 20
MAX_SENTENCES = 1 << segment.ROW_BITS
MAX_BYTES = 192 << 20


def fill(entry: SegmentEntry) -> float:
    """The share of a full segment that the live rows take."""
    live_tokens = entry.tokens - entry.dead_tokens
    live_bytes = entry.size * live_tokens / entry.tokens
    return max(live_tokens / MAX_TOKENS, entry.live_sentences / MAX_SENTENCES, live_bytes / MAX_BYTES)


def is_small(entry: SegmentEntry) -> bool:
    return fill(entry) < 0.5


def row_size(row: Row) -> int:
    vector = 0 if row.vector is None else row.vector.nbytes
    return row.codes.nbytes + 4 * len(row.values) + vector + len(row.id) + sum(map(len, row.text.values()))


def quantised(rows: Sequence[Row], quantizer: Quantizer, device: "torch.device | None" = None) -> list[Row]:
    """The rows with codes in place of their keys, encoded in one call."""
    codes = quantizer.encode(np.concatenate([row.codes for row in rows], dtype=np.float32), device)
    pieces = np.split(codes, _offsets([row.values for row in rows])[1:-1])
    return [row._replace(codes=piece) for row, piece in zip(rows, pieces, strict=True)]


class Builder:
    """Collects rows in increasing order of serial, and writes a synced segment whenever it has enough."""

    def __init__(self, folder: Path, dim: int, fingerprint: str | None) -> None:
        self._folder = folder
        self._identity = {"format": FORMAT, "dim": dim, "fingerprint": fingerprint}
        self._entries: list[SegmentEntry] = []
        self._reset()

    def _reset(self) -> None:
        self._rows: list[Row] = []
        self._serials: list[int] = []
        self._tokens = self._size = 0

    def add(self, serial: int, row: Row) -> None:
        size = row_size(row)
        full = self._tokens + len(row.values) > MAX_TOKENS or self._size + size > MAX_BYTES
        if full or len(self._rows) == MAX_SENTENCES:
            self._flush()
        self._rows.append(row)
        self._serials.append(serial)
        self._tokens += len(row.values)
        self._size += size

    def link(self, source: Segment, entry: SegmentEntry, base: int) -> None:
        """Take a finished segment as it is."""
        self._flush()
        for name in source.attributes["arrays"]:
            source.array(name)
        entry = replace(entry, name=files.new_name(), base=base)
        shutil.copytree(source.folder, self._folder / entry.name, copy_function=files.link_or_copy)
        files.sync_tree(self._folder / entry.name)
        self._entries.append(entry)

    def finish(self) -> list[SegmentEntry]:
        self._flush()
        return self._entries

    def _flush(self) -> None:
        if not self._rows:
            return
        name, base = files.new_name(), self._serials[0]
        arrays = _arrays(self._rows)
        if self._serials[-1] - base >= len(self._rows):
            arrays["order"] = np.array(self._serials, np.int64) - base
        checksum = _write_group(self._folder / name, arrays, {**self._identity, "sentences": len(self._rows)})
        self._entries.append(SegmentEntry(name, checksum, base, len(self._rows), self._tokens, self._size))
        self._reset()


def _pack(value: Any) -> bytes:
    from numcodecs import zstd

    return zstd.compress(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(), 3)


def _offsets(pieces: Sequence[Any]) -> np.ndarray:
    return np.cumsum([0, *map(len, pieces)])


def _arrays(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    codes = np.concatenate([row.codes for row in rows])
    values = np.concatenate([row.values for row in rows])
    values = values.astype(np.uint16 if values.max() < 1 << 16 else np.int32)
    ids = [row.id.encode() for row in rows]
    offsets = _offsets([row.values for row in rows]).tolist()
    tag_sets: dict[tuple[str, ...], int] = {}

    table = np.zeros((len(rows) + 1, segment.COLUMNS), np.uint32)
    table[:, segment.TOKEN_OFFSET], table[:, segment.ID_OFFSET] = offsets, _offsets(ids)
    table[:-1, segment.TAG_SET] = [tag_sets.setdefault(row.tags, len(tag_sets)) for row in rows]
    spans = map(slice, offsets, offsets[1:])
    table[:-1, segment.TOKEN_CHECK] = [segment.token_check(codes[span], values[span]) for span in spans]
    table[:-1, segment.ID_CHECK] = [xxh3(data) & segment.LOW32 for data in ids]
    arrays = {"codes": codes, "values": values, "ids": np.frombuffer(b"".join(ids), np.uint8)}

    if present := {number: row.vector for number, row in enumerate(rows) if row.vector is not None}:
        arrays["vectors"] = np.zeros((len(rows), len(next(iter(present.values())))), np.float16)
        for number, vector in present.items():
            arrays["vectors"][number] = vector
            table[number, segment.VECTOR_CHECK] = segment.vector_check(vector)
    if any(tag_sets):
        arrays["tags"] = np.frombuffer(_pack(list(tag_sets)), np.uint8)
    return {**arrays, "sentences": table, **_text_arrays([row.text for row in rows])}


def _text_arrays(texts: Sequence[dict[str, str]]) -> dict[str, np.ndarray]:
    if not any(texts):
        return {}
    blocks = [_pack(texts[at : at + segment.TEXT_BLOCK]) for at in range(0, len(texts), segment.TEXT_BLOCK)]
    offsets = _offsets(blocks).tolist()
    hashed = ((segment.text_hash(*item), row) for row, text in enumerate(texts) for item in text.items())
    hashes = np.array([(high, low | row) for (high, low), row in hashed], np.uint64).T
    return {
        "text": np.frombuffer(b"".join(blocks), np.uint8),
        "text_blocks": np.array([offsets[:-1], offsets[1:], [xxh3(block) for block in blocks]], np.uint64).T,
        "text_hashes": hashes[:, np.lexsort(hashes[::-1])],
    }


def _array_header(array: np.ndarray) -> dict[str, Any]:
    return {
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        "zarr_format": 3,
        "node_type": "array",
    }


def _write_group(folder: Path, arrays: dict[str, np.ndarray], attributes: dict[str, Any]) -> str:
    """Write and sync a Zarr group, and return the checksum of its zarr.json.

    An array of one raw chunk is two plain files; zarr-python would take most of a small commit's time over them.
    """
    checksums = {}
    for name, array in arrays.items():
        (folder / name).mkdir(parents=True)
        chunk, header = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, json.dumps(_array_header(array))
        for path, data in ((segment.chunk_path(name, array.ndim), chunk), (f"{name}/zarr.json", header.encode())):
            (folder / path).write_bytes(data)
            checksums[path] = files.checksum(data)
    layouts = {name: {"dtype": array.dtype.str, "shape": array.shape} for name, array in arrays.items()}
    attributes = {**attributes, "arrays": layouts, "files": checksums}
    group = json.dumps({"attributes": attributes, "zarr_format": 3, "node_type": "group"}).encode()
    (folder / "zarr.json").write_bytes(group)
    files.sync_tree(folder)
    return files.checksum(group)
