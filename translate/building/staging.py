"""The folder beside a store in which an unfinished job keeps its input and its finished shards."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock
import xxhash

import kvstore
from translate.errors import InputError
from translate.progress import Progress

from .sampling import Reservoir

log = logging.getLogger("translate")
_MARKER = "UNFINISHED"  # Marks the folder as ours to remove.
_SHARD_CHARS = 4 << 20  # A shard's keys are held in memory as floats.
_SAMPLE_PAIRS = 8192  # Enough to train a quantizer on a glossary of single words.


class Record(NamedTuple):
    id: str
    source: str
    target: str
    tags: tuple[str, ...]


class Shard(NamedTuple):
    input: Path  # JSON Lines of records.
    output: Path  # Exists once the shard is complete and synced.
    pairs: int

    def records(self) -> list[Record]:
        with self.input.open(encoding="ascii") as lines:
            return [Record(*json.loads(line)) for line in lines]


@dataclass
class Job:
    work: Path  # What survives an interruption.
    shards: list[Shard]
    sample: list[Record]  # Drawn from the whole input.


@contextmanager
def staged(store: Path, records: Iterable[Record], identity: object, progress: Progress) -> Iterator[Job]:
    """Read the whole input, and yield the job that it and `identity` define, with any earlier work on it.

    The folder goes when the block succeeds, or fails with no shard finished.
    """
    root = store.with_name(store.name + ".partial")
    if root.exists() and not (root / _MARKER).exists() and (root.is_file() or any(root.iterdir())):
        raise InputError(f"{root} is in the way of this job's working folder; move it.")
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARKER).write_text("Run the same knnmt command again to resume, or remove this folder.\n")
    try:
        lock = filelock.FileLock(root / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise kvstore.Busy(f"Another build or add is working on {store}; wait until it ends.") from None
    done = False
    with lock:
        try:
            yield _spool(root, records, identity, progress)
            done = True
        finally:
            shutil.rmtree(root / "input", ignore_errors=True)
            if done or not any(root.glob("work-*/shard-??????")):
                shutil.rmtree(root)


def _spool(root: Path, records: Iterable[Record], identity: object, progress: Progress) -> Job:
    shutil.rmtree(root / "input", ignore_errors=True)
    (root / "input").mkdir()
    digest = xxhash.xxh3_128(json.dumps(identity, sort_keys=True).encode())
    sample: Reservoir[Record] = Reservoir(_SAMPLE_PAIRS)
    sizes, read = [], 0
    for number, lines in enumerate(_cut(records, sample)):
        data = "".join(lines).encode()
        digest.update(data)
        (root / "input" / f"{number}.jsonl").write_bytes(data)
        sizes.append(len(lines))
        progress("Reading pairs", read := read + len(lines), None)
    if not sizes:
        raise InputError("The input has no usable pairs; `knnmt pairs FILE` shows what a file gives.")
    progress("Reading pairs", read, read)
    work = root / f"work-{digest.hexdigest()}"
    for other in set(root.glob("work-*")) - {work}:
        log.warning("The input or settings differ from those of the interrupted job, so its work is discarded.")
        shutil.rmtree(other)
    work.mkdir(exist_ok=True)
    shards = [Shard(root / "input" / f"{n}.jsonl", work / f"shard-{n:06}", size) for n, size in enumerate(sizes)]
    return Job(work, shards, sample.items)


def _cut(records: Iterable[Record], sample: Reservoir[Record]) -> Iterator[list[str]]:
    """Shards start small, so that a small job spreads over workers, and grow, so that a large one has few."""
    lines: list[str] = []
    number = chars = 0
    for record in records:
        sample.offer(record)
        lines.append(json.dumps(record) + "\n")
        chars += len(lines[-1])
        if len(lines) >= 256 << min(number // 64, 5) or chars >= _SHARD_CHARS:
            yield lines
            lines, number, chars = [], number + 1, 0
    if lines:
        yield lines


def vacant(path: str | Path) -> Path:
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} already exists. Choose a new path, or use `knnmt add` to extend a store.")
    return target
