"""The records in the LMDB database: the manifest, the map from id digests to serials, and deletions."""

import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import numpy as np
from xxhash import xxh3_64_digest, xxh3_128_digest

from kvstore.errors import Corruption, Error, InvalidArgument

from . import files
from .manifest import Manifest, SegmentEntry

DIGEST_SIZE = 16  # Only ids have keys of this length.
MANIFEST = b"manifest"
# LMDB's other errors tell of the process or the machine, such as a limit on memory, and not of the bytes.
_DAMAGE = (
    lmdb.BadChecksumError,
    lmdb.BadDbiError,
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.EnvEncryptionError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.NotFoundError,
    lmdb.PageNotFoundError,
    lmdb.ProblemError,
    lmdb.VersionMismatchError,
)
_LOCATION = np.dtype([("serial", "<i8"), ("check", "<u4")])
_ODD = np.uint64(0x9E3779B97F4A7C15)


def digests(sentence_ids: Sequence[str]) -> list[bytes]:
    return list(map(xxh3_128_digest, map(str.encode, sentence_ids)))


def _location_checks(keys: Sequence[bytes], serials: np.ndarray) -> np.ndarray:
    """Checksums that bind each serial to its key, computed for a whole fetch at once."""
    words = np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)
    mixed = ((words[:, 0] * _ODD + words[:, 1]) * _ODD + serials.astype(np.uint64)) * _ODD
    return (mixed >> np.uint64(32)).astype(np.uint32)


def seal(key: bytes, payload: bytes) -> bytes:
    return xxh3_64_digest(key + payload) + payload


def unsealed(key: bytes, value: bytes) -> bytes | None:
    """The payload, or None if it fails its checksum."""
    return value[8:] if seal(key, value[8:]) == value else None


def dead_key(segment: str) -> bytes:
    return b"dead/" + segment.encode()


def dead_rows(entry: SegmentEntry, payload: bytes) -> np.ndarray:
    bits = np.frombuffer(zlib.decompress(payload), np.uint8)
    return np.unpackbits(bits, count=entry.sentences, bitorder="little").view(bool)


def failure(root: Path, error: Exception) -> Error:
    """Our error for one of LMDB's. Only damage is reported as damage."""
    if isinstance(error, _DAMAGE):
        return files.damaged(root / "catalog", f"cannot be read ({error})")
    return files.unreadable(root / "catalog", error)


class Ledger(NamedTuple):
    """All that the catalog knows and the segments do not; the id map follows from it."""

    manifest: Manifest
    deletions: dict[str, bytes]  # The payloads of the `dead/` records, by segment.

    def dead(self, entry: SegmentEntry) -> np.ndarray:
        return dead_rows(entry, self.deletions[entry.name])


