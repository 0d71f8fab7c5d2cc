"""A store: creating and opening it, and every operation that changes it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import arguments, index
from .errors import InvalidArgument, NotFound
from .merging import Collisions, Rename
from .quantizer import Quantizer
from .reader import Reader, Snapshot
from .storage import creation, files
from .storage.backup import backup
from .storage.catalog import Ledger, digests
from .storage.head import Head
from .storage.locking import releasing
from .storage.manifest import Manifest
from .storage.transaction import exclusive, quantizer_fields, write_blob
from .storage.verification import Damage, verify
from .storage.version import Version
from .writer import Writer

TIMEOUT = 10.0  # Seconds to wait for another writer.


class Store(Reader):
    """Sentences of keys and values in a folder. Every read sees the latest commit, by any process.

    A handle follows its path: once another store has been moved there, it reads and writes that one.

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
        with files.writing(root), creation.claimed(root):
            manifest = Manifest(dim, write_blob(root, described), **quantizer_fields(root, quantizer))
            creation.complete(root, Ledger(manifest, {}))
        return cls(root)

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """A store pickles as its path, and opens again where it is unpickled."""
        return type(self), (self.path,)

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
        return Snapshot(self)

    @releasing
    def writer(self, timeout: float | None = TIMEOUT) -> Iterator[Writer]:
        """Yield a `Writer`, whose changes become durable and visible together when the block ends.

        Until then no reader sees them. An exception or a crash leaves the store as it was.
        """
        with exclusive(self._head, timeout) as turn:
            writer = Writer(turn.version)
            try:
                yield writer
                turn.commit(writer._apply, writer._next_serial - turn.version.manifest.next_serial)
            finally:
                writer._open = False

    def compact(self, quantizer: Quantizer | None = None, timeout: float | None = TIMEOUT) -> None:
        """Erase deleted and replaced sentences from the disk, and encode float16 keys with `quantizer`."""
        arguments.key_space(self.dim, quantizer)
        with exclusive(self._head, timeout) as turn:
            if quantizer is not None and turn.version.quantizer is not None:
                raise InvalidArgument(f"{self.path} is already quantised; build it again to change quantizer.")
            turn.commit(lambda change: change.compact(quantizer))

    def merge(self, *others: Reader, rename: Rename | None = None, timeout: float | None = TIMEOUT) -> None:
        """Put the sentences of stores that share this one's quantizer.

        Among equal ids with equal tags the last wins, unless it has a lower revision. One whose id is taken under
        other tags is put beside that, as `rename(id, tags)` or else `id|tag|tag`. Without `rename`, tagged sentences
        with equal text and values become one with all their tags.
        """
        if not all(isinstance(other, Reader) for other in others):
            raise InvalidArgument("merge takes open stores; pass Store.open(path).")
        if any(other.path.resolve() == self.path.resolve() for other in others):
            raise InvalidArgument(f"{self.path} cannot be merged into itself.")
        with self.writer(timeout) as writer, ExitStack() as views:
            collisions = Collisions(self, rename)
            for other in others:
                view = views.enter_context(other.snapshot()) if isinstance(other, Store) else other
                writer._absorb(view._current(), collisions.rows(view))

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the current commit into a new store, which appears whole or not at all. Writers go on meanwhile.

        Every byte is checked on the way, so damage raises `Corruption` and is never copied.
        """
        backup(self._head, Path(path).absolute())

    def verify(self) -> list[Damage]:
        """Read every file and return the damage found, which is an empty list if the store is sound."""
        return verify(self.path)

    def attach(self, name: str, field: str | None = None, timeout: float | None = TIMEOUT) -> None:
        """Build or rebuild the "sentences", "tokens" or "lexical" index; the last over `text[field]`."""
        entry = index.new_entry(name, field)
        with exclusive(self._head, timeout) as turn:
            turn.commit(lambda change: change.update(indexes={**turn.version.manifest.indexes, name: entry}))

    def detach(self, name: str, timeout: float | None = TIMEOUT) -> None:
        """Remove an index. Without "sentences" or "tokens", their searches are exact."""
        with exclusive(self._head, timeout) as turn:
            indexes = dict(turn.version.manifest.indexes)
            if indexes.pop(name, None) is None:
                raise NotFound(f"{self.path} has no {name!r} index; it has {', '.join(indexes) or 'none'}.")
            turn.commit(lambda change: change.update(indexes=indexes))
