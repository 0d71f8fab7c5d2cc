"""A store: creating and opening it, and every operation that changes it."""

import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import arguments, index
from .errors import InvalidArgument, NotFound
from .quantizer import Quantizer
from .reader import Reader, Snapshot
from .storage import files
from .storage.catalog import DRAFT, Catalog, digests
from .storage.head import Head
from .storage.manifest import FOLDERS, Manifest
from .storage.transaction import exclusive, quantizer_fields, transaction, write_blob
from .storage.verification import Damage, verify
from .storage.version import Version
from .writer import Writer

TIMEOUT = 10.0  # Seconds to wait for another writer.


class Store(Reader):
    """Sentences of keys and values in a folder. Every read sees the latest commit, by any process.

    Each method that changes the store makes one atomic, durable commit. It first waits up to `timeout`
    seconds (None: without limit) for any other writer, and then raises `Busy`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._head = Head(self.path)
        try:
            self._head.version()
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open an existing store. A process may do so any number of times."""
        return cls(path)

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        dim: int,
        quantizer: Quantizer | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Self:
        """Make an empty store in a new or empty folder. Without a quantizer, keys are kept as float16."""
        root, dim = Path(path).absolute(), arguments.key_space(dim, quantizer)
        described = arguments.metadata_bytes({} if metadata is None else metadata)
        with files.writing(root), _claimed(root):
            Catalog.create(root, Manifest(dim, write_blob(root, described), **quantizer_fields(root, quantizer)))
        return cls(root)

    def close(self) -> None:
        """Release the store. Snapshots, subsets and sentences taken from it stay valid."""
        self._head.close()

    def _current(self) -> Version:
        return self._head.version()

    def _lookup(self, ids: Sequence[str]) -> tuple[Version, np.ndarray]:
        version, records = self._head.pin()
        with closing(records):
            return version, records.lookup(digests(ids))

    def snapshot(self) -> Snapshot:
        """The same reads on the current commit, so that `nearest` and `fetch` agree."""
        return Snapshot(self._head)

    @contextmanager
    def writer(self, timeout: float | None = TIMEOUT) -> Iterator[Writer]:
        """Yield a `Writer`, whose changes become durable and visible together when the block ends.

        Until then no reader sees them. An exception or a crash leaves the store as it was.
        """
        with exclusive(self._head, timeout) as version:
            writer = Writer(version)
            try:
                yield writer
                with transaction(self._head) as change:
                    writer._apply(change)
            finally:
                writer._open = False

    def compact(self, quantizer: Quantizer | None = None, timeout: float | None = TIMEOUT) -> None:
        """Erase deleted and replaced sentences from the disk, and encode float16 keys with `quantizer`."""
        arguments.key_space(self.dim, quantizer)
        with exclusive(self._head, timeout) as version, transaction(self._head) as change:
            if quantizer is not None and version.quantizer is not None:
                raise InvalidArgument(f"{self.path} is already quantised; build it again to change quantizer.")
            change.compact(quantizer)

    def merge(self, *others: Reader, timeout: float | None = TIMEOUT) -> None:
        """Put the sentences of stores that share this one's quantizer. Among equal ids, the last wins."""
        if not all(isinstance(other, Reader) for other in others):
            raise InvalidArgument("merge takes open stores; pass Store.open(path).")
        if any(other.path.resolve() == self.path.resolve() for other in others):
            raise InvalidArgument(f"{self.path} cannot be merged into itself.")
        with self.writer(timeout) as writer:
            for other in others:
                writer._absorb(other._current())

    def verify(self) -> list[Damage]:
        """Read every file and return the damage found, which is an empty list if the store is sound."""
        return verify(self.path)

    def attach(self, name: str, field: str | None = None, timeout: float | None = TIMEOUT) -> None:
        """Build or rebuild the "sentences", "tokens" or "lexical" index; the last over `text[field]`."""
        entry = index.new_entry(name, field)
        with exclusive(self._head, timeout) as version, transaction(self._head) as change:
            change.update(indexes={**version.manifest.indexes, name: entry})

    def detach(self, name: str, timeout: float | None = TIMEOUT) -> None:
        """Remove an index. Without "sentences" or "tokens", their searches are exact."""
        with exclusive(self._head, timeout) as version, transaction(self._head) as change:
            indexes = dict(version.manifest.indexes)
            if indexes.pop(name, None) is None:
                raise NotFound(f"{self.path} has no {name!r} index; it has {', '.join(indexes) or 'none'}.")
            change.update(indexes=indexes)


def _clear(root: Path) -> None:
    """Remove all but the folder `DRAFT` itself, which marks the rest as leftovers until they are gone."""
    for path in [*root.iterdir(), *root.glob(f"{DRAFT}/*")]:
        if path != root / DRAFT:
            files.remove(path)


@contextmanager
def _claimed(root: Path) -> Iterator[None]:
    """Lay out the folders of a new store, over any that a killed creator left, and take them away on failure."""
    taken = InvalidArgument(f"{root} already exists; choose a new path or an empty folder.")
    missing = [path for path in (root, *root.parents) if not path.exists()]
    if not missing and not root.is_dir():
        raise taken
    ours = False
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, descriptor := os.open(root, os.O_RDONLY))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Only one of two racing creators succeeds.
            except BlockingIOError:
                missing = []
                raise taken from None
            names = {path.name for path in root.iterdir()}
            if names and not {DRAFT} <= names <= {DRAFT, *FOLDERS}:
                raise taken
            ours = True
            (root / DRAFT).mkdir(exist_ok=True)
            for path in (root / DRAFT, *missing):
                files.sync(path.parent)
            _clear(root)
            for folder in FOLDERS:
                (root / folder).mkdir()
            yield
        except BaseException:
            with suppress(OSError):
                if ours:
                    _clear(root)
                    files.remove(root / DRAFT)
                for path in missing:
                    path.rmdir()
            raise
