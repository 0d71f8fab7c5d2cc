"""One thread's running batch. It takes new sentences from an agenda as others end."""

from concurrent.futures import Executor, Future
from typing import NamedTuple

from translate.building.teaching import SCORED_TOKENS
from translate.errors import Error
from translate.networks.interface import Network
from translate.retrieval.matches import Choice

from . import batches
from .admission import Admission
from .decoder import Decoder
from .scheduling import AGAIN, CHORE, FIRST, USUAL_BEAM, Agenda, Decoded, Order, Ticket

_REFILL = 1 / 4  # Of a batch. More is taken in once so little runs,
_PAUSE, _MOST_ADMISSIONS = 6, 4  # but only after so many steps, since each admission costs some Python in every step.
_FEWEST_TOKENS = 192  # That are worth dividing among lanes.
# Tokens of later orders, or of chores, that go before a call's first orders. A long sentence's attempts would otherwise
# run alone at the end.
_GATHERED = 128


class _Running(NamedTuple):
    ticket: Ticket
    choice: Choice
    admission: int


class Lane:
    """With a `helper`, that prepares the next batch while this one runs."""

    def __init__(
        self, agenda: Agenda, lanes: int = 1, most_tokens: int = 1 << 62, helper: Executor | None = None
    ) -> None:
        self._agenda, self._lanes, self._helper = agenda, lanes, helper
        self._most = self._room = most_tokens  # The room shrinks when memory runs out.
        self._decoders: dict[Network, Decoder] = {}
        self._running: dict[tuple[Network, int], _Running] = {}
        self._ahead: tuple[list[Ticket], Future[Admission]] | None = None
        self._steps = self._admitted = self._chored = 0  # How many steps there have been, and when it last did those.

    @property
    def busy(self) -> bool:
        return bool(self._running or self._ahead)

    def turn(self) -> None:
        """Do what is due: chores, an admission, and a step."""
        self._retire_cancelled()
        self._chore()
        if not self._running or (self._steps - self._admitted >= _PAUSE and self._may_admit()):
            self._admit()
        if self._running:
            self._step()
        if not self.busy and not self._agenda.waits():
            self._room = self._most

    def _retire_cancelled(self) -> None:
        for network, number in [key for key, own in self._running.items() if own.ticket.call.error]:
            self._decoders[network].retire(number)
            self._agenda.drop(self._running.pop((network, number)).ticket)

    def _chore(self) -> None:
        if self._running and self._steps - self._chored < _PAUSE:
            return
        self._chored = self._steps
        while tickets := self._agenda.take(CHORE, lambda *_: min(SCORED_TOKENS, self._room), 2 * _GATHERED):
            work, items = tickets[0].request.kind, [ticket.request.item for ticket in tickets]
            try:
                outcomes = batches.within_memory(work, items)
            except Exception as error:
                self._agenda.fail(tickets, error)
            else:
                for ticket, outcome in zip(tickets, outcomes, strict=True):
                    self._agenda.answer(ticket, outcome)

    def _batch_tokens(self, order: Order) -> int:
        settings, usual = order.memory.settings, order.memory.model.batch_tokens
        return min(settings.batch_tokens or usual * USUAL_BEAM // max(USUAL_BEAM, settings.beam), self._room)

    def _may_admit(self) -> bool:
        running = self._running.values()
        return (
            not next(iter(running)).ticket.request.pads
            and not self._agenda.has_suspects()
            and len({own.admission for own in running}) < _MOST_ADMISSIONS
        )

    def _take(self) -> list[Ticket]:
        def share(order: Order, count: int) -> int:  # Less towards the end, so that the lanes finish together.
            fair = max(order.size * count // self._lanes, _FEWEST_TOKENS) if self._lanes > 1 else self._room
            return min(self._batch_tokens(order), fair)

        orders = [own.ticket.request for own in self._running.values()]
        # The helper's batch will not run beside this one.
        low = (
            self._helper or not orders or sum(order.size for order in orders) <= _REFILL * self._batch_tokens(orders[0])
        )
        return self._agenda.take(AGAIN, share, _GATHERED) or (self._agenda.take(FIRST, share) if low else [])

    def _admit(self) -> None:
        (tickets, prepared), self._ahead = self._ahead or (self._take(), None), None
        self._admitted = self._steps
        if not tickets:
            return
        try:
            admission = prepared.result() if prepared else Admission([ticket.request for ticket in tickets])
        except Exception as error:
            self._give_up(tickets, error)
            return
        network = admission.network
        if network not in self._decoders:  # Networks come and go with a store's commits.
            self._decoders = {key: own for key, own in self._decoders.items() if len(own)} | {network: Decoder(network)}
        try:
            numbers = admission.enter(self._decoders[network])
        except Exception as error:
            self._give_up(tickets + self._abandon(), error)
            return
        for number, ticket, choice in zip(numbers, tickets, admission.choices, strict=True):
            self._running[network, number] = _Running(ticket, choice, self._steps)
        if self._helper and (tickets := self._take()):
            self._ahead = tickets, self._helper.submit(Admission, [ticket.request for ticket in tickets])

    def _step(self) -> None:
        self._steps += 1
        try:
            ended = [(network, decoder.step()) for network, decoder in self._decoders.items()]
        except Exception as error:
            self._give_up(self._abandon(), error)
            return
        for network, found in ended:
            for number, hypotheses in found.items():
                ticket, choice, _ = self._running.pop((network, number))
                self._agenda.answer(ticket, Decoded(hypotheses, choice))

    def _abandon(self) -> list[Ticket]:
        tickets, self._running, self._decoders = [own.ticket for own in self._running.values()], {}, {}
        return tickets

    def _give_up(self, tickets: list[Ticket], error: Exception) -> None:
        """If memory ran out, these go back, to be taken half as many at a time."""
        if not isinstance(error, batches.OUT_OF_MEMORY):
            self._agenda.fail(tickets, error)
        elif len(tickets) == 1:
            self._agenda.fail(tickets, Error(batches.TOO_LARGE))
        else:
            self._room = sum(ticket.request.size for ticket in tickets) // 2
            self._agenda.put(tickets)
