"""What waits to be computed, and in which order.

A *task* is a generator that does one sentence's work. It yields an `Order` to have it decoded, or a `Chore` for
other work of the network, and is sent the outcome. Like requests of all tasks are served together.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from translate.models.model import Piece
from translate.retrieval.contrast import Caution
from translate.retrieval.matches import Choice, Match
from translate.retrieval.memory import Memory

from .hypotheses import Hypothesis

T = TypeVar("T")
USUAL_BEAM = 5  # That `Model.batch_tokens` is for. Wider beams get smaller batches.
FIRST, AGAIN, CHORE = range(3)  # Stages: a task's first order, its later ones, and its chores.
_PATIENCE = 8  # How often others may go before a call.


class Order(NamedTuple):
    piece: Piece
    memory: Memory
    caution: Caution | None = None
    choice: Choice | None = None  # The stored pairs to search, if an earlier order has found them.

    @property
    def size(self) -> int:
        """In tokens. A short sentence still takes the share of a batch that its beams' logits do."""
        model, beam = self.memory.model, self.memory.settings.beam
        return max(len(self.piece.source.tokens), model.batch_tokens * min(beam, USUAL_BEAM) // model.logit_rows)

    @property
    def pads(self) -> bool:
        return self.memory.network.pads

    @property
    def kind(self) -> Hashable:
        return self.memory.kind, self.caution is None


class Decoded(NamedTuple):
    hypotheses: list[Hypothesis]  # Best first.
    choice: Choice

    @property
    def matches(self) -> list[Match]:
        return self.choice.matches

    @property
    def coverage(self) -> float:
        return self.choice.coverage


class Chore(NamedTuple):
    kind: Callable[[list[Any]], list[Any]]  # Does many items at once. Equal ones are served together.
    item: Any
    size: int  # In tokens.


Task = Generator[Order | Chore, Any, T]


@dataclass(eq=False)
class Call:
    """The tasks that one caller waits for."""

    results: list[Any]
    open: int  # Tasks that have neither ended nor been dropped.
    error: BaseException | None = None
    passed: int = 0  # How often others have gone before it, since it was last served.
    suspect: bool = False  # It was in a batch that failed.
    ended: threading.Event = field(default_factory=threading.Event)
    # Tickets by stage and then by kind.
    waiting: dict[int, dict[Hashable, "deque[Ticket]"]] = field(default_factory=lambda: {s: {} for s in range(3)})


class Ticket(NamedTuple):
    call: Call
    number: int
    task: Task[Any]
    request: Any  # The order or chore that it waits for.
    stage: int


class Agenda:
    """May be used from any thread.

    The call with the fewest open tasks goes first, and its longest sentences; but no call waits for ever.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self._calls: list[Call] = []

    def add(self, tasks: Sequence[Task[Any]]) -> Call:
        call = Call([None] * len(tasks), len(tasks))
        tickets = [Ticket(call, number, task, next(task), FIRST) for number, task in enumerate(tasks)]
        with self.changed:
            self._calls += [call] if tasks else []
            self.put(sorted(tickets, key=lambda ticket: -ticket.request.size))
        return call

    def put(self, tickets: Iterable[Ticket]) -> None:
        with self.changed:
            for ticket in tickets:
                if ticket.call.error:
                    self.drop(ticket)
                else:
                    ticket.call.waiting[ticket.stage].setdefault(ticket.request.kind, deque()).append(ticket)
            self.changed.notify_all()

    def answer(self, ticket: Ticket, outcome: Any) -> None:
        """Let a task go on with the outcome of its request."""
        try:
            request = ticket.task.send(outcome)
        except StopIteration as end:
            ticket.call.results[ticket.number] = end.value
            self.drop(ticket)
        except Exception as error:
            self.fail([ticket], error)
        else:
            self.put([ticket._replace(request=request, stage=CHORE if isinstance(request, Chore) else AGAIN)])

    def drop(self, ticket: Ticket) -> None:
        with self.changed:
            ticket.call.open -= 1
            if not ticket.call.open:
                self._calls.remove(ticket.call)
                ticket.call.ended.set()

    def fail(self, tickets: Sequence[Ticket], error: BaseException) -> None:
        """If they are of several calls, each tries again by itself, so that only the one at fault fails."""
        if len(calls := {ticket.call for ticket in tickets}) > 1:
            for call in calls:
                call.suspect = True
            self.put(tickets)
            return
        for ticket in tickets:
            self.cancel(ticket.call, error)
            self.drop(ticket)

    def cancel(self, call: Call, error: BaseException) -> None:
        """Drop what waits. Whoever holds more of its tickets must drop those."""
        with self.changed:
            call.error = call.error or error
            for queues in call.waiting.values():
                while queues:
                    for ticket in queues.popitem()[1]:
                        self.drop(ticket)

    def waits(self) -> bool:
        with self.changed:
            return any(any(call.waiting.values()) for call in self._calls)

    def has_suspects(self) -> bool:
        """While it has, a lane must not add to a running batch."""
        with self.changed:
            return any(call.suspect for call in self._calls)

    def take(self, stage: int, most: Callable[[Any, int], int], least: int = 0) -> list[Ticket]:
        """Tickets of one kind, with up to `most(a request, how many wait)` tokens or one sentence.

        While a call has first orders waiting, its other requests wait until they have `least` tokens.
        """
        with self.changed:
            calls = sorted(self._calls, key=lambda call: (call.passed < _PATIENCE, call.open))
            for call in calls:
                for kind, queue in call.waiting[stage].items():
                    if stage == FIRST or not call.waiting[FIRST] or sum(own.request.size for own in queue) >= least:
                        company = [call] if call.suspect else [other for other in calls if not other.suspect]
                        queues = [other.waiting[stage] for other in company if kind in other.waiting[stage]]
                        taken = _taken(queues, kind, most(queue[0].request, sum(len(own[kind]) for own in queues)))
                        self._note_served({ticket.call for ticket in taken}, stage)
                        return taken
        return []

    def _note_served(self, served: set[Call], stage: int) -> None:
        for call in self._calls:
            call.passed = 0 if call in served else call.passed + bool(call.waiting[stage])


def _taken(queues: list[dict[Hashable, "deque[Ticket]"]], kind: Hashable, room: int) -> list[Ticket]:
    taken: list[Ticket] = []
    total = longest = 0
    for own in queues:
        while own[kind]:
            request = own[kind][0].request
            padded = isinstance(request, Order) and request.pads
            if taken and (max(longest, request.size) * (len(taken) + 1) if padded else total + request.size) > room:
                break
            taken.append(own[kind].popleft())
            total, longest = total + request.size, max(longest, request.size)
        if not own[kind]:
            del own[kind]
    return taken
