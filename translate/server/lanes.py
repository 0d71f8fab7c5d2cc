"""The running batches that all requests join."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from translate.decoding import batches
from translate.decoding.engine import Engine
from translate.decoding.scheduling import Task
from translate.progress import Progress, quiet

from .refusals import Refusal

T = TypeVar("T")
_FEW = 24  # Sentences of a call that somebody is waiting for. Weblate sends up to 20 strings.
_BULK_TOKENS = 512  # In a document's batch on a CPU: a step of it is the longest that a sentence shares its core.
_LONGEST_PAUSE = 0.1  # Seconds between a document's steps, so that it ends under any load.
_LONGEST_HUSH = 0.06  # Seconds that translation stands still for a commit.


class Lanes:
    """Documents have an engine of their own, which steps aside while short requests run."""

    def __init__(self, device: torch.device) -> None:
        count = batches.lanes(device)
        self._hush, self._hush_ends, self._next_hush = threading.Event(), 0.0, 0.0
        self._urgent = self._bulk = Engine(count, pause=self._keep_still)
        if device.type != "mps":  # That cannot be driven from two threads.
            most = _BULK_TOKENS if device.type == "cpu" else 8 * _BULK_TOKENS
            self._bulk = Engine(count, most, self.give_way)

    def engine(self, sentences: int) -> Engine:
        return self._urgent if sentences <= _FEW else self._bulk

    def give_way(self) -> None:
        self._urgent.rest(_LONGEST_PAUSE)
        self._keep_still()

    @contextmanager
    def hushed(self) -> Iterator[None]:
        """Hold the lanes, though never for more than half of the time.

        A commit makes hundreds of system calls, and beside busy lanes it waits for the interpreter after each.
        """
        over = threading.Event()
        if granted := (start := time.monotonic()) >= self._next_hush:
            self._hush, self._hush_ends, self._next_hush = over, start + _LONGEST_HUSH, start + 2 * _LONGEST_HUSH
        try:
            yield
        finally:
            over.set()
            if granted and self._hush is over:
                self._next_hush = start + 2 * min(time.monotonic() - start, _LONGEST_HUSH)

    def _keep_still(self) -> None:
        if (left := self._hush_ends - time.monotonic()) > 0:
            self._hush.wait(left)

    def close(self) -> None:
        self._bulk.close()
        self._urgent.close()


@dataclass(frozen=True)
class Visit:
    """One request's runner, which drops its sentences once the client has left."""

    lanes: Lanes
    left: threading.Event

    def run(self, tasks: Sequence[Task[T]], progress: Progress = quiet) -> list[T]:
        self._check()
        return self.lanes.engine(len(tasks)).run(tasks, self._check)

    def _check(self, *_: object) -> None:
        if self.left.is_set():
            raise Refusal(400, "The client has left.")
