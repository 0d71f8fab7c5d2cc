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


class _Stored:
    """The pairs of one source, the latest first. A word such as "OK" may be stored under thousands of contexts."""

    def __init__(self, pairs: list[tuple[int, StoredPair]]) -> None:
        self._pairs = sorted(pairs, key=lambda ranked: ranked[1].changed, reverse=True)
        self._by_context: dict[str, list[int]] = {}
        kinds: dict[object, int] = {}
        for at, (level, pair) in enumerate(self._pairs):
            self._by_context.setdefault(pair.context or _unit(pair), []).append(at)
            kinds.setdefault((level, pair.source, pair.target, pair.number, bool(pair.context)), at)
        self._distinct = set(kinds.values())

    def bearing_on(self, segment: Segment) -> list[tuple[int, StoredPair]]:
        """Those of its context, and one of each other wording."""
        keys = [segment.context, pair_id(segment.context, segment.text)[:16]] if segment.context else []
        return [
            self._pairs[at] for at in sorted(self._distinct.union(*(self._by_context.get(key, ()) for key in keys)))
        ]


@dataclass(frozen=True)
class Exact:
    scope: "Scope"
    languages: Languages
    glossary: Glossary | None
    raw: bool

    def __call__(self, segments: list[Segment]) -> dict[Segment, Done]:
        texts = list(dict.fromkeys(segment.text for segment in segments))
        stored = {text: _Stored(own) for text, own in zip(texts, self.scope.spellings(texts), strict=True) if own}
        results = {s: self._choose(s, stored[s.text].bearing_on(s)) for s in segments if s.text in stored}
        return {s: Done(result, (Answer(s.text, result),)) for s, result in results.items() if result}

    def _choose(self, segment: Segment, stored: Sequence[tuple[int, StoredPair]]) -> Result | None:
        wordings = [
            _Wording(pair, level, text)
            for level, pair in stored
            if self._suits_number(segment, pair) and (text := self._text(segment, pair)) and self._holds(segment, text)
        ]
        if not wordings:
            return None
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
        return not self.glossary or keeps_terms(segment.text, text, self.glossary, self.languages)


def keeps_terms(source: str, target: str, glossary: Glossary, languages: Languages) -> bool:
    """Whether a stored translation may be returned under this glossary."""
    source, target = map("\n".join, zip(*stored_sentences(source, target, *languages), strict=True))
    return glossary.holds(source, target, languages)


def _in_context(segment: Segment, pair: StoredPair) -> bool:
    if pair.context or not segment.context:
        return pair.context == segment.context
    return _unit(pair) == pair_id(segment.context, pair.source)[:16]


def _unit(pair: StoredPair) -> str:
    """A gettext entry's part of an id, which is all that release 0.1.0 kept of a msgctxt."""
    return pair.id.rpartition("#")[2][:16]


def _is_foreign(segment: Segment, pair: StoredPair) -> bool:
    return bool(segment.context and pair.context and segment.context != pair.context)


def _rank(segment: Segment, wording: _Wording) -> tuple[int, ...]:
    """Less is better. Without a number, the plural for the largest everyday counts is the most general."""
    pair = wording.pair
    form = pair.number != segment.number, -(pair.number if pair.number and pair.number in plurals.COUNTS else 0)
    return _is_foreign(segment, pair), wording.level, not _in_context(segment, pair), pair.source != segment.text, *form
