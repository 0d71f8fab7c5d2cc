"""Putting sentences: into a store's next commit, or into a folder that a store adopts later."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import arguments
from .arrays import floats
from .errors import Corruption, InvalidArgument, NotFound, WriteFailed
from .quantizer import Quantizer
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
        self._check_open()
        if not arguments.string(id, "id"):
            raise InvalidArgument("id must not be empty.")
        keys, values = arguments.tokens(keys, values, self._dim)
        keys = keys.copy() if self._quantizer else arguments.halves(keys, "keys")
        tags, text = tuple(sorted(set(arguments.strings(tags, "tags")))), arguments.text_fields(text)
        if vector is not None:
            vector = arguments.halves(floats(vector, "vector"), "A vector's entries")
            if vector.ndim != 1 or not len(vector):
                raise InvalidArgument(f"vector must have shape (V,), not {vector.shape}.")
            self._use_vector_dim(len(vector))
        self._waiting.append(Row(id, keys, values, vector, tags, text))
        self._next_serial += 1
        self._waiting_bytes += row_size(self._waiting[-1]) + 512  # With Python's own overhead.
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

    def _use_vector_dim(self, size: int | None) -> None:
        if size and self._vector_dim and size != self._vector_dim:
            raise InvalidArgument(f"Sentence vectors here have {self._vector_dim} dimensions, not {size}.")
        self._vector_dim = self._vector_dim or size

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
        self._deleted_tags: dict[str, int] = {}
        self._metadata: bytes | None = None

    def delete(self, id: str) -> None:
        """Delete a sentence, if there is one with this id."""
        self._check_open()
        self._deleted[digests([arguments.string(id, "id")])[0]] = self._next_serial

    def delete_tag(self, tag: str) -> None:
        """Delete every sentence that has this tag."""
        self._check_open()
        self._deleted_tags[arguments.string(tag, "tag")] = self._next_serial

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace the store's metadata."""
        self._check_open()
        self._metadata = arguments.metadata_bytes(metadata)

    def adopt(self, folder: str | os.PathLike[str]) -> None:
        """Take in the sentences of a finished `SegmentWriter`, as if they were put now. `folder` stays."""
        folder = Path(folder)
        listing = _read_listing(folder)
        self._accept(folder, listing["dim"], listing["fingerprint"], listing["vector_dim"])
        for fields in listing["segments"]:
            entry = SegmentEntry(**fields)
            self._take(Segment(folder / entry.name, entry.checksum), entry, np.arange(entry.sentences))

    def _absorb(self, other: Version) -> None:
        manifest = other.manifest
        self._accept(other.root, manifest.dim, manifest.fingerprint, manifest.vector_dim)
        for number, entry in enumerate(manifest.segments):
            self._take(other.segments[number], entry, other.live_rows(number), link=False)

    def _accept(self, source: Path, dim: int, fingerprint: str | None, vector_dim: int | None) -> None:
        self._check_open()
        if dim != self._dim:
            raise InvalidArgument(f"{source} has keys of {dim} dimensions, but this store has {self._dim}.")
        if fingerprint != self._fingerprint:
            raise InvalidArgument(f"{source} has another quantizer than this store; build both with the same one.")
        self._use_vector_dim(vector_dim)

    def _take(self, segment: Segment, entry: SegmentEntry, rows: np.ndarray, link: bool = True) -> None:
        with self._writing():
            self._encode()
            if link and not is_small(entry):
                self._builder.link(segment, entry, self._next_serial)
            else:
                for serial, row in enumerate(segment.rows(rows.tolist()), self._next_serial):
                    self._builder.add(serial, row)
            self._next_serial += len(rows)

    def _apply(self, change: Transaction) -> None:
        change.append(self._finish())
        change.delete(list(self._deleted), np.array(list(self._deleted.values()), np.int64))
        for tag, before in self._deleted_tags.items():
            change.delete_tag(tag, before)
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


def _read_listing(folder: Path) -> dict[str, Any]:
    if not (folder / _LISTING).is_file():
        raise NotFound(f"{folder} is not the output of a finished SegmentWriter.")
    body, _, checksum = (folder / _LISTING).read_bytes().partition(b"\n")
    if files.checksum(body).encode() != checksum.strip():
        raise Corruption(f"{folder / _LISTING} fails its checksum; remove {folder} and write it again.")
    listing = json.loads(body)
    check_format(listing["format"], folder)
    return listing
