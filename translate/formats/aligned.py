"""Two files whose lines correspond."""

from collections.abc import Iterator
from itertools import zip_longest

from translate.errors import InputError

from .files import FilePath, origin, read_lines
from .records import Pair, Summary, blank_side, pair_id


def read_aligned(
    source_path: FilePath, target_path: FilePath, summary: Summary | None = None, encoding: str | None = None
) -> Iterator[Pair]:
    """Yield a pair per line, skipping those with a blank side. Unequal line counts raise at the end."""
    summary = Summary() if summary is None else summary
    sources = targets = 0
    files = f"{origin(source_path)}\t{origin(target_path)}"
    for source, target in zip_longest(read_lines(source_path, encoding), read_lines(target_path, encoding)):
        sources += source is not None
        targets += target is not None
        if source is None or target is None:
            continue
        if reason := blank_side(source, target):
            summary.skipped[reason] += 1
        else:
            summary.pairs += 1
            yield Pair(pair_id(source, target), source, target, origin=files)
    if sources != targets:
        raise InputError(
            f"{source_path} has {sources} lines but {target_path} has {targets}; "
            "line-aligned files need the same number."
        )
