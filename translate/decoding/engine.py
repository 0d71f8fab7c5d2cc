"""Running tasks on one lane or several, for one call or for all that a server gets."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import torch

from kvstore.kernels import parallel
from translate.progress import Progress, quiet

from . import batches
from .lane import Lane
from .scheduling import Agenda, Call, Task

T = TypeVar("T")
_FEWEST_TASKS = 12  # For a lane to each core. Fewer share each kernel.
_GLANCE = 0.05  # Seconds between reports of progress.
_STALL = 0.01  # Seconds. After a turn has waited so long for a core, kernels stay on one
_WARINESS, _LONGEST_WARY = 50, 10.0  # for so many times the wait, up to so many seconds.


class Runner(Protocol):
    def run(self, tasks: Sequence[Task[T]], progress: Progress = quiet) -> list[T]: ...


_shared: ContextVar[Runner | None] = ContextVar("runner", default=None)


@contextlib.contextmanager
def using(runner: Runner) -> Iterator[None]:
    """Give this thread's tasks to a runner that other threads use too."""
    token = _shared.set(runner)
    try:
        yield
    finally:
        _shared.reset(token)


def run(
    tasks: Sequence[Task[T]], device: torch.device, progress: Progress = quiet, overlap: bool | None = None
) -> list[T]:
    """Each task's result. With `overlap`, a thread prepares the next batch meanwhile."""
    if runner := _shared.get():
        return runner.run(tasks, progress)
    if overlap is None:  # A CPU has nothing idle, and MPS cannot be driven from two threads.
        overlap = device.type == "cuda"
    if not overlap and batches.lanes(device) > 1 and len(tasks) >= _FEWEST_TASKS:
        with contextlib.closing(Engine(batches.lanes(device))) as engine:
            return engine.run(tasks, progress)
    with ThreadPoolExecutor(1) if overlap else contextlib.nullcontext() as helper:
        call = (agenda := Agenda()).add(tasks)
        return _outcome(call, Lane(agenda, helper=helper).turn, progress)


def _outcome(call: Call, proceed: Callable[[], object], progress: Progress) -> list[Any]:
    while call.open and not call.error:
        proceed()
        progress("Translating", len(call.results) - call.open, len(call.results))
    if call.error:
        raise call.error
    return call.results


class Engine:
    """Lanes on threads of their own. One that works alone gets all the cores. `pause` is called before each turn."""

    def __init__(self, lanes: int, most_tokens: int = 1 << 62, pause: Callable[[], object] = lambda: None) -> None:
        self._agenda, self._pause, self._cores = Agenda(), pause, parallel.cores()
        self._closed, self._working, self._wary_until = False, 0, 0.0
        self._pool = batches.single_threaded(lanes) if lanes > 1 else ThreadPoolExecutor(1)
        self._loops = [self._pool.submit(self._loop, Lane(self._agenda, lanes, most_tokens)) for _ in range(lanes)]

    def run(self, tasks: Sequence[Task[T]], progress: Progress = quiet) -> list[T]:
        """May be called from many threads. If `progress` raises, the tasks stop."""
        parallel.release()  # The caller's idle threads would halve the speed of a lane that has all the cores.
        call = self._agenda.add(tasks)

        def wait() -> None:
            call.ended.wait(_GLANCE)
            for loop in filter(Future.done, self._loops):
                raise loop.exception() or RuntimeError("The engine is closed.")

        try:
            return _outcome(call, wait, progress)
        except BaseException as error:
            self._agenda.cancel(call, error)
            while not (call.ended.wait(_GLANCE) or any(map(Future.done, self._loops))):
                pass  # A lane may still be reading the caller's snapshot.
            raise

    def rest(self, timeout: float) -> None:
        """Wait until no lane works, or for so many seconds."""
        with self._agenda.changed:
            self._agenda.changed.wait_for(lambda: not self._working, timeout)

    def close(self) -> None:
        with self._agenda.changed:
            self._closed = True
            self._agenda.changed.notify_all()
        self._pool.shutdown()

    def _loop(self, lane: Lane) -> None:
        changed = self._agenda.changed
        while True:
            with changed:
                changed.wait_for(lambda: self._closed or self._agenda.waits())
                if self._closed:
                    return
                self._working += 1
            while not self._closed and (lane.busy or self._agenda.waits()):
                self._pause()
                self._turn(lane)
            parallel.release()
            with changed:
                self._working -= 1
                changed.notify_all()

    def _turn(self, lane: Lane) -> None:
        """Beside other busy processes, threads that share a kernel mostly wait for each other."""
        start, used = time.monotonic(), time.thread_time()
        parallel.allow(self._cores if (alone := self._working == 1 and start >= self._wary_until) else 1)
        lane.turn()
        end, used = time.monotonic(), time.thread_time() - used
        if alone and (waited := end - start - used) > max(_STALL, used / 2):
            self._wary_until = end + min(_WARINESS * waited, _LONGEST_WARY)
