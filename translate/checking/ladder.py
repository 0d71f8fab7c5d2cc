"""Translating with as much of the memory as leaves the meaning alone.

A piece whose attempt has a fault, or may have translated a rival, is decoded again under more and more pressure,
and at last without the memory. Most pieces need one attempt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from translate.decoding.hypotheses import Hypothesis
from translate.decoding.scheduling import Decoded, Schedule
from translate.models.model import Model, Piece
from translate.progress import Progress, quiet
from translate.retrieval.contrast import Caution, Pressure
from translate.retrieval.memory import Memory
from translate.text import checks

from .attempt import Attempt, coins
from .rivals import Rival, rivals_of, suspected

# Chosen on dev data. The gentler step mends three cases in four, and keeps more of the memory's wording.
_STEPS = Pressure(contrast=0.5, distrust=0.0, owed_digits=3.0), Pressure(contrast=1.0, distrust=0.3, owed_digits=8.0)


@dataclass
class Case:
    """A piece's attempts so far, and the rivals that they have had."""

    piece: Piece
    counted: str  # The text whose numbers a translation must have.
    attempts: list[Attempt] = field(default_factory=list)
    rivals: list[Rival] = field(default_factory=list)
    alone: Decoded | None = None  # What the model writes without the memory, once that is needed.

    @property
    def best(self) -> Attempt:
        return min(self.attempts, key=lambda attempt: attempt.faults)

    def caution(self) -> Caution | None:
        """What a further attempt with the memory must beware of, if that could help."""
        suspect, miscounted = any(a.suspect for a in self.attempts), any(a.wrong_numbers for a in self.attempts)
        if not (any(self.best.faults) and (suspect or miscounted)):
            return None
        return Caution([rival.piece.source for rival in self.rivals if suspect], self.counted if miscounted else None)


@dataclass(frozen=True)
class Ladder:
    model: Model
    memory: Memory

    def climb(self, pieces: Sequence[Piece], progress: Progress = quiet) -> list[Case]:
        """A case for each piece. With a fixed weight it has the one attempt."""
        cases = [Case(piece, counted=piece.text) for piece in pieces]
        for done, (at, decoded) in enumerate(Schedule(self.model, self.memory, pieces).run(), 1):
            cases[at].attempts.append(self._attempt(cases[at], decoded, decoded.hypotheses[0]))
            progress("Translating", done, len(cases))
        if not self.memory.adaptive:
            return cases
        miscounted = [case for case in cases if case.best.wrong_numbers]
        self._allow_conversions([case for case in miscounted if not _allow_words(case)])
        for case in _failing(cases):
            case.attempts = [self._soundest(case, case.best.decoded)]
        self._question(cases)
        for pressure in _STEPS:
            self._press(cases, pressure)
        for case, decoded in self._alone(_failing(cases)):
            case.attempts.append(self._soundest(case, decoded))
        return cases

    def _attempt(self, case: Case, decoded: Decoded, hypothesis: Hypothesis) -> Attempt:
        return Attempt.of(self.model, self.memory, case.piece, decoded, hypothesis, case.counted)

    def _soundest(self, case: Case, decoded: Decoded) -> Attempt:
        """Of the beam's hypotheses, the first with the fewest faults."""
        attempts: list[Attempt] = []
        for hypothesis in decoded.hypotheses:
            attempts.append(self._attempt(case, decoded, hypothesis))
            if not any(attempts[-1].faults):
                break
        return min(attempts, key=lambda attempt: attempt.faults)

    def _alone(self, cases: list[Case]) -> list[tuple[Case, Decoded]]:
        if todo := [case for case in cases if not case.alone]:
            without = Memory(self.memory.view, replace(self.memory.settings, weight=0), self.memory.device, self.model)
            for at, decoded in Schedule(self.model, without, [case.piece for case in todo]).run():
                todo[at].alone = decoded
        return [(case, case.alone) for case in cases if case.alone]

    def _allow_conversions(self, cases: list[Case]) -> None:
        """Digits that the model alone writes too, as for "January" or "3 pm", belong to the translation."""
        for case, decoded in self._alone(cases):
            alone = self._attempt(case, decoded, decoded.hypotheses[0])
            if alone.text and not alone.unusable and (gap := checks.number_gap(case.piece.text, alone.text)).extra:
                agreed = not checks.wrong_numbers(alone.text, case.best.text or "")
                case.counted = alone.text if agreed or not gap.missing else case.counted

    def _press(self, cases: list[Case], pressure: Pressure) -> None:
        again = [(case, caution) for case in cases if (caution := case.caution())]
        retried, cautions = [case for case, _ in again], [caution for _, caution in again]
        for at, decoded in Schedule(self.model, self.memory, [c.piece for c in retried], cautions, pressure).run():
            attempt = self._soundest(retried[at], decoded)
            retried[at].attempts.append(replace(attempt, coins=coins(self.model, attempt)))
        self._question(retried)

    def _question(self, cases: list[Case]) -> None:
        """Flag each latest attempt that one of its rivals explains about as well as its own source does."""
        for case in cases:
            known = {rival.piece.text for rival in case.rivals}
            case.rivals += [one for one in rivals_of(self.model, case.attempts[-1]) if one.piece.text not in known]
        asked = [(case, rival) for case in cases for rival in case.rivals]
        network = self.model.network(self.memory.settings.fast)
        verdicts = suspected(self.model, network, [(case.attempts[-1], rival) for case, rival in asked])
        for (case, _), suspect in zip(asked, verdicts, strict=True):
            if suspect:
                case.attempts[-1] = replace(case.attempts[-1], flags=case.attempts[-1].flags | {"meaning"})


def _allow_words(case: Case) -> bool:
    """A number may become a word where the nearest pair's does. Returns whether that explains all that differs."""
    if nearest := max(case.best.decoded.matches, key=lambda match: match.similarity, default=None):
        counted = checks.without_worded(case.counted, nearest.source, nearest.target)
        if (wrong := checks.wrong_numbers(counted, case.best.text or "")) < case.best.wrong_numbers:
            case.counted = counted
            return not wrong
    return False


def _failing(cases: list[Case]) -> list[Case]:
    return [case for case in cases if any(case.best.faults)]
