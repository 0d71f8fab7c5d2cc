"""The one way in which a store changes: new files first, then a single LMDB commit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kvstore import index
from kvstore.errors import Busy, Error, InvalidArgument, WriteFailed
from kvstore.quantizer import Quantizer

from . import files
from .builder import Builder, fill, is_small, quantised
from .catalog import Records, digests, note_generation
from .head import Head
from .manifest import FOLDERS, Blob, IndexEntry, SegmentEntry
from .version import Version

_BULK = 1024  # Puts in a commit from which it copies much of the id map.
_FAN_IN = 8  # How many small segments of similar size gather before they merge.


def write_blob(root: Path, data: bytes) -> Blob:
    path = root / "blobs" / files.new_name()
    path.write_bytes(data)
    files.sync(path)
    files.sync(path.parent)
    return Blob(path.name, files.checksum(data))


def quantizer_fields(root: Path, quantizer: Quantizer | None) -> dict[str, Any]:
    if quantizer is None:
        return {}
    return {"quantizer": write_blob(root, quantizer.to_bytes()), "fingerprint": quantizer.fingerprint}


def _remove_unused(head: Head) -> None:
    root, used = head.root, head.version().manifest.names()
    if not head.catalog.is_at(root):
        raise WriteFailed(f"{root} was replaced by another store while it was open; open it again.")
    for folder in FOLDERS:
        (root / folder).mkdir(exist_ok=True)  # Copying tools may leave out empty folders.
        files.in_parallel(files.remove, [path for path in (root / folder).iterdir() if path.name not in used])


@contextmanager
def exclusive(head: Head, timeout: float | None) -> Iterator[Version]:
    """Hold the writer's lock. Files that no commit needs are removed before and after."""
    import filelock

    if timeout is not None and math.isnan(timeout):
        raise InvalidArgument("The time to wait for another writer must be a number of seconds, not NaN.")
    if not head.catalog.writable:
        raise WriteFailed(f"{head.root} is read-only; copy it to a writable place to change it.")
    lock = filelock.FileLock(head.root / "writer.lock", thread_local=False)
    with ExitStack() as stack:
        with files.writing(head.root):
            try:
                stack.enter_context(lock.acquire(timeout=-1 if timeout is None else timeout))
            except filelock.Timeout:
                raise Busy(f"Another writer holds {head.root}; try again when it has finished.") from None
            # A writer killed inside LMDB's commit may leave it durable but hidden from readers, so that its files
            # look unused. Beginning a write transaction reveals it.
            head.catalog.begin(write=True).close()
            _remove_unused(head)
        try:
            yield head.version()
        finally:
            with suppress(OSError, Error):  # The next writer tries again.
                _remove_unused(head)


@contextmanager
def transaction(head: Head) -> Iterator["Transaction"]:
    """Commit on leaving the block, with small segments merged and indexes caught up. Needs `exclusive`."""
    version = head.version()
    with files.writing(head.root), closing(head.catalog.begin(write=True)) as records:
        change = Transaction(version, records)
        yield change
        if change.version.manifest == version.manifest:
            return
        change.rewrite(_due_merges(change.version.manifest.segments))
        change.update(indexes=index.caught_up(change.version), generation=version.manifest.generation + 1)
        records.set_manifest(change.version.manifest)
        records.commit()
    note_generation(head.root, change.version.manifest.generation)
    head.offer(change.version)
    if change.version.manifest.next_serial - version.manifest.next_serial >= _BULK:
        # LMDB reuses pages only from two commits back, so bulk loads would keep a third copy of the id map.
        with suppress(Error), files.writing(head.root), closing(head.catalog.begin(write=True)) as records:
            records.set_manifest(change.version.manifest)
            records.commit()


