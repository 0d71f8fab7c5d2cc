"""A translation, with where it came from and how far to trust it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

Origin = Literal["exact", "adapted", "model", "source"]
FLAGS = "meaning", "terms", "context", "numbers", "placeholders", "length", "repetition", "untranslated"
_NAMED = 20  # Flagged segments that a summary names for each flag.


@dataclass(frozen=True)
class Nearest:
    id: str
    source: str
    target: str


@dataclass(frozen=True)
class Result:
    text: str
    # A stored translation, the model's with the memory's wording, the model's alone, or the source itself.
    origin: Origin
    match: int = 0  # How like the nearest pair's source the text is, from 0 to 100. Only the same text gets 100.
    nearest: Nearest | None = None
    confidence: float = 1.0  # From 0 to 1.
    flags: tuple[str, ...] = ()  # The checks that failed, in the order of `FLAGS`.

    def flagged(self, flag: str) -> "Result":
        return replace(self, flags=tuple(each for each in FLAGS if each == flag or each in self.flags))

    @classmethod
    def joined(cls, text: str, parts: Sequence["Result"], sizes: Sequence[int]) -> "Result":
        """The result for a text that was translated in parts, whose sources have these sizes."""
        worded = [(p, size) for p, size in zip(parts, sizes, strict=True) if p.origin != "source" or p.flags]
        if not worded:
            return cls(text, "source")
        parts, sizes = zip(*worded, strict=True)
        origins, total = {part.origin for part in parts}, sum(sizes)
        mixed: Origin = "adapted" if origins & {"exact", "adapted"} else "model"
        return cls(
            text=text,
            origin=parts[0].origin if len(origins) == 1 else mixed,
            match=sum(part.match * size for part, size in zip(parts, sizes, strict=True)) // total,
            nearest=max(zip(parts, sizes, strict=True), key=lambda sized: sized[0].match * sized[1])[0].nearest,
            confidence=round(sum(part.confidence * size for part, size in zip(parts, sizes, strict=True)) / total, 3),
            flags=tuple(flag for flag in FLAGS if any(flag in part.flags for part in parts)),
        )


@dataclass
class Review:
    """Counts a job's results, and remembers which need a look."""

    origins: Counter[str] = field(default_factory=Counter)
    flagged: int = 0
    places: dict[str, list[str]] = field(default_factory=dict)  # By flag.

    def add(self, place: str, result: Result) -> None:
        """`place` is how a user finds the segment, such as "line 7"."""
        self.origins[result.origin] += 1
        self.flagged += bool(result.flags)
        for flag in result.flags:
            self.places.setdefault(flag, []).append(place)

    def __str__(self) -> str:
        origins = ", ".join(f"{count:,} {origin}" for origin, count in self.origins.most_common())
        lines = [
            f"Translated {self.origins.total():,} segment(s){origins and f' ({origins})'}; {self.flagged:,} flagged."
        ]
        for flag in filter(self.places.__contains__, FLAGS):
            places = list(dict.fromkeys(self.places[flag]))
            more = f" and {len(places) - _NAMED:,} more" if len(places) > _NAMED else ""
            lines.append(f"  {flag}: {', '.join(places[:_NAMED])}{more}")
        return "\n".join(lines)
