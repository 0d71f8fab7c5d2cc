"""Exclusive locks on files, between threads and processes alike."""

import fcntl
import functools
import io
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from kvstore.errors import Busy, InvalidArgument

P = ParamSpec("P")
T = TypeVar("T")
_held: "weakref.WeakSet[io.FileIO]" = weakref.WeakSet()


def locked(path: Path, timeout: float | None = None) -> io.FileIO:
    """Lock a file, creating it if need be, until the result is closed. Its holder may remove the file.

    Waits up to `timeout` seconds (None: without limit) in the kernel's queue, and then raises `Busy`. The result is
    a plain file, whose `with` block no Ctrl-C can leave half done.
    """
    if timeout is not None and math.isnan(timeout):
        raise InvalidArgument("The time to wait for another writer must be a number of seconds, not NaN.")
    deadline = math.inf if timeout is None or timeout < 0 else time.monotonic() + timeout
    while True:
        file = None
        try:
            _held.add(file := io.FileIO(path, "a"))
            if not _acquire(file, deadline - time.monotonic()):
                raise Busy(f"Another writer holds {path.parent}; try again when it has finished.")
            if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                return file
        except FileNotFoundError:
            if file is None:
                raise
        except BaseException:
            if file is not None:
                file.close()
            raise
        file.close()  # It was removed or moved while we waited.


def _acquire(file: io.FileIO, seconds: float) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if seconds < threading.TIMEOUT_MAX else 0))
    except BlockingIOError:
        return seconds > 0 and _queue(file, seconds)
    return True


def _queue(file: io.FileIO, seconds: float) -> bool:
    """Wait in a thread, since `flock` has no time limit and polling would lose every turn to those who block."""
    _held.add(twin := io.FileIO(os.dup(file.fileno()), "a"))
    turn: Future[None] = Future()

    def wait() -> None:
        try:
            with twin:  # If the caller has given up, closing the twin unlocks.
                fcntl.flock(twin, fcntl.LOCK_EX)
            turn.set_result(None)
        except OSError as error:
            turn.set_exception(error)

    threading.Thread(target=wait, daemon=True).start()
    try:
        turn.result(seconds)
    except TimeoutError:
        return False
    return True


class _Exit:
    """The `__exit__` of a `_Block`. A `with` statement takes it before it enters, and drops it however it ends."""

    def __get__(self, block: "_Block[Any] | None", _: type) -> Callable[..., Any]:
        if block is None:
            return _Block.leave
        leave = functools.partial(_Block.leave, block)
        if not block.steps.gi_suspended:
            weakref.finalize(leave, _abandon, block.steps).atexit = False
        return leave


def _abandon(steps: Any) -> None:
    if steps.gi_suspended:
        steps.close()


class _Block(Generic[T]):
    def __init__(self, steps: Iterator[T]) -> None:
        self.steps: Any = steps
        self._manager = contextmanager(lambda: steps)()

    def __enter__(self) -> T:
        return self._manager.__enter__()

    def leave(self, *error: Any) -> bool | None:
        return self._manager.__exit__(*error)

    __exit__ = _Exit()


def releasing(function: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """`contextmanager`, for a generator that holds a lock.

    A Ctrl-C just as the block begins or ends would leave the generator suspended for as long as the traceback is
    kept, which at a prompt is until the next error. This closes it as soon as the `with` statement is left.
    """

    @functools.wraps(function)
    def block(*arguments: P.args, **options: P.kwargs) -> Any:
        return _Block(function(*arguments, **options))

    return block


def _leave_to_parent() -> None:
    for file in list(_held):
        file.close()


os.register_at_fork(after_in_child=_leave_to_parent)
