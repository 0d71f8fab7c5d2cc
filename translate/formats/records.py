"""What readers produce: units, the pairs that they give, and a count of both."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash


@dataclass(frozen=True)
class Pair:
    id: str
    source: str
    target: str
    unit: str | None = None  # Shared by the pairs of a unit that gives several.
    context: str | None = None  # What tells this use of the source from others, such as gettext's msgctxt.
    tags: tuple[str, ...] = ()  # Its own, for a build or add that gives none.
    origin: str | None = field(default=None, compare=False)  # Its file, or two line-aligned ones and a tab between.
    number: int | None = None  # Of a plural form: the first count that it serves.
    changed: str | None = None  # When it was last edited, as in 20250301T090000Z.


Pairs = Iterable[Pair | tuple[str, str]]


class Unit(NamedTuple):
    """One record of a file: its own id if it has one, and its texts or the reason to skip it."""

    key: str | None
    texts: list[tuple[str, str]]
    skip: str | None = None
    context: str | None = None
    tags: tuple[str, ...] = ()
    numbers: tuple[int | None, ...] = ()  # For each text that is a plural form, the first count that it serves.
    changed: str | None = None


@dataclass
class Summary:
    """How many pairs were read, and how many units were skipped for each reason."""

    pairs: int = 0
    skipped: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        report = f"Read {_count(self.pairs, 'pair')}"
        if self.skipped:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.most_common())
            report += f"; skipped {_count(self.skipped.total(), 'unit')} ({reasons})"
        return report + "."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pair_id(source: str, target: str, context: str | None = None) -> str:
    """The id of a pair that has none of its own: a hash of its texts."""
    within = f"{len(context)}/{context}" if context else ""
    return xxhash.xxh3_128_hexdigest(f"{within}{len(source)}:{source}{target}".encode(errors="surrogatepass"))


def blank_side(source: str, target: str) -> str | None:
    """The reason to skip a pair that lacks a side."""
    if not source.strip():
        return "without source text"
    return None if target.strip() else "untranslated"
