"""Length-sorted batches, sized by tokens, that run side by side and split when memory runs out."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from translate.errors import Error

T = TypeVar("T")
OUT_OF_MEMORY = torch.OutOfMemoryError, MemoryError
TOO_LARGE = "Out of memory on a single sentence. Use a smaller beam or n, or another device."
_MOST_LANES = 4  # More would mostly wait for the interpreter.


def by_length(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Group indices, longest first, so that no batch holds more than `tokens` once padded."""
    batches: list[list[int]] = []
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if not batches or (len(batches[-1]) + 1) * lengths[batches[-1][0]] > tokens:
            batches.append([])
        batches[-1].append(i)
    return batches


def within_memory(work: Callable[[list[Any]], list[T]], batch: list[Any]) -> list[T]:
    """Return `work(batch)`, one result an item, halving the batch for as long as memory runs out."""
    try:
        return work(batch)
    except OUT_OF_MEMORY:
        if len(batch) == 1:
            raise Error(TOO_LARGE) from None
    # Retry outside the handler, whose traceback keeps the failed attempt's tensors alive.
    half = len(batch) // 2
    return within_memory(work, batch[:half]) + within_memory(work, batch[half:])


def lanes(device: torch.device) -> int:
    """How many batches run side by side. A few CPU cores take one each, which keeps them busier than sharing one."""
    threads = torch.get_num_threads()
    return threads if device.type == "cpu" and threads <= _MOST_LANES else 1


def side_by_side(work: Callable[[list[int]], T], plan: list[list[int]], device: torch.device) -> Iterator[T]:
    """Yield the result of each batch, in order."""
    if not 1 < lanes(device) <= len(plan):
        yield from map(work, plan)
        return
    pool = single_threaded(lanes(device))
    try:
        yield from pool.map(work, plan)
    finally:
        pool.shutdown(cancel_futures=True)


def in_batches(
    work: Callable[[list[int]], list[T]], lengths: Sequence[int], tokens: int, device: torch.device
) -> list[T]:
    """One result for each index."""
    plan = by_length(lengths, tokens)
    if 1 < lanes(device) <= len(plan) < 4 * lanes(device):  # Smaller batches end more evenly.
        plan = by_length(lengths, tokens // 2)
    done = side_by_side(functools.partial(within_memory, work), plan, device)
    results = dict(zip(itertools.chain(*plan), itertools.chain(*done), strict=True))
    return [results[i] for i in range(len(lengths))]


def single_threaded(lanes: int) -> ThreadPoolExecutor:
    """A pool whose threads each keep torch, and so our kernels, to one core."""
    pool, barrier, threads = ThreadPoolExecutor(lanes), threading.Barrier(lanes), torch.get_num_threads()

    def settle(_: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its count.
        torch.set_num_threads(1)
        barrier.wait()

    list(pool.map(settle, range(lanes)))
    torch.set_num_threads(threads)  # It is also the default of threads that start later.
    return pool


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk
