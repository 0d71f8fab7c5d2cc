"""Writing a sound store from whatever can still be read of a damaged one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kvstore import index
from kvstore.errors import Corruption, NotFound

from . import creation, files, salvage
from .backup import require_outside
from .builder import Builder
from .catalog import Ledger, Records, digests
from .locking import locked
from .manifest import IndexEntry, Manifest
from .segment import TEXT_BLOCK, Row, Segment
from .transaction import quantizer_fields, write_blob
from .version import Version


@dataclass
class Repair:
    """What `repair` saved, and what it could not."""

    saved: int = 0  # Sentences in the new store.
    lost_ids: list[str] = field(default_factory=list)
    unnamed: int = 0  # How many more were lost, whose ids cannot be read.
    problems: list[str] = field(default_factory=list)  # Whatever else is lost or in doubt.

    @property
    def complete(self) -> bool:
        return not (self.lost_ids or self.unnamed or self.problems)


def repair(
    path: str | os.PathLike[str],
    new_path: str | os.PathLike[str],
    with_deleted: bool = False,
    timeout: float | None = 10.0,
) -> Repair:
    """Write the live sentences that can be read into a new store, which appears whole or not at all.

    The catalog is not needed. Rows whose deletions are unknown are left out, unless `with_deleted` accepts that
    deleted sentences may come back. No data of the damaged store is changed.
    """
    root, target, report = Path(path).absolute(), Path(new_path).absolute(), Repair()
    if not any((root / name).is_dir() for name in ("segments", "catalog", "blobs")):
        raise NotFound(f"There is no store at {root}; check the path.")
    require_outside(root, target)
    with ExitStack() as stack:
        with suppress(OSError):  # A store that cannot be written to has no writer to keep out.
            stack.enter_context(locked(root / "writer.lock", timeout))
        ledger, sure = _ledger(root, with_deleted, report)
        with files.writing(target), creation.claimed(target):
            _write(Version(root, ledger.manifest, ledger, None), target, sure, report)
    return report


def _ledger(root: Path, with_deleted: bool, report: Repair) -> tuple[Ledger, bool]:
    """A ledger that can be read, and whether its live ids are sure to be distinct."""
    found = salvage.latest(root)
    if found is None and not with_deleted:
        raise Corruption(
            f"{root} has lost both its catalog and the copy of it, so nothing tells which sentences were deleted. "
            "Restore a backup, or accept that they come back: `kvstore repair --with-deleted`."
        )
    if found is None:
        report.problems.append("Deleted and replaced sentences may have come back, and the indexes are forgotten.")
        return salvage.guessed(root), False
    ledger, finished = found
    if not finished:
        report.problems.append("The last commit is included, although its writer may not have finished it.")
    unknown = [e for e in ledger.manifest.segments if e.dead_sentences and e.name not in ledger.deletions]
    if unknown and with_deleted:
        report.problems.append(f"Up to {sum(e.dead_sentences for e in unknown):,} deleted sentences have come back.")
    elif unknown:
        report.unnamed += sum(entry.live_sentences for entry in unknown)
        report.problems.append("Segments whose deletions are unknown were left out; `--with-deleted` takes them.")
    entries = (
        replace(entry, dead_sentences=0, dead_tokens=0) if entry in unknown else entry
        for entry in ledger.manifest.segments
        if with_deleted or entry not in unknown
    )
    return ledger._replace(manifest=replace(ledger.manifest, segments=tuple(entries))), not unknown


def _readable(segment: Segment, rows: list[int], report: Repair) -> Iterator[Row]:
    try:
        found = list(segment.rows(rows))
    except Corruption:
        if len(rows) > 1:
            for row in rows:
                yield from _readable(segment, [row], report)
            return
        try:
            report.lost_ids.append(segment.id(rows[0]))
        except Corruption:
            report.unnamed += 1
    else:
        yield from found


def _rows(old: Version, report: Repair) -> Iterator[Row]:
    for number, segment in enumerate(old.segments):
        rows = old.live_rows(number).tolist()
        try:
            segment.array("sentences")
        except Corruption:  # Without the table, no row can be told from the next.
            report.unnamed += len(rows)
            continue
        for at in range(0, len(rows), 8 * TEXT_BLOCK):
            yield from _readable(segment, rows[at : at + 8 * TEXT_BLOCK], report)


def _blank(old: Version, target: Path, report: Repair) -> Manifest:
    try:
        quantizer = old.quantizer
    except Corruption:
        quantizer = None
    if old.manifest.fingerprint and quantizer is None:
        raise Corruption(
            f"{old.root} has lost its quantizer, without which its codes mean nothing. Restore a backup, "
            "or encode its text again (`knnmt rebuild`)."
        )
    try:
        metadata = old.blobs["metadata"].checked().tobytes()
    except Corruption:
        metadata = b"{}"
        report.problems.append("The metadata is lost; set it again with `Writer.set_metadata`.")
    indexes = {name: IndexEntry(entry.settings) for name, entry in old.manifest.indexes.items()}
    return Manifest(
        old.manifest.dim, write_blob(target, metadata), indexes=indexes, **quantizer_fields(target, quantizer)
    )


def _write(old: Version, target: Path, distinct: bool, report: Repair) -> None:
    manifest = _blank(old, target, report)
    builder, vector_dim = Builder(target / "segments", manifest.dim, manifest.fingerprint), old.manifest.vector_dim
    last = {} if distinct else {row.id: number for number, row in enumerate(_rows(old, Repair()))}
    for number, row in enumerate(_rows(old, report)):
        if last.get(row.id, number) == number:
            builder.add(report.saved, row)
            report.saved += 1
            vector_dim = vector_dim if row.vector is None else len(row.vector)
    manifest = replace(manifest, segments=tuple(builder.finish()), next_serial=report.saved, vector_dim=vector_dim)
    new = Version(target, manifest, Ledger(manifest, {}), None)

    def put_ids(records: Records) -> None:
        for entry in manifest.segments:
            serials = entry.base + np.arange(entry.sentences)
            records.assign(digests(new.ids(serials)), serials)

    creation.complete(target, Ledger(replace(manifest, indexes=index.caught_up(new)), {}), put_ids)
