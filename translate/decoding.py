"""Decoding many sources in batches: read, retrieve, search."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from . import batches, beam
from .memory import Memory, Recall
from .models.codec import Source
from .models.model import Model
from .networks.interface import Reading, Tokens

_FAST_MARGIN = 1.2  # Nats. Chosen on dev data.


@dataclass(frozen=True)
class Decoding:
    model: Model
    memory: Memory
    texts: Sequence[str]  # What sentence retrieval sees.
    sources: Sequence[Source]

    def run(self, overlap: bool | None = None) -> Iterator[tuple[int, Tokens]]:
        """Yield each source's index and output. With `overlap`, a thread prepares the next batch meanwhile."""
        if overlap is None:  # A CPU has nothing idle, and MPS cannot be driven from two threads.
            overlap = self.model.device.type == "cuda"
        settings = self.memory.settings
        tokens = settings.batch_tokens or self.model.batch_tokens * 5 // max(5, settings.beam)
        lengths = [len(source.tokens) for source in self.sources]
        if overlap:
            return self._overlapped(batches.by_length(lengths, tokens))
        return batches.each(
            lambda batch: self._search(batch, *self._prepare(batch)), lengths, tokens, self.model.device
        )

    def _overlapped(self, plan: list[list[int]]) -> Iterator[tuple[int, Tokens]]:
        with ThreadPoolExecutor(1) as pool:
            ready: dict[int, Future[tuple[Reading, Recall | None]]] = {}

            def work(batch: list[int]) -> list[Tokens]:
                # A half of a failed batch finds nothing ready, since the attempt took it.
                return self._search(
                    batch, *(ready.pop(batch[0]).result() if batch[0] in ready else self._prepare(batch))
                )

            for batch, following in zip(plan, [*plan[1:], None], strict=False):
                if following:
                    ready[following[0]] = pool.submit(self._prepare, following)
                yield from zip(batch, batches.within_memory(work, batch), strict=True)

    @torch.inference_mode()
    def _prepare(self, batch: list[int]) -> tuple[Reading, Recall | None]:
        settings = self.memory.settings
        reading = self.model.network(settings.fast).read([self.sources[i].tokens for i in batch])
        if settings.weight == 0:
            return reading, None
        texts = [self.texts[i] for i in batch]
        return reading, self.memory.retrieve(texts, self.model.vectors(reading, texts))

    def _search(self, batch: list[int], reading: Reading, recall: Recall | None) -> list[Tokens]:
        settings, sources = self.memory.settings, [self.sources[i] for i in batch]
        consult, margin = recall.consult if recall else None, _FAST_MARGIN if settings.fast else np.inf
        how = settings.beam, settings.length_penalty, consult, margin, self.memory.length_ratio
        return beam.search(reading, sources, self.model.rules, *how)
