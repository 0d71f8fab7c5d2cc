"""The sentences that no stored pair answers: decoding them, until their terms hold."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from translate.checking.answers import Answer
from translate.checking.ladder import Ladder
from translate.glossary import Glossary, Use, missed
from translate.models.model import Model, Piece
from translate.progress import Progress, quiet
from translate.result import Result
from translate.retrieval.memory import Memory
from translate.text import Hints, Segment, plurals, steps, typography
from translate.text.cuts import Cut, Languages
from translate.text.patterns import syntax_of

from .job import Done

log = logging.getLogger("translate")
# How a term is given to the model. Each holds more surely than the one before, and reads less well.
_AS_IT_IS, _TRANSLATED, _MASKED = range(3)
_ROUNDS = 4  # Forcing one term can make another slip.
_SIMILAR = 50  # From this match on, the nearest pair's typography counts before the memory's.


@dataclass
class _Sentence:
    text: str
    hints: Hints
    uses: dict[Use, int]  # Its terms, and how each is given next.
    answers: list[Answer] = field(default_factory=list)

    def request(self) -> tuple[str, Hints]:
        """The text and hints for its next attempt."""
        text, done, kept = "", 0, []
        for use, way in self.uses.items():
            if way != _AS_IT_IS:
                text += self.text[done : use.start]
                kept += [(len(text), len(text) + len(use.translation))] * (way == _MASKED)
                text, done = text + use.translation, use.end
        return text + self.text[done:], self.hints._replace(kept=tuple(kept))

    def press(self, lang: str) -> bool:
        """Be firmer with the terms that the latest attempt lacks. False if there is nothing left to try."""
        result = self.answers[-1].result
        failed = result.origin == "source" and len(self.answers) > 1
        lacking = [
            use for use in (self.uses if failed else missed(self.uses, result.text, lang)) if self.uses[use] < _MASKED
        ]
        for use in lacking:
            alone = not use.inflected and not any(map(str.isalpha, self.text[: use.start] + self.text[use.end :]))
            self.uses[use] = _MASKED if use.term.is_name or alone else self.uses[use] + 1
        return bool(lacking)

    def best(self, lang: str) -> Answer:
        """With the match of its own wording, and flagged if a term is missing altogether."""
        first = self.answers[0].result

        def faults(answer: Answer) -> tuple[bool, int]:
            return answer.result.origin == "source" and bool(answer.result.flags), len(
                missed(self.uses, answer.result.text, lang)
            )

        best = min(self.answers, key=faults)
        lacking = missed({use.term: use for use in self.uses}.values(), best.result.text, lang)
        result = replace(
            best.result, match=min(first.match, 100 if best is self.answers[0] else 99), nearest=first.nearest
        )
        return Answer(self.text, result.flagged("terms") if lacking else result, best.case)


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
        sentences = {
            key: _Sentence(*key, dict.fromkeys(self._uses(key[0]), _AS_IT_IS)) for key in dict.fromkeys(keys.values())
        }
        todo, progress = list(sentences.values()), self.progress
        for _ in range(_ROUNDS):
            self._attempt(todo, progress)
            todo, progress = [one for one in todo if one.uses and one.press(self.languages.target)], quiet
        answers = {key: self._typeset(one.best(self.languages.target)) for key, one in sentences.items()}
        return {segment: Done(answers[key].result, (answers[key],)) for segment, key in keys.items()}

    def _piece(self, text: str, hints: Hints) -> Piece:
        return self.memory.piece(text, hints) if any(hints) else self.memory.piece(text)

    def _hints(self, segment: Segment) -> Hints:
        if segment.number is None:
            return Hints(segment.formats)
        numeral = plurals.numeral(segment.text, segment.number, self.languages.target, syntax_of(segment.formats))
        return Hints(segment.formats, numeral=numeral)

    def _uses(self, text: str) -> list[Use]:
        return self.glossary.uses(text, self.languages) if self.glossary else []

    def _attempt(self, sentences: Sequence[_Sentence], progress: Progress) -> None:
        worded: list[tuple[_Sentence, Piece]] = []
        for sentence in sentences:
            piece = self._piece(*sentence.request())
            if piece.masked and not piece.masked.has_words:
                result = Result(piece.text, "adapted" if sentence.answers else "source")
                sentence.answers.append(Answer(piece.text, result))
            elif not sentence.answers or self.model.fits(piece):  # A term may have made it too long.
                worded.append((sentence, self.model.require_fit(piece)))
        cases = Ladder(self.model, self.memory).climb([piece for _, piece in worded], progress) if worded else []
        for (sentence, piece), case in zip(worded, cases, strict=True):
            if case.best.hypothesis.cut:
                log.warning("The translation of %r reached its length limit.", piece.text[:60])
            sentence.answers.append(Answer.of(case, plain=not self.memory.adaptive))

    def _typeset(self, answer: Answer) -> Answer:
        result = answer.result
        if self.model.recipe.raw or self.memory.settings.weight == 0 or (result.origin == "source" and result.flags):
            return answer
        near = [typography.habits([result.nearest.target])] if result.nearest and result.match >= _SIMILAR else []
        text = typography.typeset(result.text, [*near, *self.memory.scope.habits()])
        return answer._replace(result=replace(result, text=text))
