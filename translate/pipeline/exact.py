"""Choosing among the stored translations of a source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from translate.checking.answers import Answer
from translate.formats.records import pair_id
from translate.glossary import Glossary
from translate.pairs import StoredPair
from translate.result import Nearest, Result
from translate.text import Segment, plain, plurals
from translate.text.cuts import Languages
from translate.text.steps import stored_sentences

from .job import Done

if TYPE_CHECKING:
    from translate.retrieval.scope import Scope

_OTHER_CONTEXT = 0.5  # The confidence in a wording that was stored for another use of the source.


class _Wording(NamedTuple):
    pair: StoredPair
    level: int  # The rank of its tag.
    text: str


@dataclass(frozen=True)
class Exact:
    scope: "Scope"
    languages: Languages
    glossary: Glossary | None
    raw: bool

    def __call__(self, segments: list[Segment]) -> dict[Segment, Done]:
        found = self.scope.spellings([segment.text for segment in segments])
        results = (self._choose(segment, own) for segment, own in zip(segments, found, strict=True))
        return {
            segment: Done(result, (Answer(segment.text, result),))
            for segment, result in zip(segments, results, strict=True)
            if result
        }

    def _choose(self, segment: Segment, stored: Sequence[tuple[int, StoredPair]]) -> Result | None:
        wordings = [
            _Wording(pair, level, text)
            for level, pair in stored
            if self._suits_number(segment, pair) and (text := self._text(segment, pair)) and self._holds(segment, text)
        ]
        if not wordings:
            return None
        wordings.sort(key=lambda wording: wording.pair.changed, reverse=True)
        pair, _, text = min(wordings, key=lambda wording: _rank(segment, wording))
        nearest, foreign = Nearest(pair.id, pair.source, pair.target), _is_foreign(segment, pair)
        rivals = {other.text for other in wordings if other.pair.context != pair.context} - {text}
        guessed = bool(segment.context and rivals and not _in_context(segment, pair))
        match = 100 if pair.source == segment.text and not foreign else 99
        return Result(
            text, "exact", match, nearest, _OTHER_CONTEXT if foreign or guessed else 1.0, ("context",) * guessed
        )

    def _text(self, segment: Segment, pair: StoredPair) -> str | None:
        """Its target, in the plain form if the segment is its source's plain form."""
        if pair.source == segment.text:
            return pair.target
        source, target = plain.plain_pair(pair.source, pair.target, self.languages)
        return target.strip() if source.strip() == segment.text and not self.raw else None

    def _suits_number(self, segment: Segment, pair: StoredPair) -> bool:
        """Where a language has one plural, or the source is a singular, a pair need not name the very form."""
        if segment.number is None or pair.number == segment.number:
            return True
        if segment.number == 1 or pair.number == 1:
            return pair.number is None
        return not plurals.has_several_plurals(self.languages.target)

    def _holds(self, segment: Segment, text: str) -> bool:
        if not self.glossary:
            return True
        source, target = map("\n".join, zip(*stored_sentences(segment.text, text, *self.languages), strict=True))
        return self.glossary.holds(source, target, self.languages)


def _in_context(segment: Segment, pair: StoredPair) -> bool:
    if pair.context or not segment.context:
        return pair.context == segment.context
    return f"#{pair_id(segment.context, pair.source)[:16]}" in pair.id  # Release 0.1.0 kept a msgctxt only there.


def _is_foreign(segment: Segment, pair: StoredPair) -> bool:
    return bool(segment.context and pair.context and segment.context != pair.context)


def _rank(segment: Segment, wording: _Wording) -> tuple[int, ...]:
    """Less is better. Without a number, the plural for the largest everyday counts is the most general."""
    pair = wording.pair
    form = pair.number != segment.number, -(pair.number if pair.number and pair.number in plurals.COUNTS else 0)
    return _is_foreign(segment, pair), wording.level, not _in_context(segment, pair), pair.source != segment.text, *form
