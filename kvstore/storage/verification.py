"""Checking every byte of a store, and tracing damage to the sentences that it affects."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kvstore import errors
from kvstore.errors import Corruption

from . import recovery
from .catalog import Records, digests
from .files import MappedFile
from .head import Head
from .segment import VECTOR_CHECK, Segment
from .version import Version

_CATALOG = "catalog/data.mdb"
_RESTORE = "Restore the store from a backup, or save what can be read with `kvstore repair STORE NEW`."
_WRITE_AGAIN = "Any write mends it, such as `kvstore compact`."
_STARTED = b"started\n"
# What a damaged page can do to its reader. Other signals come from outside, such as from a limit on memory.
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


@dataclass(frozen=True)
class Damage:
    path: str  # Relative to the store.
    problem: str
    remedy: str
    sentence_ids: tuple[str, ...] = ()  # The live sentences that cannot be read in full.
    unnamed: int = 0  # How many more there are, whose ids are unreadable too.


def verify(path: str | os.PathLike[str]) -> list[Damage]:
    """Read the whole store and return its damage, which is an empty list if it is sound.

    The work happens in a child process, because LMDB may abort on a damaged page.
    """
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"from {__name__} import _child; _child()", os.fspath(path)],
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
    )
    if -child.returncode in _FAULTS and child.stdout.startswith(_STARTED):
        return [Damage(_CATALOG, f"ends the process that reads it (signal {-child.returncode})", _RESTORE)]
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {child.returncode}"
        raise errors.Error(f"Checking {path} did not finish ({reason}); check the limits on memory, and try again.")
    result = json.loads(child.stdout.removeprefix(_STARTED))
    if isinstance(result, dict):
        raise getattr(errors, result["error"])(result["message"])
    return [Damage(**{**found, "sentence_ids": tuple(found["sentence_ids"])}) for found in result]


def _child() -> None:
    result: Any
    os.write(1, _STARTED)
    try:
        result = find_damage(Path(sys.argv[1]))
    except errors.Error as error:
        result = {"error": type(error).__name__, "message": str(error)}
    except OSError as error:
        sys.exit(str(error))
    json.dump(result, sys.stdout, default=vars)


def find_damage(root: Path) -> list[Damage]:
    found: list[Damage] = []
    try:
        with closing(Head(root)) as head:
            version, records = head.pin()
            with closing(records):
                damaged = list(_check_files(version))
                needed = head.version().manifest.names()  # A later commit may be removing the rest.
                found += (damage for damage in damaged if Path(damage.path).parts[1] in needed)
                check_ids(version, records)
                name = recovery.NAMES[version.manifest.generation % 2]
                if name in recovery.damaged(root) and head.version().manifest == version.manifest:
                    found.append(Damage(name, "fails its checksum; only a repair needs it", _WRITE_AGAIN))
    except Corruption as error:
        found.append(Damage(_CATALOG, error.problem, _RESTORE))
    return found


def _problem(file: MappedFile) -> str | None:
    try:
        file.checked()
    except Corruption:
        return "is missing" if file.missing else "fails its checksum"
    return None


def _check_files(version: Version) -> Iterator[Damage]:
    def name(file: MappedFile) -> str:
        return file.path.relative_to(version.root).as_posix()

    for role, file in version.blobs.items():
        if problem := _problem(file):
            yield Damage(name(file), f"{problem}; it holds the {role}", _RESTORE)
    for kind, parts in version.parts.items():
        for file in (file for part in parts for file in part.files.values()):
            if problem := _problem(file):
                yield Damage(name(file), problem, f"Build the index again: `kvstore index STORE {kind}`.")
    for number, segment in enumerate(version.segments):
        for file in segment.files():
            if problem := _problem(file):
                yield _trace(segment, version.live_rows(number).tolist(), file, name(file), problem)


def _fails(read: Callable[[int], object], row: int) -> bool:
    try:
        read(row)
    except Corruption:
        return True
    return False


def _trace(segment: Segment, rows: list[int], file: MappedFile, path: str, problem: str) -> Damage:
    array = file.path.parent.name
    if file.path.name == "zarr.json" and file.path.parent != segment.folder:
        return Damage(path, f"{problem}; only other Zarr readers use it", "Merge the store into a new one.")
    reads: dict[str, Callable[[int], object]] = {
        "codes": segment.tokens,
        "values": segment.tokens,
        "ids": segment.id,
        "vectors": lambda row: segment.table[row, VECTOR_CHECK] and segment.vectors([row]),
        "text": lambda row: next(segment.texts([row])),
    }
    if array in reads:
        rows = [row for row in rows if _fails(reads[array], row)]
    ids = tuple(segment.id(row) for row in rows if not _fails(segment.id, row))
    mendable = array in reads and len(ids) == len(rows)
    remedy = "Delete these sentences or put them again, then compact." if mendable else _RESTORE
    return Damage(path, problem, remedy, ids, len(rows) - len(ids))


def check_ids(version: Version, records: Records) -> None:
    """The id map must hold exactly the live sentences."""
    records.check_all(version.sentences)
    for number, segment in enumerate(version.segments):
        ids = None
        with suppress(Corruption):  # Already reported with the segment.
            serials = segment.serials(version.live_rows(number))
            ids = version.ids(serials)
        if ids and not np.array_equal(records.lookup(digests(ids)), serials):
            raise records.damaged(f"has lost ids of segment {segment.folder.name}")
