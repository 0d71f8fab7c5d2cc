"""Decoding many pieces in batches: read, retrieve, search."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from translate.models.model import Model, Piece
from translate.networks.interface import Reading
from translate.retrieval.contrast import Caution, Contrast, Pressure
from translate.retrieval.matches import Match
from translate.retrieval.memory import Memory
from translate.retrieval.subsets import Subsets

from . import batches
from .beam import Search
from .decoder import Decoder
from .guide import Guide
from .hypotheses import Hypothesis

_USUAL_BEAM = 5  # That `Model.batch_tokens` is for. Wider beams get smaller batches.
_SUBSET_BYTES = {True: 512 << 20, False: 4 << 30}  # Of a batch, on a CPU or not. Usual batches take a tenth.


class Decoded(NamedTuple):
    hypotheses: list[Hypothesis]  # Best first.
    subset: list[str]  # The ids of the pairs that were searched, nearest first.
    matches: list[Match]  # The first of those as text.
    coverage: float


@dataclass(frozen=True)
class Schedule:
    model: Model
    memory: Memory
    pieces: Sequence[Piece]
    cautions: Sequence[Caution] | None = None  # One for each piece, on a further attempt.
    pressure: Pressure = field(default_factory=Pressure)

    def run(self, overlap: bool | None = None) -> Iterator[tuple[int, Decoded]]:
        """Yield each piece's index and output. With `overlap`, a thread prepares the next batch meanwhile."""
        if overlap is None:  # A CPU has nothing idle, and MPS cannot be driven from two threads.
            overlap = self.model.device.type == "cuda"
        settings = self.memory.settings
        tokens = settings.batch_tokens or self.model.batch_tokens * _USUAL_BEAM // max(_USUAL_BEAM, settings.beam)
        lengths = [len(piece.source.tokens) for piece in self.pieces]
        if overlap:
            return self._overlapped(batches.by_length(lengths, tokens))
        return batches.each(
            lambda batch: self._search(batch, *self._prepare(batch)), lengths, tokens, self.model.device
        )

    def _overlapped(self, plan: list[list[int]]) -> Iterator[tuple[int, Decoded]]:
        with ThreadPoolExecutor(1) as pool:
            ready: dict[int, Future[tuple[Reading, Subsets | None]]] = {}

            def work(batch: list[int]) -> list[Decoded]:
                # A half of a failed batch finds nothing ready, since the attempt took it.
                return self._search(
                    batch, *(ready.pop(batch[0]).result() if batch[0] in ready else self._prepare(batch))
                )

            for batch, following in zip(plan, [*plan[1:], None], strict=False):
                if following:
                    ready[following[0]] = pool.submit(self._prepare, following)
                yield from zip(batch, batches.within_memory(work, batch), strict=True)

    @torch.inference_mode()
    def _prepare(self, batch: list[int]) -> tuple[Reading, Subsets | None]:
        settings = self.memory.settings
        reading = self.model.network(settings.fast).read([self.pieces[i].source.tokens for i in batch])
        if settings.weight == 0:
            return reading, None
        texts = [self.pieces[i].text for i in batch]
        limit = _SUBSET_BYTES[self.model.device.type == "cpu"] if len(batch) > 1 else None  # Past it, the batch halves.
        return reading, self.memory.retrieve(texts, self.model.vectors(reading, texts), limit=limit)

    @torch.inference_mode()
    def _search(self, batch: list[int], reading: Reading, subsets: Subsets | None) -> list[Decoded]:
        settings = self.memory.settings
        search = Search(
            width=settings.beam,
            length_penalty=settings.length_penalty,
            prune=settings.fast,
            length_ratio=self.memory.length_ratio,
        )
        network = self.model.network(settings.fast)
        decoder, sources = Decoder(network), [self.pieces[i].source for i in batch]
        guide: Guide | None = subsets
        if subsets and self.cautions:
            guide = Contrast(subsets, self.model, network, [self.cautions[i] for i in batch], self.pressure)
        tickets = decoder.admit(reading, sources, rules=self.model.rules, search=search, guide=guide)
        ended = decoder.finish()
        if not subsets:
            return [Decoded(ended[ticket], [], [], 0.0) for ticket in tickets]
        return list(
            map(Decoded, map(ended.__getitem__, tickets), subsets.ids, subsets.matches, subsets.coverage.tolist())
        )
