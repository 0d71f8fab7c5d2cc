"""The one way in which a store changes: new files first, then a single LMDB commit."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from kvstore import index
from kvstore.errors import Error, WriteFailed
from kvstore.quantizer import Quantizer

from . import files, recovery
from .builder import Builder, fill, is_small, quantised
from .catalog import Records, digests
from .environment import identity
from .head import Head
from .locking import locked, releasing
from .manifest import FOLDERS, Blob, IndexEntry, SegmentEntry
from .segment import Row
from .version import Version, with_dead

Edit = Callable[[list[int], list[Row]], list[Row]]  # Given the serials and the live rows of a segment.
_BULK = 1024  # Puts in a commit from which it copies much of the id map.
_FAN_IN = 8  # How many small segments of similar size gather before they merge.


def write_blob(root: Path, data: bytes) -> Blob:
    path = root / "blobs" / files.new_name()
    files.write_synced(path, data)
    return Blob(path.name, files.checksum(data))


def quantizer_fields(root: Path, quantizer: Quantizer | None) -> dict[str, Any]:
    if quantizer is None:
        return {}
    return {"quantizer": write_blob(root, quantizer.to_bytes()), "fingerprint": quantizer.fingerprint}


@releasing
def exclusive(head: Head, timeout: float | None) -> Iterator["Turn"]:
    """Hold the writer's lock. What an unfinished commit has left is removed before and after."""
    if not head.catalog.writable:
        raise WriteFailed(f"{head.root} is read-only; copy it to a writable place to change it.")
    with _lock(head.root, timeout) as lock:
        with files.writing(head.root):
            turn = Turn(head, os.fstat(lock.fileno()))
        try:
            yield turn
        finally:
            with suppress(OSError, Error):  # The next writer tries again.
                turn.tidy()


def _lock(root: Path, timeout: float | None) -> IO[bytes]:
    try:
        return locked(root / "writer.lock", timeout)
    except OSError as error:
        raise files.unwritable(root, error) from error


class Turn:
    """One writer's time with a store. `version` is the commit that it builds on."""

    def __init__(self, head: Head, lock: os.stat_result) -> None:
        self._head, self._catalog, self._root, self._lock = head, head.catalog, head.root, lock
        # A writer killed inside LMDB's commit may leave it durable but hidden from readers, so that its files
        # look unused. Beginning a write transaction reveals it.
        self._catalog.write(lambda _: None)
        self.version = self.tidy()

    def _require_in_place(self) -> None:
        lock = self._root / "writer.lock"
        same = identity(self._root) == self._catalog.identity and lock.exists()
        if not (same and os.path.samestat(lock.stat(), self._lock)):
            raise WriteFailed(f"{self._root} was moved or replaced during this write, which is void; try again.")

    def tidy(self) -> Version:
        version, records = self._head.pin()
        with closing(records):
            ledger = records.ledger(version.manifest)
        self._require_in_place()
        recovery.settle(self._root, ledger)
        used = version.manifest.names()
        for folder in (self._root / name for name in FOLDERS):
            folder.mkdir(exist_ok=True)  # Copying tools may leave out empty folders.
            files.in_parallel(files.remove, [path for path in folder.iterdir() if path.name not in used])
        return version

    def commit(self, apply: Callable[["Transaction"], None], puts: int = 0) -> None:
        """Commit what `apply` does, with small segments merged and indexes caught up."""
        with files.writing(self._root):
            version = self._catalog.write(partial(self._write, apply), puts)
        if version is None:
            return
        recovery.note_generation(self._root, version.manifest.generation)
        self._head.offer(self._catalog, version)
        if puts >= _BULK:
            # LMDB reuses pages only from two commits back, so bulk loads would keep a third copy of the id map.
            with suppress(Error), files.writing(self._root):
                self._catalog.write(partial(self._finish, version))

    def _write(self, apply: Callable[["Transaction"], None], records: Records) -> Version | None:
        self._require_in_place()
        change, before = Transaction(self.version, records), self.version.manifest
        apply(change)
        if change.version.manifest == before:
            return None
        change.rewrite(_due_merges(change.version.manifest.segments))
        change.update(indexes=index.caught_up(change.version), generation=before.generation + 1)
        self._require_in_place()
        recovery.save(self._root, records.ledger(change.version.manifest))
        self._finish(change.version, records)
        return change.version

    @staticmethod
    def _finish(version: Version, records: Records) -> None:
        records.set_manifest(version.manifest)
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

    def untag(self, tag: str, before: int, keys: Sequence[bytes] | None = None) -> None:
        """Take a tag from the sentences put before a serial, or only from these, and delete those left without any."""
        chosen = None if keys is None else self._records.lookup(keys)
        doomed, shared = [np.empty(0, np.int64)], set[int]()
        for segment, rows in self.version.select(frozenset([tag]), stop=before):
            rows = rows if chosen is None else rows[np.isin(segment.serials(rows), chosen)]
            alone = np.array([len(segment.tags(row)) == 1 for row in rows.tolist()], bool)
            doomed.append(segment.serials(rows[alone]))
            shared.update(segment.serials(rows[~alone]).tolist())
            self._records.unassign(digests(self.version.ids(doomed[-1])))
        self._kill(np.concatenate(doomed))

        def edit(serials: list[int], rows: list[Row]) -> list[Row]:
            return [
                row._replace(tags=tuple(t for t in row.tags if t != tag)) if serial in shared else row
                for serial, row in zip(serials, rows, strict=True)
            ]

        # Rewritten in place, because a new serial would change which sentence is the newest under their other tags.
        numbers = np.unique(self.version.segment_numbers(np.fromiter(shared, np.int64))).tolist()
        self.rewrite([range(number, number + 1) for number in numbers], edit=edit)

    def _kill(self, serials: np.ndarray) -> None:
        if not len(serials):
            return
        entries, numbers = list(self.version.manifest.segments), self.version.segment_numbers(serials)
        for number in np.unique(numbers).tolist():
            segment, entry = self.version.segments[number], entries[number]
            dead = np.ones(entry.sentences, bool)
            dead[self.version.live_rows(number)] = False
            dead[segment.rows_of(serials[numbers == number])] = True
            entries[number] = with_dead(entry, segment, dead)
            if entries[number].live_sentences:
                self._records.set_dead(entry, dead)
            else:
                self._records.drop_dead(entry)
        self.update(segments=tuple(entry for entry in entries if entry.live_sentences))

    def rewrite(self, runs: Iterable[range], quantizer: Quantizer | None = None, edit: Edit | None = None) -> None:
        """Replace each run of segments by its live rows, edited, and encoded by `quantizer` if one is given."""
        version, manifest = self.version, self.version.manifest
        entries = list(manifest.segments)
        fingerprint = quantizer.fingerprint if quantizer else manifest.fingerprint
        for run in reversed(list(runs)):
            builder = Builder(version.root / "segments", manifest.dim, fingerprint)
            for number in run:
                _copy_live(version, number, builder, quantizer, edit)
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


def _copy_live(version: Version, number: int, builder: Builder, quantizer: Quantizer | None, edit: Edit | None) -> None:
    segment, live = version.segments[number], version.live_rows(number)
    serials, rows = segment.serials(live).tolist(), list(segment.rows(live.tolist()))
    if edit:
        rows = edit(serials, rows)
    if quantizer:
        rows = quantised(rows, quantizer)
    for serial, row in zip(serials, rows, strict=True):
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
