"""Translating with as much of the memory as leaves the meaning alone.

A piece whose attempt has a fault, or may have translated a rival, is decoded again under more and more pressure,
and at last without the memory. Most pieces need one attempt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from translate.decoding.scheduling import Schedule
from translate.models.model import Model, Piece
from translate.progress import Progress, quiet
from translate.retrieval.contrast import Caution, Pressure
from translate.retrieval.memory import Memory

from .attempt import Attempt, coins
from .rivals import Rival, rivals_of, suspected

# Chosen on dev data. The gentler step mends three cases in four, and keeps more of the memory's wording.
_STEPS = Pressure(contrast=0.5, distrust=0.0, owed_digits=3.0), Pressure(contrast=1.0, distrust=0.3, owed_digits=8.0)


@dataclass
class Case:
    """A piece's attempts so far, and the rivals that they have had."""

    piece: Piece
    attempts: list[Attempt] = field(default_factory=list)
    rivals: list[Rival] = field(default_factory=list)

    @property
    def best(self) -> Attempt:
        return min(self.attempts, key=lambda attempt: attempt.faults)

    def caution(self) -> Caution | None:
        """What a further attempt with the memory must beware of, if that could help."""
        suspect, miscounted = any(a.suspect for a in self.attempts), any(a.wrong_numbers for a in self.attempts)
        if not (any(self.best.faults) and (suspect or miscounted)):
            return None
        return Caution(
            [rival.piece.source for rival in self.rivals if suspect], self.piece.text if miscounted else None
        )


def climb(model: Model, memory: Memory, pieces: Sequence[Piece], progress: Progress = quiet) -> list[Case]:
    """A case for each piece. With a fixed weight it has the one attempt."""
    cases = [Case(piece) for piece in pieces]
    _attempt(Schedule(model, memory, pieces), cases, progress)
    if not memory.adaptive:
        return cases
    _question(model, memory, cases)
    for pressure in _STEPS:
        again = [(case, caution) for case in cases if (caution := case.caution())]
        retried, cautions = [case for case, _ in again], [caution for _, caution in again]
        _attempt(Schedule(model, memory, [case.piece for case in retried], cautions, pressure), retried)
        _question(model, memory, retried)
    if failed := [case for case in cases if any(case.best.faults)]:
        without = Memory(memory.view, replace(memory.settings, weight=0), memory.device, model)
        _attempt(Schedule(model, without, [case.piece for case in failed]), failed, checked=True)
    return cases


def _attempt(schedule: Schedule, cases: list[Case], progress: Progress = quiet, checked: bool = False) -> None:
    """Where attempts are `checked`, each is the beam's soundest hypothesis rather than its first."""
    model, memory = schedule.model, schedule.memory
    for done, (at, decoded) in enumerate(schedule.run(), 1):
        attempts: list[Attempt] = []
        for hypothesis in decoded.hypotheses:
            attempts.append(Attempt.of(model, memory, cases[at].piece, decoded, hypothesis))
            if not ((checked or memory.adaptive) and any(attempts[-1].faults)):
                break
        best = min(attempts, key=lambda attempt: attempt.faults)
        cases[at].attempts.append(replace(best, coins=bool(schedule.cautions) and coins(model, best)))
        progress("Translating", done, len(cases))


def _question(model: Model, memory: Memory, cases: list[Case]) -> None:
    """Mark each latest attempt that one of its rivals explains about as well as its own source does."""
    for case in cases:
        known = {rival.piece.text for rival in case.rivals}
        case.rivals += [rival for rival in rivals_of(model, case.attempts[-1]) if rival.piece.text not in known]
    asked = [(case, rival) for case in cases for rival in case.rivals]
    verdicts = suspected(model, model.network(memory.settings.fast), [(c.attempts[-1], rival) for c, rival in asked])
    for (case, _), suspect in zip(asked, verdicts, strict=True):
        if suspect:
            case.attempts[-1] = replace(case.attempts[-1], suspect=True)
