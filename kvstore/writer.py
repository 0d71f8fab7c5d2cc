"""Putting sentences: into a store's next commit, or into a folder that a store adopts later."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import arguments
from .arrays import floats, to_numpy
from .errors import Corruption, InvalidArgument, NotFound, WriteFailed
from .quantizer import Quantizer
from .reader import Sentence
from .storage import files
from .storage.builder import Builder, is_small, quantised, row_size
from .storage.catalog import digests
from .storage.manifest import FORMAT, SegmentEntry, check_format
from .storage.segment import Row, Segment
from .storage.transaction import Transaction, write_blob
from .storage.version import Version

if TYPE_CHECKING:
    import torch

_ENCODE_BYTES = 16 << 20  # Keys wait for the quantizer until there are this many.
_LISTING = "listing"


class _Puts:
    """Checks sentences, encodes their keys in batches and hands them to a `Builder`."""

    def __init__(self, folder: Path, dim: int, quantizer: Quantizer | None) -> None:
        self._folder, self._dim, self._quantizer = folder, dim, quantizer
        self._fingerprint = quantizer.fingerprint if quantizer else None
        self._builder = Builder(folder, dim, self._fingerprint)
        self._vector_dim: int | None = None
        self._next_serial = 0
        self._waiting: list[Row] = []
        self._waiting_bytes = 0
        self._open, self._failed = True, False
        self._device: torch.device | None = None

    def put(
        self,
        id: str,
        keys: Any,
        values: Any,
        vector: Any = None,
        tags: Iterable[str] = (),
        text: Mapping[str, str] | None = None,
    ) -> None:
        """Store a sentence of (T, D) keys and (T,) values, replacing any with the same id.

        The arguments are copied. A put that raises `InvalidArgument` has no effect.
        """
        self._put_rows([self._row(id, keys, values, vector, tags, text)])

    def put_many(
        self,
        ids: Iterable[str],
        keys: Any,
        values: Any,
        vectors: Any = None,
        tags: Iterable[Iterable[str]] | None = None,
        texts: Iterable[Mapping[str, str]] | None = None,
        lengths: Any = None,
    ) -> None:
        """`put` B sentences, all or none. Each argument has an entry for each id.

        With (B,) `lengths`, keys (N, D) and values (N,) are instead packed, one sentence after another.
        """
        count = len(ids := arguments.strings(ids, "ids"))
        if lengths is not None:
            lengths = np.array([arguments.positive(n, "A length") for n in to_numpy(lengths).ravel().tolist()], int)
            arguments.per_sentence(lengths, "lengths", count)
        packed = [arguments.per_sentence(x, name, count, lengths) for name, x in (("keys", keys), ("values", values))]
        rest = {"vectors": vectors, "tags": tags, "texts": texts}
        columns = [arguments.per_sentence(given, name, count) for name, given in rest.items()]
        self._put_rows(list(map(self._row, ids, *packed, *columns)))

    def _row(self, id: str, keys: Any, values: Any, vector: Any, tags: Any, text: Any) -> Row:
        self._check_open()
        if not arguments.string(id, "id"):
            raise InvalidArgument("id must not be empty.")
        keys, values = arguments.tokens(keys, values, self._dim)
        keys = keys.copy() if self._quantizer else arguments.halves(keys, "keys")
        tags = () if tags is None else tuple(sorted(set(arguments.strings(tags, "tags"))))
        if vector is not None:
            vector = arguments.halves(floats(vector, "vector"), "A vector's entries")
            if vector.ndim != 1 or not len(vector):
                raise InvalidArgument(f"vector must have shape (V,), not {vector.shape}.")
        return Row(id, keys, values, vector, tags, arguments.text_fields(text))

    def _put_rows(self, rows: list[Row]) -> None:
        self._use_vector_dim(*{len(row.vector) for row in rows if row.vector is not None})
        for row in rows:
            self._waiting.append(row)
            self._next_serial += 1
            self._waiting_bytes += row_size(row) + 512  # With Python's own overhead.
            if self._waiting_bytes >= _ENCODE_BYTES:
                with self._writing():
                    self._encode()

    def _check_open(self) -> None:
        if not self._open:
            raise InvalidArgument("This writer is finished; use a writer only inside its `with` block.")
        if self._failed:
            raise WriteFailed(f"An earlier write to {self._folder} failed; start again with a new writer.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A step that fails halfway must never be committed, even if the caller swallows the error."""
        self._check_open()
        self._failed = True
        with files.writing(self._folder):
            yield
        self._failed = False

    def _use_vector_dim(self, *sizes: int | None) -> None:
        first, *others = dict.fromkeys(filter(None, (self._vector_dim, *sizes))) or [None]
        if others:
            raise InvalidArgument(f"Sentence vectors here have {first} dimensions, not {others[0]}.")
        self._vector_dim = first

    def _encode(self) -> None:
        rows, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if rows and self._quantizer:
            rows = quantised(rows, self._quantizer, self._device)
        for serial, row in enumerate(rows, self._next_serial - len(rows)):
            self._builder.add(serial, row)

    def _finish(self) -> list[SegmentEntry]:
        with self._writing():
            self._encode()
            return self._builder.finish()


