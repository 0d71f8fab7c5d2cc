"""Translating with as much of the memory as leaves the meaning alone.

A piece whose attempt has a fault, or may have translated a rival, is decoded again under more and more pressure,
and at last without the memory. Most pieces need one attempt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from translate.building.teaching import SCORED_TOKENS
from translate.decoding import engine
from translate.decoding.hypotheses import Hypothesis
from translate.decoding.scheduling import Chore, Decoded, Order, Task
from translate.models.model import Model, Piece
from translate.progress import Progress, quiet
from translate.retrieval.contrast import Caution, Pressure
from translate.retrieval.memory import Memory
from translate.text import checks

from .attempt import Attempt, coins
from .rivals import Questioning, Rival, omissions, rivals_of

# Chosen on dev data. The gentler step mends three cases in four, and keeps more of the memory's wording.
_STEPS = Pressure(contrast=0.5, distrust=0.0, owed_digits=3.0), Pressure(contrast=1.0, distrust=0.3, owed_digits=8.0)


@dataclass
class Case:
    """A piece's attempts so far, and the rivals that they have had."""

    piece: Piece
    counted: str  # The text whose numbers a translation must have.
    attempts: list[Attempt] = field(default_factory=list)
    rivals: list[Rival] = field(default_factory=list)
    omissions: list[Rival] = field(default_factory=list)  # Rivals too, but pressed against only once followed.
    alone: Decoded | None = None  # What the model writes without the memory, once that is needed.

    @property
    def best(self) -> Attempt:
        return min(self.attempts, key=lambda attempt: attempt.faults)

    def meet(self, rivals: list[Rival]) -> None:
        known = {rival.piece.text for rival in self.rivals}
        self.rivals += [rival for rival in rivals if rival.piece.text not in known]

    def caution(self, pressure: Pressure) -> Caution | None:
        """What a further attempt with the memory must beware of, if that could help."""
        suspect, miscounted = any(a.suspect for a in self.attempts), any(a.wrong_numbers for a in self.attempts)
        if not (any(self.best.faults) and (suspect or miscounted)):
            return None
        rivals = [rival.piece.source for rival in self.rivals if suspect]
        return Caution(pressure, rivals, self.counted if miscounted else None)


@dataclass(frozen=True)
class Ladder:
    model: Model
    memory: Memory

    def climb(self, pieces: Sequence[Piece], progress: Progress = quiet) -> list[Case]:
        """A case for each piece. With a fixed weight it has the one attempt."""
        _ = self.memory.network  # Loaded on this thread, where it holds up no other call.
        return engine.run([self._task(Case(piece, piece.text)) for piece in pieces], self.model.device, progress)

    def _task(self, case: Case) -> Task[Case]:
        first: Decoded = yield Order(case.piece, self.memory)
        case.attempts = [self._attempt(case, first, first.hypotheses[0])]
        if not self.memory.adaptive:
            return case
        if case.best.wrong_numbers:
            yield from self._allow_changed_numbers(case)
        if any(case.best.faults):
            case.attempts = [self._soundest(case, first)]
        yield from self._question(case)
        for pressure in _STEPS:
            if caution := case.caution(pressure):
                attempt = self._soundest(case, (yield Order(case.piece, self.memory, caution, first.choice)))
                case.attempts.append(replace(attempt, coins=coins(self.model, attempt)))
                yield from self._question(case)
        if any(case.best.faults):
            case.attempts.append(self._soundest(case, (yield from self._alone(case))))
        return case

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

    def _alone(self, case: Case) -> Task[Decoded]:
        case.alone = case.alone or (yield Order(case.piece, self.memory.without))
        assert case.alone
        return case.alone

    def _allow_changed_numbers(self, case: Case) -> Task[None]:
        """A number may become a word where the nearest pair's does. And digits that the model alone writes too, as
        for "January" or "3 pm", belong to the translation."""
        best, output = case.best, case.best.text or ""
        if nearest := max(best.decoded.matches, key=lambda match: match.similarity, default=None):
            counted = checks.without_worded(case.counted, nearest.source, nearest.target)
            if (wrong := checks.wrong_numbers(counted, output)) < best.wrong_numbers:
                case.counted = counted
                if not wrong:
                    return
        decoded = yield from self._alone(case)
        alone = self._attempt(case, decoded, decoded.hypotheses[0])
        if alone.text and not alone.unusable and (gap := checks.number_gap(case.piece.text, alone.text)).extra:
            agreed = not checks.wrong_numbers(alone.text, output)
            case.counted = alone.text if agreed or not gap.missing else case.counted

    def _question(self, case: Case) -> Task[None]:
        """Flag the latest attempt if one of its rivals explains it about as well as its own source does."""
        attempt = case.attempts[-1]
        case.meet(rivals_of(self.model, attempt))
        rivals = case.rivals + case.omissions
        size = len(rivals) * len(attempt.hypothesis.tokens) * -(-SCORED_TOKENS // self.model.logit_rows)
        if size and (followed := (yield Chore(Questioning(self.model, self.memory.network), (attempt, rivals), size))):
            case.attempts[-1] = replace(attempt, flags=attempt.flags | {"meaning"})
            case.omissions = case.omissions or omissions(self.model, case.piece, followed[0])
            case.meet(followed[:1])
