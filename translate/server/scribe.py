"""The one thread that changes a store. Corrections that wait together share a commit."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from kvstore.kernels import parallel
from translate.building.adding import add_together
from translate.pairs import Owner, StoredPair
from translate.translator import Translator

from . import refusals
from .lanes import Lanes

T = TypeVar("T")
log = logging.getLogger("translate.server")
_GROUP = 64  # Pairs, beyond which a commit takes in no further request.


class _Waiting(NamedTuple):
    pairs: list[StoredPair]
    durable: Future[None]

    @property
    def slots(self) -> set[tuple[str, Owner]]:
        return {(pair.source, owner) for pair in self.pairs for owner in pair.owners}


class Scribe:
    def __init__(self, translator: Translator, lanes: Lanes) -> None:
        self._translator, self._lanes, self._thread = translator, lanes, ThreadPoolExecutor(1, "scribe")
        self._keeper = ThreadPoolExecutor(1, "upkeep")  # No correction waits while a grown store is fitted again.
        self._waiting: deque[_Waiting] = deque()
        self._places = threading.Semaphore(refusals.WRITES)

    def add(self, pairs: list[StoredPair]) -> None:
        """Returns once they are durable."""

        def commit() -> None:
            while not own.durable.done():
                with self._lanes.hushed():
                    self._commit(self._group())

        own = _Waiting(pairs, Future())
        self._in_turn(commit, own)
        own.durable.result()

    def change(self, work: Callable[[], T]) -> T:
        return self._in_turn(work)

    def close(self) -> None:
        self._thread.shutdown()
        self._keeper.shutdown()

    def _in_turn(self, work: Callable[[], T], *adds: _Waiting) -> T:
        if not self._places.acquire(blocking=False):
            raise refusals.busy()
        try:
            self._waiting.extend(adds)
            return self._thread.submit(work).result()
        finally:
            self._thread.submit(parallel.release)
            self._places.release()

    def _later(self, work: Callable[[], None]) -> None:
        self._keeper.submit(_keep_up, work)

    def _group(self) -> list[_Waiting]:
        """A second wording of a source waits for the next commit, in which it corrects the first."""
        group = [self._waiting.popleft()]
        slots = group[0].slots
        while self._waiting and len(slots) + len(more := self._waiting[0].slots) <= _GROUP and slots.isdisjoint(more):
            group.append(self._waiting.popleft())
            slots |= more
        return group

    def _commit(self, group: list[_Waiting]) -> None:
        errors: list[Exception | None]
        try:
            store, model = self._translator.store, self._translator.model
            errors = [*add_together(store, model, [add.pairs for add in group], self._later)]
        except Exception as error:
            if len(group) > 1:  # One customer's failure, and its message, must not become another's.
                for add in group:
                    self._commit([add])
                return
            errors = [error]
        for add, failure in zip(group, errors, strict=True):
            if failure:
                add.durable.set_exception(failure)
            else:
                add.durable.set_result(None)


def _keep_up(work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        log.error("The pairs are stored, but the store could not be fitted to them (%s).", type(error).__name__)
    parallel.release()
