"""The LMDB database: the manifest, the map from id digests to serials, and deletions."""

import os
import threading
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import lmdb
import numpy as np
from xxhash import xxh3_64_digest, xxh3_128_digest

from kvstore.errors import Corruption, Error, InvalidArgument, NotFound, WriteFailed

from . import files
from .manifest import Manifest, SegmentEntry

DIGEST_SIZE = 16  # Only ids have keys of this length.
DRAFT = "catalog.new"  # The first entry of a new store, which becomes `catalog` once the store is complete.
_MANIFEST = b"manifest"
_READERS = 1024
_LOCK_SIZE = 64 * (_READERS + 4)
_LOCATION = np.dtype([("serial", "<i8"), ("check", "<u4")])
_ODD = np.uint64(0x9E3779B97F4A7C15)


def digests(sentence_ids: Sequence[str]) -> list[bytes]:
    return list(map(xxh3_128_digest, map(str.encode, sentence_ids)))


def _location_checks(keys: Sequence[bytes], serials: np.ndarray) -> np.ndarray:
    """Checksums that bind each serial to its key, computed for a whole fetch at once."""
    words = np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)
    mixed = ((words[:, 0] * _ODD + words[:, 1]) * _ODD + serials.astype(np.uint64)) * _ODD
    return (mixed >> np.uint64(32)).astype(np.uint32)


def _seal(key: bytes, payload: bytes) -> bytes:
    return xxh3_64_digest(key + payload) + payload


def _dead_key(entry: SegmentEntry) -> bytes:
    return b"dead/" + entry.name.encode()


class Records:
    """Checked access to the records, within one LMDB transaction."""

    live: ClassVar["weakref.WeakSet[Records]"] = weakref.WeakSet()

    def __init__(self, transaction: Any, root: Path) -> None:
        self.live.add(self)
        self._transaction, self._root = transaction, root
        self._lock = threading.Lock()  # Threads may share a snapshot, but not use its transaction at once.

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
            raise self.damaged(f"cannot be read ({error})") from error

    @property
    def id(self) -> int:
        return self._transaction.id()

    def close(self) -> None:
        with self._lock, suppress(lmdb.Error):
            if self._transaction is not None:
                self._transaction.abort()

    def disown(self) -> None:
        """Drop the transaction in a forked child. To abort it would free the pages that the parent reads."""
        self._transaction, self._lock = None, threading.Lock()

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
        elif _seal(key, value[8:]) != value:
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

    def manifest(self) -> Manifest:
        return Manifest.from_bytes(self._read(_MANIFEST), self._root)

    def set_manifest(self, manifest: Manifest) -> None:
        self._transaction.put(_MANIFEST, _seal(_MANIFEST, manifest.to_bytes()))

    def dead(self, entry: SegmentEntry) -> np.ndarray:
        """Which rows of a segment are deleted or replaced."""
        bits = np.frombuffer(zlib.decompress(self._read(_dead_key(entry))), np.uint8)
        dead = np.unpackbits(bits, count=entry.sentences, bitorder="little").view(bool)
        if np.count_nonzero(dead) != entry.dead_sentences:
            raise self.damaged(f"disagrees with itself about deletions in segment {entry.name}")
        return dead

    def set_dead(self, entry: SegmentEntry, dead: np.ndarray) -> None:
        payload = zlib.compress(np.packbits(dead, bitorder="little").tobytes())
        self._transaction.put(_dead_key(entry), _seal(_dead_key(entry), payload))

    def drop_dead(self, entry: SegmentEntry) -> None:
        self._transaction.delete(_dead_key(entry))


def _open_environment(folder: Path, writable: bool) -> Any:
    lock = folder / "lock.mdb"
    if writable and (not lock.exists() or lock.stat().st_size < _LOCK_SIZE):
        with lock.open("ab") as file:  # LMDB would map a sparse file, which is SIGBUS on a full disk.
            file.write(bytes(_LOCK_SIZE))
    return lmdb.open(
        str(folder),
        lib_version=1,  # Reports a truncated file, where 0.9 gives SIGBUS.
        map_size=1 << 38,
        max_readers=_READERS,
        max_spare_txns=0,
        readonly=not writable,
        lock=writable,
        create=False,
        mode=0o666,
    )