class Transaction:
    """`version` is the store as it will be once this commits."""

    def __init__(self, version: Version, records: Records) -> None:
        self.version, self._records = version, records

    def update(self, **fields: Any) -> None:
        old = self.version
        self.version = Version(old.root, replace(old.manifest, **fields), self._records, old)

    def append(self, entries: Sequence[SegmentEntry]) -> None:
        """Add new segments, whose sentences replace earlier ones with equal ids."""
        if not entries:
            return
        segments = (*self.version.manifest.segments, *entries)
        self.update(segments=segments, next_serial=entries[-1].base + entries[-1].sentences)
        replaced = []
        for entry in entries:
            serials = entry.base + np.arange(entry.sentences)
            replaced.append(self._records.assign(digests(self.version.ids(serials)), serials))
        self._kill(np.concatenate(replaced))

    def delete(self, keys: Sequence[bytes], before: np.ndarray) -> None:
        """Delete each id digest, unless it was put at or after the serial in `before`."""
        serials = self._records.lookup(keys)
        doomed = np.flatnonzero((serials >= 0) & (serials < before))
        self._records.unassign([keys[at] for at in doomed.tolist()])
        self._kill(serials[doomed])

    def delete_tag(self, tag: str, before: int) -> None:
        doomed = [segment.serials(rows) for segment, rows in self.version.select(frozenset([tag]), stop=before)]
        for serials in doomed:
            self._records.unassign(digests(self.version.ids(serials)))
        self._kill(np.concatenate([np.empty(0, np.int64), *doomed]))

    def _kill(self, serials: np.ndarray) -> None:
        if not len(serials):
            return
        entries, numbers = list(self.version.manifest.segments), self.version.segment_numbers(serials)
        for number in np.unique(numbers).tolist():
            segment, entry = self.version.segments[number], entries[number]
            dead = np.ones(entry.sentences, bool)
            dead[self.version.live_rows(number)] = False
            dead[segment.rows_of(serials[numbers == number])] = True
            rows = np.flatnonzero(dead)
            entries[number] = replace(entry, dead_sentences=len(rows), dead_tokens=int(segment.lengths(rows).sum()))
            if entries[number].live_sentences:
                self._records.set_dead(entry, dead)
            else:
                self._records.drop_dead(entry)
        self.update(segments=tuple(entry for entry in entries if entry.live_sentences))

    def rewrite(self, runs: Iterable[range], quantizer: Quantizer | None = None) -> None:
        """Replace each run of segments by its live rows, encoded by `quantizer` if one is given."""
        version, manifest = self.version, self.version.manifest
        entries = list(manifest.segments)
        fingerprint = quantizer.fingerprint if quantizer else manifest.fingerprint
        for run in reversed(list(runs)):
            builder = Builder(version.root / "segments", manifest.dim, fingerprint)
            for number in run:
                _copy_live(version, number, builder, quantizer)
                self._records.drop_dead(entries[number])
            entries[run.start : run.stop] = builder.finish()
        if quantizer or tuple(entries) != manifest.segments:
            self.update(segments=tuple(entries), **quantizer_fields(version.root, quantizer))

    def compact(self, quantizer: Quantizer | None) -> None:
        entries = self.version.manifest.segments
        due = [bool(quantizer or entry.dead_sentences or is_small(entry)) for entry in entries]
        runs = [run for run in _runs(due) if quantizer or len(run) > 1 or entries[run.start].dead_sentences]
        self.rewrite(runs, quantizer)
        indexes = self.version.manifest.indexes
        if quantizer and "tokens" in indexes:
            self.update(indexes={**indexes, "tokens": IndexEntry()})
        self.update(indexes=index.purged(self.version))


def _copy_live(version: Version, number: int, builder: Builder, quantizer: Quantizer | None) -> None:
    segment, live = version.segments[number], version.live_rows(number)
    rows = list(segment.rows(live.tolist()))
    if quantizer:
        rows = quantised(rows, quantizer)
    for serial, row in zip(segment.serials(live).tolist(), rows, strict=True):
        builder.add(serial, row)


def _runs(flags: Sequence[bool]) -> list[range]:
    edges = np.flatnonzero(np.diff([False, *flags, False])).tolist()
    return [range(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _due_merges(entries: Sequence[SegmentEntry]) -> Iterator[range]:
    """Runs of small segments whose oldest is a small share, so that a row is rewritten O(log n) times."""
    for run in _runs([is_small(entry) for entry in entries]):
        fills = [fill(entries[number]) for number in run]
        for skip in range(len(run) - _FAN_IN + 1):
            if 4 * fills[skip] <= sum(fills[skip:]):
                yield run[skip:]
                break
