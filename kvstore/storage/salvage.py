"""Finding a store's latest manifest and deletions without LMDB, which may abort on what is left of the catalog."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from kvstore.errors import Corruption
from kvstore.quantizer import Quantizer

from . import files, recovery
from .catalog import MANIFEST, Ledger, dead_key, dead_rows, unsealed
from .manifest import Blob, Manifest, SegmentEntry
from .segment import Segment

_SEAL = 8  # Bytes of checksum before a payload.
_MANIFEST = re.compile(rb'\{"format": \d+, "dim": [ -~]+')  # JSON is written in printable ASCII.
_ZLIB = re.compile(rb"\x78\x9c")
_LONGEST_DELETIONS = 9000  # A bit for each of 65,536 rows, if zlib can save nothing.


def _database(root: Path) -> bytes:
    try:
        return (root / "catalog/data.mdb").read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""


def _manifests(data: bytes, root: Path) -> Iterator[Manifest]:
    """Every intact manifest on any page, live or freed."""
    for found in _MANIFEST.finditer(data):
        with suppress(ValueError):
            stop = found.start() + json.JSONDecoder().raw_decode(found.group().decode())[1]
            if payload := unsealed(MANIFEST, data[found.start() - _SEAL : stop]):
                yield Manifest.from_bytes(payload, root)


def _deletions(data: bytes, manifest: Manifest) -> dict[str, bytes]:
    """A segment's deletions only grow, so their number tells its record from older ones."""
    wanted, deletions = [entry for entry in manifest.segments if entry.dead_sentences], {}
    for found in _ZLIB.finditer(data):
        stream, window = zlib.decompressobj(), data[found.start() : found.start() + _LONGEST_DELETIONS]
        with suppress(zlib.error):
            stream.decompress(window)
            value = data[found.start() - _SEAL : found.start() + len(window) - len(stream.unused_data)]
            for entry in wanted if stream.eof else ():
                payload = unsealed(dead_key(entry.name), value)
                if payload and np.count_nonzero(dead_rows(entry, payload)) == entry.dead_sentences:
                    deletions[entry.name] = payload
    return deletions


def latest(root: Path) -> tuple[Ledger, bool] | None:
    """The latest commit and whether it is known to have finished, or None if only older ones are left.

    From the remains of the catalog alone, the ledger may lack the deletions of some segments.
    """
    floor, copies = recovery.noted_generation(root), recovery.copies(root)
    ledgers = {ledger.manifest.generation: ledger for ledger in copies}
    if floor and max(ledgers, default=0) == floor and not recovery.damaged(root):
        return ledgers[floor], True
    data = _database(root)
    found = {manifest.generation: manifest for manifest in _manifests(data, root)}
    newest = max([*ledgers, *found], default=-1)
    if newest < floor or (not floor and newest not in found and recovery.damaged(root)):  # That may be the latest.
        return None
    if newest in ledgers:
        # A writer that was killed between its copy and its commit leaves a copy that the catalog never had.
        # That looks the same as a commit whose manifest is damaged, because `generation` may lag.
        return ledgers[newest], newest in found or len(ledgers) == 1
    return Ledger(found[newest], _deletions(data, found[newest])), True


def _blobs(root: Path) -> Iterator[tuple[Blob, bytes]]:
    for path in sorted(root.glob("blobs/*"), key=lambda path: path.stat().st_mtime_ns):
        data = path.read_bytes()
        yield Blob(path.name, files.checksum(data)), data


def guessed(root: Path) -> Ledger:
    """Every row of every segment, ordered by the files' times, for a store that has lost all record of its commits."""
    entries: list[SegmentEntry] = []
    for header in sorted(root.glob("segments/*/zarr.json"), key=lambda path: path.stat().st_mtime_ns):
        checksum = files.checksum(header.read_bytes())
        with suppress(ValueError, KeyError, Corruption):
            segment = Segment(header.parent, checksum)
            attributes, layouts = segment.attributes, segment.attributes["arrays"]
            base = len(entries) << 32  # Leaves room for the gaps in any segment's serials.
            entries.append(
                SegmentEntry(header.parent.name, checksum, base, len(segment), layouts["values"]["shape"][0], 0)
            )
    metadata, quantizer = Blob("lost", ""), None
    if not entries:
        raise Corruption(f"{root} has no readable segment, so there is nothing to save; restore it from a backup.")
    for blob, data in _blobs(root):
        if data.startswith(b"{"):
            metadata = blob
            continue
        with suppress(Exception):  # NumPy and zipfile have many ways to refuse a damaged file.
            quantizer = blob if Quantizer.from_bytes(data).fingerprint == attributes["fingerprint"] else quantizer
    manifest = Manifest(attributes["dim"], metadata, quantizer, attributes["fingerprint"])
    return Ledger(replace(manifest, segments=tuple(entries), next_serial=len(entries) << 32), {})