class Catalog:
    """A process's one handle on a store's database, which LMDB forbids opening twice."""

    _open: ClassVar[dict[tuple[int, int], "Catalog"]] = {}
    _lock = threading.RLock()

    def __init__(self, root: Path, identity: tuple[int, int]) -> None:
        self._root, self._identity, self._users = root, identity, 0
        paths = [root, root / "catalog", *(root / "catalog").glob("*.mdb")]
        self.writable = all(os.access(path, os.W_OK) for path in paths)
        self._connect()

    def _connect(self) -> None:
        try:
            with files.writing(self._root):
                self._environment = _open_environment(self._root / "catalog", self.writable)
        except WriteFailed as error:
            if isinstance(error.__cause__, OSError):
                raise
            raise files.damaged(self._root / "catalog", f"cannot be opened ({error.__cause__})") from error
        self._pid = os.getpid()

    @staticmethod
    def create(root: Path, manifest: Manifest) -> None:
        folder = root / DRAFT
        with _open_environment(folder, True) as environment, environment.begin(write=True) as transaction:
            Records(transaction, root).set_manifest(manifest)
        files.sync_tree(folder)
        files.publish(folder, root / "catalog")

    @classmethod
    def acquire(cls, root: Path) -> "Catalog":
        data = root / "catalog" / "data.mdb"
        if not data.is_file():
            if (root / DRAFT).is_dir():
                raise NotFound(f"The creation of the store at {root} has not finished; create it again.")
            if (root / "segments").is_dir():
                raise files.damaged(data, "is missing")
            raise NotFound(f"There is no store at {root}; check the path or create one.")
        status = data.stat()
        if status.st_size == 0:  # LMDB would take it for a new database.
            raise files.damaged(data, "is empty")
        identity = (status.st_dev, status.st_ino)
        with cls._lock:
            if identity not in cls._open:
                cls._open[identity] = cls(root, identity)
            return cls._open[identity].retain()

    def is_at(self, root: Path) -> bool:
        """False once the folder has been moved, or replaced by another store."""
        status = (root / "catalog" / "data.mdb").stat()
        return (status.st_dev, status.st_ino) == self._identity

    def retain(self) -> "Catalog":
        with self._lock:
            self._users += 1
        return self

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                del self._open[self._identity]
                self._environment.close()

    def begin(self, write: bool = False) -> Records:
        if self._pid != os.getpid():  # A forked child must not use its parent's environment.
            with self._lock:
                if self._pid != os.getpid():
                    self._environment.close()
                    self._connect()
        try:
            if write:
                self._environment.reader_check()  # A killed reader would pin old pages for good.
            try:
                return Records(self._environment.begin(write=write), self._root)
            except lmdb.ReadersFullError:
                self._environment.reader_check()
                return Records(self._environment.begin(write=write), self._root)
        except lmdb.ReadersFullError as error:
            raise Error(f"{self._root} has {_READERS} open snapshots, the limit; close some.") from error
        except lmdb.Error as error:
            raise files.damaged(self._root / "catalog", f"cannot be read ({error})") from error


def _after_fork() -> None:
    Catalog._lock = threading.RLock()
    for records in list(Records.live):
        records.disown()


os.register_at_fork(after_in_child=_after_fork)


def note_generation(root: Path, generation: int) -> None:
    """Record a durable commit outside LMDB, which falls back on the one before if its header is damaged."""
    with suppress(OSError), os.fdopen(os.open(root / "generation", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(_seal(b"generation", generation.to_bytes(8, "little")))


def noted_generation(root: Path) -> int:
    """A lower bound on the current generation."""
    try:
        note = (root / "generation").read_bytes()
    except OSError:
        return 0
    return int.from_bytes(note[8:], "little") if _seal(b"generation", note[8:]) == note else 0