class Writer(_Puts):
    """Collects changes, which take effect in call order as one commit. Made by `Store.writer`."""

    def __init__(self, version: Version) -> None:
        super().__init__(version.root / "segments", version.manifest.dim, version.quantizer)
        self._vector_dim, self._next_serial = version.manifest.vector_dim, version.manifest.next_serial
        self._deleted: dict[bytes, int] = {}  # Each deletion holds the serial that the next put would get.
        self._untagged: list[tuple[str, int, list[bytes] | None]] = []
        self._metadata: bytes | None = None

    def delete(self, id: str) -> None:
        """Delete a sentence, if there is one with this id."""
        self._check_open()
        self._deleted[digests([arguments.string(id, "id")])[0]] = self._next_serial

    def delete_tag(self, tag: str, ids: Iterable[str] | None = None) -> None:
        """Delete the sentences that have this tag, or those of them with these ids. One with other tags keeps those."""
        self._check_open()
        keys = None if ids is None else digests(arguments.strings(ids, "ids"))
        self._untagged.append((arguments.string(tag, "tag"), self._next_serial, keys))

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace the store's metadata."""
        self._check_open()
        self._metadata = arguments.metadata_bytes(metadata)

    def adopt(self, folder: str | os.PathLike[str]) -> None:
        """Take in the sentences of a finished `SegmentWriter`, as if they were put now. `folder` stays.

        Float16 keys are quantised if this store is, since it may have become so while they were being written.
        """
        listing, segments = _read_folder(folder := Path(folder))
        coded = listing["fingerprint"] or self._fingerprint
        self._accept(folder, listing["dim"], coded, listing["vector_dim"])
        for segment, entry in segments:
            with self._writing():
                self._encode()
                if coded == listing["fingerprint"] and not is_small(entry):
                    self._builder.link(segment, entry, self._next_serial)
                    self._next_serial += entry.sentences
                    continue
                rows = list(segment.rows(range(entry.sentences)))
                self._take(quantised(rows, self._quantizer) if self._quantizer and not listing["fingerprint"] else rows)

    def _absorb(self, other: Version, rows: Iterable[Row]) -> None:
        manifest = other.manifest
        self._accept(other.root, manifest.dim, manifest.fingerprint, manifest.vector_dim)
        with self._writing():
            self._encode()
            self._take(rows)

    def _accept(self, source: Path, dim: int, fingerprint: str | None, vector_dim: int | None) -> None:
        self._check_open()
        if dim != self._dim:
            raise InvalidArgument(f"{source} has keys of {dim} dimensions, but this store has {self._dim}.")
        if fingerprint != self._fingerprint:
            raise InvalidArgument(f"{source} has another quantizer than this store; build both with the same one.")
        self._use_vector_dim(vector_dim)

    def _take(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._builder.add(self._next_serial, row)
            self._next_serial += 1

    def _apply(self, change: Transaction) -> None:
        change.append(self._finish())
        change.delete(list(self._deleted), np.array(list(self._deleted.values()), np.int64))
        for tag, before, keys in self._untagged:
            change.untag(tag, before, keys)
        if self._vector_dim != change.version.manifest.vector_dim:
            change.update(vector_dim=self._vector_dim)
        if self._metadata is not None:
            change.update(metadata=write_blob(change.version.root, self._metadata))


class SegmentWriter(_Puts):
    """Writes sentences without a store, for `Writer.adopt`. Use it as a context manager.

    `folder` appears, complete and synced, when the block ends without an error. If several processes write
    the same folder, they take turns and the first to finish wins. Keys are quantised on `device`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        dim: int,
        quantizer: Quantizer | None = None,
        device: "torch.device | None" = None,
    ) -> None:
        self._target = Path(folder).absolute()
        if self._target.exists():
            raise InvalidArgument(f"{self._target} already exists; adopt it, or remove it first.")
        staging = self._target.with_name(f".{self._target.name}.partial")
        super().__init__(staging, arguments.key_space(dim, quantizer), quantizer)
        self._open, self._device = False, device

    @staticmethod
    def read(folder: str | os.PathLike[str], quantizer: Quantizer | None = None) -> Iterator[Sentence]:
        """The sentences in a finished folder. If they are quantised, it must have been by `quantizer`."""
        listing, segments = _read_folder(Path(folder))
        if listing["fingerprint"] not in (None, quantizer and quantizer.fingerprint):
            raise InvalidArgument(f"{folder} was written with another quantizer; pass that one.")
        rows = (row for segment, entry in segments for row in segment.rows(range(entry.sentences)))
        return (Sentence(row, quantizer if listing["fingerprint"] else None) for row in rows)

    def __enter__(self) -> Self:
        import filelock

        with files.writing(self._target):
            self._target.parent.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self._folder.with_suffix(".lock"), thread_local=False)
            self._lock.acquire()
            files.remove(self._folder)
            self._folder.mkdir()
        self._open = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with files.writing(self._target):
            try:
                if kind is None and not self._target.exists():
                    self._publish()
            finally:
                self._open = False
                files.remove(self._folder)
                if self._target.exists():  # From now on nobody writes, so the lock has no more use.
                    Path(self._lock.lock_file).unlink(missing_ok=True)
                self._lock.release()

    def _publish(self) -> None:
        segments = [vars(entry) for entry in self._finish()]
        space = {"dim": self._dim, "fingerprint": self._fingerprint, "vector_dim": self._vector_dim}
        body = json.dumps({"format": FORMAT, **space, "segments": segments})
        (self._folder / _LISTING).write_text(f"{body}\n{files.checksum(body.encode())}\n")
        files.sync(self._folder / _LISTING)
        files.sync(self._folder)
        files.publish(self._folder, self._target)


def _read_folder(folder: Path) -> tuple[dict[str, Any], Iterator[tuple[Segment, SegmentEntry]]]:
    if not (folder / _LISTING).is_file():
        raise NotFound(f"{folder} is not the output of a finished SegmentWriter.")
    body, _, checksum = (folder / _LISTING).read_bytes().partition(b"\n")
    if files.checksum(body).encode() != checksum.strip():
        raise Corruption(f"{folder / _LISTING} fails its checksum; remove {folder} and write it again.")
    listing = json.loads(body)
    check_format(listing["format"], folder)
    entries = (SegmentEntry(**fields) for fields in listing["segments"])
    return listing, ((Segment(folder / entry.name, entry.checksum), entry) for entry in entries)
