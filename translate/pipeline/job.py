"""One call's texts on their way through the steps. Nothing here needs a model."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from translate.errors import InputError
from translate.result import Result
from translate.text import Segment
from translate.text.cuts import Cut, Languages, Step

if TYPE_CHECKING:
    from translate.checking.answers import Answer

log = logging.getLogger("translate")


class Done(NamedTuple):
    result: Result
    answers: tuple["Answer", ...] = ()  # For the sentences that it was put together from.


Solver = Callable[[list[Segment]], Mapping[Segment, Done]]


class Job(NamedTuple):
    """A segment is looked up as it is and after each step that changes it. All that remain are decoded together."""

    languages: Languages
    steps: Sequence[Step]
    look_up: Solver  # Answers those that it can.
    decode: Solver

    def run(self, segments: Sequence[Segment]) -> list[Done]:
        todo = [segment for segment in dict.fromkeys(segments) if segment.text.strip()]
        done = self._solve(todo, self.steps, set())
        return [done.get(segment) or Done(Result("", "source")) for segment in segments]

    def _solve(self, segments: list[Segment], steps: Sequence[Step], tried: set[Segment]) -> dict[Segment, Done]:
        new = [segment for segment in segments if segment not in tried]
        done = dict(self.look_up(new)) if new else {}
        if not (rest := [segment for segment in segments if segment not in done]):
            return done
        if not steps:
            return done | dict(self.decode(rest))
        cuts = {}
        for segment in rest:
            try:
                cuts[segment] = steps[0](segment, self.languages)
            except InputError as error:  # One broken string must not stop a release.
                log.warning("%s It stays as it is.", error)
                done[segment] = Done(
                    Result(segment.text, "source", confidence=0, flags=("placeholders", "untranslated"))
                )
        parts = list(dict.fromkeys(part for cut in cuts.values() for part in cut.parts))
        inner = self._solve(parts, steps[1:], tried.union(rest))
        return done | {segment: _joined(segment, cut, inner) for segment, cut in cuts.items()}


def _joined(segment: Segment, cut: Cut, done: Mapping[Segment, Done]) -> Done:
    own = [done[part] for part in cut.parts]
    text = cut.join([part.result.text for part in own])
    if len(own) == 1:
        same = cut.parts[0].text.strip() == segment.text.strip()
        result = replace(own[0].result, text=text, match=min(own[0].result.match, 100 if same else 99))
        return Done(result, own[0].answers)
    result = Result.joined(text, [part.result for part in own], [len(part.text) for part in cut.parts])
    return Done(result, tuple(answer for part in own for answer in part.answers))
