"""Length-sorted batches, sized by tokens, that split when memory runs out."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch

from .errors import Error

T = TypeVar("T")
OUT_OF_MEMORY = torch.OutOfMemoryError, MemoryError


def by_length(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Group indices, longest first, so that no batch holds more than `tokens` once padded."""
    batches: list[list[int]] = []
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if not batches or (len(batches[-1]) + 1) * lengths[batches[-1][0]] > tokens:
            batches.append([])
        batches[-1].append(i)
    return batches


def within_memory(work: Callable[[list[int]], list[T]], batch: list[int]) -> list[T]:
    """Return `work(batch)`, one result an index, halving the batch for as long as memory runs out."""
    try:
        return work(batch)
    except OUT_OF_MEMORY:
        if len(batch) == 1:
            raise Error("Out of memory on a single sentence. Use a smaller beam or n, or another device.") from None
    # Retry outside the handler, whose traceback keeps the failed attempt's tensors alive.
    half = len(batch) // 2
    return within_memory(work, batch[:half]) + within_memory(work, batch[half:])


def in_batches(work: Callable[[list[int]], list[T]], lengths: Sequence[int], tokens: int) -> list[T]:
    """Run `work` on every index, and return the results in index order."""
    results: dict[int, T] = {}
    for batch in by_length(lengths, tokens):
        results.update(zip(batch, within_memory(work, batch), strict=True))
    return [results[i] for i in range(len(lengths))]


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk
