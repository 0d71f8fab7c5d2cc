"""The folder beside a store in which an unfinished job keeps its input and its finished shards."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import xxhash

import kvstore
from translate.errors import InputError
from translate.pairs import StoredPair
from translate.progress import Progress

from .sampling import Reservoir

log = logging.getLogger("translate")
_MARKER = "UNFINISHED"  # Marks the folder as ours to remove.
_LOCK = "lock"
NO_PAIRS = "The input has no usable pairs; `knnmt pairs FILE` shows what a file gives."
SMALLEST_SHARD = 256  # Pairs; a few seconds of encoding.
_SHARD_CHARS = 4 << 20  # A shard's keys are held in memory as floats.
_SAMPLE_PAIRS = 8192  # Enough to train a quantizer on a glossary of single words.


class Shard(NamedTuple):
    input: Path  # JSON Lines of pairs.
    output: Path  # Exists once the shard is complete and synced.
    pairs: int
    skip: frozenset[int] = frozenset()  # The places of pairs that need no encoding.

    def records(self) -> list[StoredPair]:
        with self.input.open(encoding="ascii") as lines:
            found = [StoredPair(*json.loads(line)) for line in lines]
        return [pair._replace(tags=tuple(pair.tags), origins=tuple(pair.origins)) for pair in found]


@dataclass
class Job:
    work: Path  # What survives an interruption.
    shards: list[Shard]
    sample: list[StoredPair]  # Drawn from the whole input.


@contextmanager
def staged(
    store: Path, records: Iterable[StoredPair], identity: object, progress: Progress, *, wait: bool = False
) -> Iterator[Job]:
    """Read the whole input, and yield the job that it and `identity` define, with any earlier work on it.

    One job at a time has the folder. It goes when the block succeeds, or fails with no shard finished.
    """
    root, done = store.with_name(store.name + ".partial"), False
    with _claim(root, wait):
        try:
            (root / _MARKER).write_text("Run the same knnmt command again to resume, or remove this folder.\n")
            yield _spool(root, records, identity, progress)
            done = True
        finally:
            shutil.rmtree(root / "input", ignore_errors=True)
            if done or not any(root.glob("work-*/shard-??????")):
                _clear(root)


def _claim(root: Path, wait: bool) -> IO[bytes]:
    while True:
        with suppress(FileNotFoundError):  # The job before us has just removed the folder.
            if _is_foreign(root):
                raise InputError(f"{root} is in the way of this job's working folder; move it.")
            root.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                root.mkdir()
            try:
                return kvstore.locked(root / _LOCK, timeout=0)
            except kvstore.Busy:
                if not wait:
                    raise kvstore.Busy(f"Another job is working in {root}; wait until it ends.") from None
            log.info("Waiting for another job, which is working in %s.", root)
            return kvstore.locked(root / _LOCK)


def _is_foreign(root: Path) -> bool:
    if not root.is_dir():
        return root.is_file() or root.is_symlink()
    names = {path.name for path in root.iterdir()}
    return _MARKER not in names and bool(names - {_LOCK})


def _clear(root: Path) -> None:
    """The marker and the lock go last, so that a job that arrives meanwhile waits. The work is committed by now."""
    with suppress(OSError):
        for path in set(root.iterdir()) - {root / _MARKER, root / _LOCK}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (root / _MARKER).unlink(missing_ok=True)
        (root / _LOCK).unlink()
        root.rmdir()


def _spool(root: Path, records: Iterable[StoredPair], identity: object, progress: Progress) -> Job:
    shutil.rmtree(root / "input", ignore_errors=True)
    (root / "input").mkdir()
    digest = xxhash.xxh3_128(json.dumps(identity, sort_keys=True).encode())
    sample: Reservoir[StoredPair] = Reservoir(_SAMPLE_PAIRS)
    sizes, read = [], 0
    for number, lines in enumerate(_cut(records, sample)):
        data = "".join(lines).encode()
        digest.update(data)
        (root / "input" / f"{number}.jsonl").write_bytes(data)
        sizes.append(len(lines))
        progress("Reading pairs", read := read + len(lines), None)
    if not sizes:
        raise InputError(NO_PAIRS)
    progress("Reading pairs", read, read)
    work = root / f"work-{digest.hexdigest()}"
    for other in set(root.glob("work-*")) - {work}:
        log.warning("The input or settings differ from those of the interrupted job, so its work is discarded.")
        shutil.rmtree(other)
    work.mkdir(exist_ok=True)
    shards = [Shard(root / "input" / f"{n}.jsonl", work / f"shard-{n:06}", size) for n, size in enumerate(sizes)]
    return Job(work, shards, sample.items)


def _cut(records: Iterable[StoredPair], sample: Reservoir[StoredPair]) -> Iterator[list[str]]:
    """Shards start small, so that a small job spreads over workers, and grow, so that a large one has few."""
    lines: list[str] = []
    number = chars = 0
    for record in records:
        sample.offer(record)
        lines.append(json.dumps(record) + "\n")
        chars += len(lines[-1])
        if len(lines) >= SMALLEST_SHARD << min(number // 64, 5) or chars >= _SHARD_CHARS:
            yield lines
            lines, number, chars = [], number + 1, 0
    if lines:
        yield lines


def vacant(path: str | Path) -> Path:
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{path} already exists. Choose a new path, or use `knnmt add` to extend a store.")
    return target
