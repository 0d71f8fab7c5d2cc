"""The contents of one commit, addressed by serial. Immutable, and independent of LMDB once loaded."""

import copy
import json
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kvstore.quantizer import Quantizer

from .catalog import Ledger, Records
from .files import MappedFile
from .manifest import Manifest, PartEntry, SegmentEntry
from .segment import Segment, Tags

T = TypeVar("T")
_CACHE_SIZE = 64  # Each set of tags in use takes a few entries, of some bytes a sentence.
_locking: "weakref.WeakSet[Part | Version]" = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one at the time of a fork does not exist in the child."""
    for item in list(_locking):
        item._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


def with_dead(entry: SegmentEntry, segment: Segment, dead: np.ndarray) -> SegmentEntry:
    rows = np.flatnonzero(dead)
    return replace(entry, dead_sentences=len(rows), dead_tokens=int(segment.lengths(rows).sum()) if len(rows) else 0)


class Part:
    """The mapped files of a piece of an index."""

    def __init__(self, folder: Path, entry: PartEntry) -> None:
        self.entry = entry
        self.files = {name: MappedFile(folder / name, checksum) for name, checksum in entry.files.items()}
        self._loaded: dict[Any, Any] = {}
        self._lock = threading.RLock()
        _locking.add(self)

    @property
    def missing(self) -> bool:
        return any(file.missing for file in self.files.values())

    def loaded(self, load: Callable[["Part"], T]) -> T:
        with self._lock:
            if load not in self._loaded:
                self._loaded[load] = load(self)
            return self._loaded[load]


class Version:
    """Shares open files, and whatever was loaded from them, with the `previous` version."""

    def __init__(self, root: Path, manifest: Manifest, records: Records | Ledger, previous: "Version | None") -> None:
        self.root, self.manifest = root, manifest
        self.tags: Tags | None = None  # What it has been narrowed to.
        self._whole: tuple[Manifest, list[np.ndarray | None]] | None = None
        self._objects: dict[str, Any] = {}
        self._start_cache()

        def share(name: str, kind: Callable[..., T], folder: str, *details: Any) -> T:
            known = previous._objects.get(name) if previous else None
            self._objects[name] = kind(root / folder / name, *details) if known is None else known
            return self._objects[name]

        self.segments = [share(e.name, Segment, "segments", e.checksum, e.base) for e in manifest.segments]
        self.dead = [records.dead(entry) if entry.dead_sentences else None for entry in manifest.segments]
        self.parts = {
            name: [share(part.name, Part, "indexes", part) for part in index.parts]
            for name, index in manifest.indexes.items()
        }
        blobs = {"metadata": manifest.metadata, "quantizer": manifest.quantizer}
        self.blobs = {role: share(b.name, MappedFile, "blobs", b.checksum) for role, b in blobs.items() if b}
        if previous and previous.manifest.quantizer == manifest.quantizer and "quantizer" in vars(previous):
            self.quantizer = previous.quantizer
        self._bases = np.array([entry.base for entry in manifest.segments], np.int64)

    def _start_cache(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        _locking.add(self)

    def narrowed(self, tags: Tags | None, hidden: np.ndarray | None = None) -> "Version":
        """This commit as if the `hidden` serials, and the sentences that have none of `tags`, were deleted."""
        part, entries = copy.copy(self), []
        hidden = np.empty(0, np.int64) if hidden is None else hidden
        numbers = self.segment_numbers(hidden)
        part.dead, part._whole = [], self._whole or (self.manifest, self.dead)
        for number, (segment, entry) in enumerate(zip(self.segments, self.manifest.segments, strict=True)):
            if number not in numbers and (tags is None or (None in tags and not segment.has("tags"))):
                entries.append(entry)
                part.dead.append(self.dead[number])
                continue
            dead, rows = np.ones(entry.sentences, bool), self.live_rows(number)
            dead[rows if tags is None else segment.with_tags(rows, tags)] = False
            dead[segment.rows_of(hidden[numbers == number])] = True
            entries.append(with_dead(entry, segment, dead))
            part.dead.append(dead if entries[-1].dead_sentences else None)
        part.manifest, part.tags = replace(self.manifest, segments=tuple(entries)), tags or self.tags
        part._start_cache()
        return part

    def widened(self) -> "Version":
        """The commit that this was narrowed from."""
        whole = copy.copy(self)
        (whole.manifest, whole.dead), whole.tags, whole._whole = self._whole or (self.manifest, self.dead), None, None
        whole._start_cache()
        return whole

    def tagged(self, tags: Tags | None) -> "Version":
        return self if tags is None else self.cached(("tagged", tags), lambda: self.narrowed(tags))

    @property
    def missing(self) -> bool:
        return any(item.missing for item in self._objects.values())

    @cached_property
    def quantizer(self) -> Quantizer | None:
        blob = self.blobs.get("quantizer")
        return Quantizer.from_bytes(blob.checked().tobytes()) if blob else None

    @property
    def metadata(self) -> dict[str, Any]:
        return json.loads(self.blobs["metadata"].checked().tobytes())

    @property
    def sentences(self) -> int:
        return sum(entry.live_sentences for entry in self.manifest.segments)

    @property
    def tokens(self) -> int:
        return sum(entry.tokens - entry.dead_tokens for entry in self.manifest.segments)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keep the most recently used of the things that searches derive from this commit."""
        with self._lock:
            value = self._cache.pop(key) if key in self._cache else make()
            self._cache[key] = value
            if len(self._cache) > _CACHE_SIZE:
                del self._cache[next(iter(self._cache))]
            return value

    def segment_numbers(self, serials: np.ndarray) -> np.ndarray:
        return self._bases.searchsorted(serials, side="right") - 1

    def locate(self, serials: np.ndarray) -> Iterator[tuple[Segment, int]]:
        segments = self.segments
        for number, serial in zip(self.segment_numbers(serials).tolist(), serials.tolist(), strict=True):
            segment = segments[number]
            yield segment, segment.row_from(serial)

    def live_rows(self, number: int) -> np.ndarray:
        dead = self.dead[number]
        return np.arange(self.manifest.segments[number].sentences) if dead is None else np.flatnonzero(~dead)

    def select(
        self, tags: Tags | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[Segment, np.ndarray]]:
        """The live rows with any of `tags` and `start <= serial < stop`, segment by segment."""
        stop = self.manifest.next_serial if stop is None else stop
        first, last = self.segment_numbers(np.array([start, stop - 1])).tolist()
        for number in range(max(first, 0), last + 1):
            segment, rows = self.segments[number], self.live_rows(number)
            if number in (first, last):
                rows = rows[(rows >= segment.row_from(start)) & (rows < segment.row_from(stop))]
            if tags is not None:
                rows = segment.with_tags(rows, tags)
            if len(rows):
                yield segment, rows

    def serials(self, start: int = 0, stop: int | None = None, vectors: bool = False) -> np.ndarray:
        """The live serials in a range; with `vectors`, only of sentences that have one."""
        found = (s.serials(s.with_vectors(rows) if vectors else rows) for s, rows in self.select(None, start, stop))
        return np.concatenate([np.empty(0, np.int64), *found])

    def allowed(self) -> np.ndarray:
        """For every serial, whether it is live."""

        def make() -> np.ndarray:
            mask = np.zeros(self.manifest.next_serial, bool)
            mask[self.serials()] = True
            return mask

        return self.cached("allowed", make)

    def count_tokens(self, serials: np.ndarray) -> int:
        return sum(
            int(segment.lengths(segment.rows_of(serials[own])).sum()) for segment, own in self._by_segment(serials)
        )

    def ids(self, serials: np.ndarray) -> list[str]:
        return [segment.id(row) for segment, row in self.locate(serials)]

    def vectors(self, serials: np.ndarray) -> np.ndarray:
        found = np.empty((len(serials), self.manifest.vector_dim or 0), np.float16)
        for segment, own in self._by_segment(serials):
            found[own] = segment.vectors(segment.rows_of(serials[own]))
        return found

    def _by_segment(self, serials: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        """Each segment, and which of the serials it has."""
        numbers = self.segment_numbers(serials)
        return ((self.segments[number], numbers == number) for number in np.unique(numbers).tolist())

    def gather(self, serials: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Checked copies of these sentences' codes (N, M) and values (N,), and their lengths (S,)."""
        from kvstore.search.gather import Gatherer  # Loads Numba.

        quantizer = self.quantizer
        dtype, width = (np.uint8, quantizer.code_size) if quantizer else (np.float16, self.manifest.dim)
        gatherer = self.cached("gather", lambda: Gatherer(self.segments, width * np.dtype(dtype).itemsize))
        codes, values, lengths = gatherer(self.segment_numbers(serials), serials)
        return codes.view(dtype).reshape(-1, width), values, lengths

    def batches(self, serials: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
        """Split increasing serials into runs of about `tokens` tokens, each within one segment."""
        numbers = self.segment_numbers(serials)
        for run in np.split(serials, np.flatnonzero(np.diff(numbers)) + 1) if len(serials) else ():
            segment = self.segments[self.segment_numbers(run[:1])[0]]
            segment.prefetch("codes", "values")
            ends = segment.lengths(segment.rows_of(run)).cumsum()
            yield from np.split(run, np.flatnonzero(np.diff(ends // tokens)) + 1)