class Records:
    """Checked access to the records, within one LMDB transaction. It keeps `owner` alive until it is closed."""

    def __init__(self, transaction: Any, root: Path, owner: object = None) -> None:
        self._transaction, self._root, self.owner = transaction, root, owner
        self._lock = threading.RLock()  # Threads may share a snapshot, but not use its transaction at once.

    @property
    def open(self) -> bool:
        return self.owner is not None

    def damaged(self, problem: str) -> Corruption:
        return files.damaged(self._root / "catalog", problem)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        if self._transaction is None:
            raise InvalidArgument("A snapshot cannot be used after a fork; take a new one in this process.")
        try:
            with self._lock, self._transaction.cursor() as cursor:
                yield cursor
        except lmdb.Error as error:
            raise failure(self._root, error) from error

    @property
    def id(self) -> int:
        return self._transaction.id()

    def close(self) -> None:
        with self._lock, suppress(lmdb.Error):
            if self._transaction is not None:
                self._transaction.abort()
        self.owner = None

    def disown(self) -> None:
        """Drop the transaction in a forked child. To abort it would free the pages that the parent reads."""
        self._transaction, self._lock = None, threading.RLock()

    def commit(self) -> None:
        self._transaction.commit()

    def _read(self, key: bytes) -> bytes:
        with self._cursor() as cursor:
            value = cursor.get(key)
        if value is None:
            raise self.damaged(f"has lost its record {key.decode()!r}")
        self._check(key, value)
        return value[8:]

    def _check(self, key: bytes, value: bytes) -> None:
        if len(key) == DIGEST_SIZE:
            self._serials([key], [value])
        elif unsealed(key, value) is None:
            raise self.damaged("has a record that fails its checksum")

    def _serials(self, keys: Sequence[bytes], values: Sequence[bytes]) -> np.ndarray:
        packed = b"".join(values)
        if len(packed) == len(keys) * _LOCATION.itemsize:
            locations = np.frombuffer(packed, _LOCATION)
            if np.array_equal(_location_checks(keys, locations["serial"]), locations["check"]):
                return locations["serial"].copy()
        raise self.damaged("has an id record that fails its checksum")

    def _check_absent(self, cursor: Any, key: bytes) -> None:
        """A search misled by a damaged key ends beside it, or between keys that do not enclose its own."""
        found = cursor.set_range(key)
        ordered = not found or cursor.key() > key
        if found:
            self._check(*cursor.item())
        if cursor.prev() if found else cursor.last():
            self._check(*cursor.item())
            ordered = ordered and cursor.key() < key
        if not ordered:
            raise self.damaged("has records out of order")

    def lookup(self, keys: Sequence[bytes]) -> np.ndarray:
        """The serial of each digest, or -1."""
        with self._cursor() as cursor:
            values = list(map(self._transaction.get, keys))
            if None not in values:
                return self._serials(keys, values)
            for key, value in zip(keys, values, strict=True):
                if value is None:
                    self._check_absent(cursor, key)
        return self._present(keys, values)

    def _present(self, keys: Sequence[bytes], values: Sequence[Any]) -> np.ndarray:
        found = [at for at, value in enumerate(values) if value is not None]
        serials = np.full(len(keys), -1)
        serials[found] = self._serials([keys[at] for at in found], [values[at] for at in found])
        return serials

    def assign(self, keys: Sequence[bytes], serials: np.ndarray) -> np.ndarray:
        """Point each digest at its serial, in order. Returns the serials that this replaces."""
        locations = np.empty(len(keys), _LOCATION)
        locations["serial"], locations["check"] = serials, _location_checks(keys, serials)
        values = locations.view(f"V{_LOCATION.itemsize}").tolist()
        previous = self._present(keys, list(map(self._transaction.replace, keys, values)))
        return previous[previous >= 0]

    def unassign(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            self._transaction.delete(key)

    def check_all(self, ids: int) -> None:
        """Check every record, and that exactly `ids` of them are ids."""
        with self._cursor() as cursor:
            records, previous = iter(cursor), b""
            while batch := list(islice(records, 4096)):
                if batch[0][0] <= previous:  # A damaged page could lead in a circle.
                    raise self.damaged("has records out of order")
                previous = batch[-1][0]
                locations = {key: value for key, value in batch if len(key) == DIGEST_SIZE}
                ids -= len(self._serials(list(locations), list(locations.values())))
                for key, value in batch:
                    if len(key) != DIGEST_SIZE:
                        self._check(key, value)
        if ids:
            raise self.damaged("has another number of ids than there are sentences")

    def copy_ids(self, source: "Records") -> None:
        """Fill an empty database with the id records of another."""
        with source._cursor() as cursor:
            for key, value in cursor:
                if len(key) == DIGEST_SIZE:
                    self._transaction.put(key, value, append=True)

    def manifest(self) -> Manifest:
        return Manifest.from_bytes(self._read(MANIFEST), self._root)

    def _write(self, key: bytes, payload: bytes) -> None:
        self._transaction.put(key, seal(key, payload))

    def set_manifest(self, manifest: Manifest) -> None:
        self._write(MANIFEST, manifest.to_bytes())

    def ledger(self, manifest: Manifest) -> Ledger:
        return Ledger(manifest, {e.name: self._read(dead_key(e.name)) for e in manifest.segments if e.dead_sentences})

    def set_ledger(self, ledger: Ledger) -> None:
        self.set_manifest(ledger.manifest)
        for name, payload in ledger.deletions.items():
            self._write(dead_key(name), payload)

    def dead(self, entry: SegmentEntry) -> np.ndarray:
        """Which rows of a segment are deleted or replaced."""
        dead = dead_rows(entry, self._read(dead_key(entry.name)))
        if np.count_nonzero(dead) != entry.dead_sentences:
            raise self.damaged(f"disagrees with itself about deletions in segment {entry.name}")
        return dead

    def set_dead(self, entry: SegmentEntry, dead: np.ndarray) -> None:
        self._write(dead_key(entry.name), zlib.compress(np.packbits(dead, bitorder="little").tobytes()))

    def drop_dead(self, entry: SegmentEntry) -> None:
        self._transaction.delete(dead_key(entry.name))
