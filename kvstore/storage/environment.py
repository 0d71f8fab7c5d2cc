"""A process's one handle on a store's LMDB database: opening it, sizing its map and beginning transactions."""

import mmap
import os
import resource
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import lmdb

from kvstore.errors import Error, NotFound

from . import files
from .catalog import Records, failure

T = TypeVar("T")
DRAFT = "catalog.new"  # The first entry of a new store, which becomes `catalog` once the store is complete.
_READERS = 1024
_LOCK_SIZE = 64 * (_READERS + 4)
_AMPLE_MAP = 1 << 38  # Costs nothing but addresses, and never has to grow.
_LEAST_MAP = 16 << 20
_SHARE_OF_LIMIT = 32  # Under `ulimit -v`, a map starts at one part in this many of the addresses.
_ID_BYTES = 96  # What an id can take in half-filled pages, rounded up.


def _needed(folder: Path, ids: int = 0) -> int:
    """The map for a commit that copies every page and adds `ids`."""
    data = folder / "data.mdb"
    return 2 * (data.stat().st_size if data.exists() else 0) + ids * _ID_BYTES + _LEAST_MAP


def _fits(size: int) -> bool:
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True


def _map_size(needed: int) -> int:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    size = _AMPLE_MAP if limit == resource.RLIM_INFINITY else min(_AMPLE_MAP, limit // _SHARE_OF_LIMIT)
    while size > needed and not _fits(2 * size):  # Leaves the process as much again.
        size //= 16
    return max(size, needed) // mmap.PAGESIZE * mmap.PAGESIZE


def _open(folder: Path, writable: bool, ids: int = 0) -> Any:
    lock = folder / "lock.mdb"
    if writable and (not lock.exists() or lock.stat().st_size < _LOCK_SIZE):
        with files.writing(folder.parent), lock.open("ab") as file:
            file.write(bytes(_LOCK_SIZE))  # LMDB would map a sparse file, which is SIGBUS on a full disk.
    return lmdb.open(
        str(folder),
        lib_version=1,  # Reports a truncated file, where 0.9 gives SIGBUS.
        map_size=_map_size(_needed(folder, ids)),
        max_readers=_READERS,
        max_spare_txns=0,
        readonly=not writable,
        lock=writable,
        create=False,
        mode=0o666,
    )


def identity(root: Path) -> tuple[int, int] | None:
    """What tells the store at `root` from any other, or None if there is none."""
    try:
        status = os.stat(f"{root}/catalog/data.mdb")  # noqa: PTH116 - Every read asks, and pathlib is slow.
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


class Catalog:
    """LMDB forbids opening a database twice, so all handles share this. It closes when the last lets go of it."""

    _shared: ClassVar["weakref.WeakValueDictionary[tuple[int, int], Catalog]"] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    def __init__(self, root: Path, which: tuple[int, int]) -> None:
        self._root, self.identity = root, which
        paths = [root, root / "catalog", *(root / "catalog").glob("*.mdb")]
        self.writable = all(os.access(path, os.W_OK) for path in paths)
        self._connect()

    def _connect(self) -> None:
        folder = self._root / "catalog"
        if earlier := _environments.pop(self.identity, None):  # Inherited, or its owner is just now being freed.
            earlier.close()
        try:
            self._environment = _environments[self.identity] = _open(folder, self.writable)
        except lmdb.MemoryError as error:
            if _fits(2 * _map_size(_needed(folder))):  # So its header claims far more pages than there are.
                raise files.damaged(folder, f"cannot be opened ({error})") from error
            raise failure(self._root, error) from error
        except lmdb.Error as error:
            raise failure(self._root, error) from error
        weakref.finalize(self, self._environment.close).atexit = False
        self._pid = os.getpid()
        self._transactions: weakref.WeakSet[Records] = weakref.WeakSet()

    @staticmethod
    def create(root: Path, fill: Callable[[Records], None], ids: int = 0) -> None:
        """Write the database of a store whose other files are complete and synced."""
        folder = root / DRAFT
        with _open(folder, True, ids) as environment, environment.begin(write=True) as transaction:
            fill(Records(transaction, root))
        files.sync_tree(folder)
        files.publish(folder, root / "catalog")

    @classmethod
    def acquire(cls, root: Path) -> "Catalog":
        data, which = root / "catalog" / "data.mdb", identity(root)
        if which is None:
            if (root / DRAFT).is_dir():
                raise NotFound(f"The creation of the store at {root} has not finished; create it again.")
            if (root / "segments").is_dir():
                raise files.damaged(data, "is missing")
            raise NotFound(f"There is no store at {root}; check the path or create one.")
        if data.stat().st_size == 0:  # LMDB would take it for a new database.
            raise files.damaged(data, "is empty")
        with cls._lock:
            catalog = cls._shared[which] = cls._shared.get(which) or cls(root, which)
            catalog._root = root  # It may have been moved since.
            return catalog

    def _ready(self) -> Any:
        if self._pid != os.getpid():  # A forked child must not use its parent's environment.
            if identity(self._root) != self.identity:
                raise NotFound(f"The store at {self._root} has been moved or removed; open it again.")
            self._connect()
        return self._environment

    def _grow(self, ids: int = 0) -> bool:
        """Enlarge a map that an address limit has kept small. That would end any open transaction."""
        needed = _needed(self._root / "catalog", ids)
        if needed <= self._environment.info()["map_size"] or any(each.open for each in self._transactions):
            return False
        size = _map_size(2 * needed if _fits(4 * needed) else needed)
        if fits := _fits(size):
            self._environment.set_mapsize(size)
        return fits

    def _track(self, transaction: Any) -> Records:
        self._transactions.add(records := Records(transaction, self._root, self))
        return records

    def read(self) -> Records:
        """A transaction on the latest commit, which the caller must close."""
        try:
            with self._lock:
                try:
                    return self._track(self._ready().begin())
                except lmdb.ReadersFullError:
                    self._environment.reader_check()
                except lmdb.MapResizedError:
                    self._grow()
                return self._track(self._environment.begin())
        except lmdb.ReadersFullError as error:
            raise Error(f"{self._root} has {_READERS} open snapshots, the limit; close some.") from error
        except lmdb.Error as error:
            raise self._failure(error) from error

    def write(self, work: Callable[[Records], T], ids: int = 0) -> T:
        """Run `work` in a write transaction with room for `ids` more ids. It must commit, or nothing is kept.

        LMDB's own `with` releases its write lock wherever a Ctrl-C falls, which no block written in Python can.
        """
        began = False
        try:
            with self._lock:
                self._ready().reader_check()  # A killed reader would pin old pages for good.
                self._grow(ids)
            with self._environment.begin(write=True) as transaction:
                began = True
                with self._lock:
                    records = self._track(transaction)
                try:
                    return work(records)
                finally:
                    records.close()
        except lmdb.Error as error:
            if began:
                raise
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> Error:
        size = self._environment.info()["map_size"] if isinstance(error, lmdb.MapResizedError) else 0
        if size and (self._root / "catalog/data.mdb").stat().st_size <= size:
            return files.damaged(self._root / "catalog", "counts more pages than it has")
        return failure(self._root, error)


_environments: "weakref.WeakValueDictionary[tuple[int, int], Any]" = weakref.WeakValueDictionary()


def _after_fork() -> None:
    Catalog._lock = threading.RLock()
    for catalog in list(Catalog._shared.values()):
        for records in list(catalog._transactions):
            records.disown()


os.register_at_fork(after_in_child=_after_fork)
