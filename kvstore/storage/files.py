"""Durable writes, checksums and read-only maps of immutable files."""

import ctypes
import errno
import functools
import mmap
import os
import secrets
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import xxhash

from kvstore.errors import Corruption, Error, WriteFailed

_CHECK_BYTES = 16 << 20  # Hashed at a time.

# Python's mmap keeps a descriptor per map, and a large store has more files than `ulimit -n` allows.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def checksum(data: Any) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def new_name() -> str:
    return secrets.token_hex(8)


def damaged(path: Path, problem: str) -> Corruption:
    error = Corruption(f"{path} {problem}; run `kvstore verify` to see what is affected.")
    error.problem = problem
    return error


def _reason(error: Exception, otherwise: str) -> str:
    short = isinstance(error, lmdb.MemoryError | lmdb.MapFullError | lmdb.MapResizedError)
    if short or getattr(error, "errno", None) == errno.ENOMEM:
        return f"{error}. The process is short of addresses: close its snapshots and stores, or raise `ulimit -v`."
    return f"{error}. {otherwise}"


def unreadable(path: Path, error: Exception) -> Error:
    """For a failure that says nothing about the stored bytes."""
    return Error(f"Cannot read {path}: {_reason(error, 'Check permissions and the limits in `ulimit -a`.')}")


def unwritable(path: Path, error: Exception) -> WriteFailed:
    return WriteFailed(f"Cannot write to {path}: {_reason(error, 'Check free space and permissions.')}")


def map_file(path: Path) -> np.ndarray:
    """The bytes of a file, readable for as long as a view exists, even after the file is removed."""
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            return np.empty(0, np.uint8)
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    interface = {"version": 3, "data": (address, True), "shape": (size,), "typestr": "|u1"}
    owner = _Pages(interface)
    weakref.finalize(owner, _libc.munmap, address, size).atexit = False
    return np.asarray(owner)


def advise(address: int, size: int, advice: int) -> None:
    skew = address % mmap.PAGESIZE
    _libc.madvise(address - skew, size + skew, advice)


class _Pages:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


class MappedFile:
    """A file that is mapped at once and checked on first use, so that damage elsewhere stays harmless."""

    def __init__(self, path: Path, expected: str) -> None:
        self.path, self._expected, self._checked = path, expected, False
        try:
            self._data: np.ndarray | None = map_file(path)
        except (FileNotFoundError, NotADirectoryError):
            self._data = None
        except OSError as error:
            raise unreadable(path, error) from error

    @property
    def missing(self) -> bool:
        return self._data is None

    def unchecked(self) -> np.ndarray:
        """For callers that hold finer checksums of their own."""
        if self._data is None:
            raise damaged(self.path, "is missing")
        return self._data

    def check(self, release: bool = False) -> None:
        """With `release`, the pages do not stay in this process's resident set."""
        data, digest = self.unchecked(), xxhash.xxh3_64()
        self.advise(mmap.MADV_WILLNEED)
        for at in range(0, data.size, _CHECK_BYTES):
            digest.update(piece := data[at : at + _CHECK_BYTES].data)
            if release:
                advise(data.ctypes.data + at, len(piece), mmap.MADV_DONTNEED)
        if digest.hexdigest() != self._expected:
            raise damaged(self.path, "fails its checksum")
        self._checked = True

    def checked(self) -> np.ndarray:
        if not self._checked:
            self.check()
        return self.unchecked()

    def advise(self, advice: int) -> None:
        if self._data is not None:
            advise(self._data.ctypes.data, self._data.size, advice)


def write_synced(path: Path, data: Any) -> None:
    """Write a new file durably."""
    path.write_bytes(data)
    sync(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, target: Path) -> None:
    """Rename a finished, synced file or folder into place, durably."""
    draft.replace(target)
    sync(target.parent)


def sync_tree(folder: Path) -> None:
    """Make a new folder durable: its contents, itself and its entry in its parent."""
    in_parallel(sync, [*folder.rglob("*"), folder, folder.parent])


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Starting threads would take a fifth of a small commit's time. A forked child needs its own."""
    return ThreadPoolExecutor(16, "kvstore-disk")


def in_parallel(action: Callable[[Path], None], paths: Sequence[Path]) -> None:
    """Syncing and removing wait for the disk, which serves many requests in the time of one."""
    if len(paths) == 1:
        action(paths[0])
    elif paths:
        jobs = [_helpers(os.getpid()).submit(action, path) for path in paths]
        try:
            wait(jobs)
        finally:  # Even after a Ctrl-C, none may outlast the caller's lock.
            wait([job for job in jobs if not job.cancel()])
        for job in jobs:
            job.result()


def checksums(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(map_file(path)) for path in paths}


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a refusal by the file system as `WriteFailed`."""
    try:
        yield
    except (OSError, lmdb.Error) as error:
        raise unwritable(path, error) from error
