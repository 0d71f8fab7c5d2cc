"""The sentences that no stored pair answers: decoding them, until their terms hold."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product, starmap

from translate.checking.answers import Answer
from translate.checking.ladder import Ladder
from translate.glossary import Glossary, Use, missed
from translate.models.model import Model, Piece
from translate.progress import Progress, quiet
from translate.result import Result
from translate.retrieval.memory import Memory
from translate.text import Hints, Segment, is_variant, plurals, similarity, steps, typography, words
from translate.text.cuts import Cut, Languages
from translate.text.patterns import syntax_of

from .job import Done

log = logging.getLogger("translate")
# How a term is given to the model. Each holds more surely than the one before, and reads less well.
_AS_IT_IS, _TRANSLATED, _MASKED = range(3)
_ROUNDS = 5  # Forcing one term can make another slip.
_CHOICES = 8  # Of the forms of a sentence's terms, in one round.
_NEAR = 70
_SIMILAR = 50  # From this match on, the nearest pair's typography counts before the memory's.


@dataclass
class _Sentence:
    text: str
    hints: Hints
    languages: Languages
    uses: dict[Use, int]  # Its terms, and how each is given next.
    answers: list[Answer] = field(default_factory=list)  # The best of each round.

    def requests(self) -> Iterator[tuple[str, Hints]]:
        """The texts and hints for its next round: one for each choice of the forms of its terms."""
        given = [use for use, way in self.uses.items() if way != _AS_IT_IS]
        for forms in islice(product(*(use.forms(self.languages) for use in given)), _CHOICES):
            text, done, kept = "", 0, []
            for use, form in zip(given, forms, strict=True):
                text += self.text[done : use.start]
                kept += [(len(text), len(text) + len(form))] * (self.uses[use] == _MASKED)
                text, done = text + form, use.end
            yield text + self.text[done:], self.hints._replace(kept=tuple(kept))

    def take(self, answers: list[Answer]) -> None:
        """The right form makes the model sure, and leaves the words around it as they were without the term."""
        first = (self.answers or answers)[0].result.text

        def merit(answer: Answer) -> float:
            return answer.result.confidence + similarity(answer.result.text, first)

        self.answers.append(min(answers, key=lambda answer: (*self._faults(answer), -merit(answer))))

    def press(self) -> bool:
        """Be firmer with the terms that the latest answer lacks. False if there is nothing left to try."""
        result = self.answers[-1].result
        near = bool(self.hints.numeral) and self._is_near(self.answers[-1])
        if near or (self.hints.numeral and "placeholders" in result.flags):  # Or the count has become a word.
            self.hints, self.answers = self.hints._replace(numeral=None), [] if near else self.answers
            return True
        lacking = list(self.uses) if _failed(result) else missed(self.uses, result.text, self.languages.target)
        lacking = [use for use in lacking if self.uses[use] < _MASKED]
        for use in lacking:
            alone = not use.inflected and not any(map(str.isalpha, self.text[: use.start] + self.text[use.end :]))
            self.uses[use] = _MASKED if use.term.is_name or alone else self.uses[use] + 1
        return bool(lacking)

    def _is_near(self, answer: Answer) -> bool:
        """Beside a stored pair, whose count is masked, a numeral says little and hides other differences."""
        if plurals.has_several_plurals(self.languages.target):
            return False
        matches = answer.case.best.decoded.matches if answer.case and answer.result.origin == "adapted" else []
        return answer.result.match >= _NEAR or any(is_variant(words(self.text), match.words) for match in matches)

    def best(self) -> Answer:
        """With the match of its own wording, and flagged if a term is missing altogether."""
        first, best = self.answers[0], min(self.answers, key=self._faults)
        if _failed(best.result):
            best = first  # Its source is as it was given.
        match = min(first.result.match, 100 if best is first else 99)
        result = replace(best.result, match=match, nearest=first.result.nearest)
        lacking = missed({use.term: use for use in self.uses}.values(), result.text, self.languages.target)
        return Answer(self.text, result.flagged("terms") if lacking else result, best.case)

    def _faults(self, answer: Answer) -> tuple[bool, int, bool]:
        result = answer.result
        return (
            _failed(result),
            len(missed(self.uses, result.text, self.languages.target)),
            "placeholders" in result.flags,
        )


def _failed(result: Result) -> bool:
    return result.origin == "source" and bool(result.flags)


@dataclass(frozen=True)
class Sentences:
    model: Model
    memory: Memory
    languages: Languages
    glossary: Glossary | None = None
    progress: Progress = quiet

    def fitted(self, segment: Segment, languages: Languages) -> Cut:
        """The last step: cut what is too long for the model."""

        def fits(text: str) -> bool:
            return self.model.fits(self._piece(text, Hints(segment.formats)))

        return steps.sentences(segment, languages, fits)

    def __call__(self, segments: list[Segment]) -> dict[Segment, Done]:
        keys = {segment: (segment.text, self._hints(segment)) for segment in segments}
        sentences = {key: self._sentence(*key) for key in dict.fromkeys(keys.values())}
        todo, progress = list(sentences.values()), self.progress
        for _ in range(_ROUNDS):
            self._round(todo, progress)
            todo, progress = [one for one in todo if one.press()], quiet
        answers = {key: self._typeset(one.best(), one.uses) for key, one in sentences.items()}
        return {segment: Done(answers[key].result, (answers[key],)) for segment, key in keys.items()}

    def _piece(self, text: str, hints: Hints) -> Piece:
        return self.memory.piece(text, hints) if any(hints) else self.memory.piece(text)

    def _hints(self, segment: Segment) -> Hints:
        if segment.number is None:
            return Hints(segment.formats)
        numeral = plurals.numeral(segment.text, segment.number, self.languages.target, syntax_of(segment.formats))
        return Hints(segment.formats, numeral=numeral)

    def _sentence(self, text: str, hints: Hints) -> _Sentence:
        uses = self.glossary.uses(text, self.languages) if self.glossary else []
        return _Sentence(text, hints, self.languages, dict.fromkeys(uses, _AS_IT_IS))

    def _round(self, sentences: Sequence[_Sentence], progress: Progress) -> None:
        answers: list[list[Answer]] = [[] for _ in sentences]
        worded: list[tuple[list[Answer], Piece]] = []
        for sentence, own in zip(sentences, answers, strict=True):
            for piece in starmap(self._piece, sentence.requests()):
                if piece.masked and not piece.masked.has_words:
                    own.append(Answer(piece.text, Result(piece.text, "adapted" if sentence.answers else "source")))
                elif not sentence.answers or self.model.fits(piece):  # A term may have made it too long.
                    worded.append((own, self.model.require_fit(piece)))
        cases = Ladder(self.model, self.memory).climb([piece for _, piece in worded], progress) if worded else []
        for (own, piece), case in zip(worded, cases, strict=True):
            if case.best.hypothesis.cut:
                log.warning("The translation of %r reached its length limit.", piece.text[:60])
            own.append(Answer.of(case, plain=not self.memory.adaptive))
        for sentence, own in zip(sentences, answers, strict=True):
            sentence.take(own or sentence.answers)

    def _typeset(self, answer: Answer, uses: Iterable[Use]) -> Answer:
        result = answer.result
        if self.model.recipe.raw or self.memory.settings.weight == 0 or _failed(result):
            return answer
        if not typography.has_choices(result.text):
            return answer
        nearest = [result.nearest.target] if result.nearest and result.match >= _SIMILAR else []
        near = [match.target for match in answer.case.attempts[0].decoded.matches] if answer.case else []
        text = typography.typeset(result.text, [*map(typography.habits, (nearest, near)), *self.memory.scope.habits()])
        respelled = any(use.term.is_name and use.term.source not in text for use in uses)  # As "Yahoo!" would be.
        return answer if respelled else answer._replace(result=replace(result, text=text))
