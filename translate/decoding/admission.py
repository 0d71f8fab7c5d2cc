"""Orders of one kind, made ready to join a decoder: read, retrieve, and choose how to search."""

from collections.abc import Sequence

import torch

from translate.retrieval.contrast import Contrast
from translate.retrieval.matches import Choice
from translate.retrieval.memory import Memory

from .beam import FAST, PRUNED, UNPRUNED, Search
from .decoder import Decoder
from .guide import Guide
from .scheduling import Order

_SUBSET_BYTES = {True: 512 << 20, False: 4 << 30}  # Of a batch, on a CPU or not. Usual batches take a tenth.


class Admission:
    @torch.inference_mode()
    def __init__(self, orders: Sequence[Order]) -> None:
        self._orders, self._memory = orders, orders[0].memory
        memory, pieces = self._memory, [order.piece for order in orders]
        self.network = memory.network
        cautions = [order.caution for order in orders if order.caution]
        self._rivals = [at for at, caution in enumerate(cautions) for _ in caution.rivals]
        sources = [piece.source for piece in pieces] + [rival for caution in cautions for rival in caution.rivals]
        self._reading = self.network.read([source.tokens for source in sources])
        self._guide: Guide | None = None
        self.choices = [Choice([], [], 0.0)] * len(orders)
        if memory.settings.weight == 0:
            return
        self.choices = self._choose()
        limit = _SUBSET_BYTES[memory.device.type == "cpu"] if len(orders) > 1 else None  # Past it, the batch halves.
        self._guide = subsets = memory.fetch(self.choices, pieces, limit)
        if cautions:
            self._guide = Contrast(subsets, memory.model, cautions)

    def _choose(self) -> list[Choice]:
        """Each order keeps to its own memory's pairs, whatever the others may see."""
        orders, model = self._orders, self._memory.model
        chosen = {at: order.choice for at, order in enumerate(orders) if order.choice}
        by_memory: dict[Memory, list[int]] = {}
        for at, order in enumerate(orders):
            if at not in chosen:
                by_memory.setdefault(order.memory, []).append(at)
        if by_memory:
            vectors = model.vectors(self._reading, [order.piece.text for order in orders])
            for memory, own in by_memory.items():
                chosen |= zip(own, memory.choose([orders[at].piece.text for at in own], vectors[own]), strict=True)
        return [chosen[at] for at in range(len(orders))]

    def enter(self, decoder: Decoder) -> range:
        """Returns the decoder's tickets."""
        memory, settings = self._memory, self._memory.settings
        prunes = settings.fast or (settings.precision != "float32" and memory.device.type == "cpu")
        hurries = settings.fast and not self._orders[0].caution  # Pressure needs room for other wordings.
        search = Search(
            width=settings.beam,
            length_penalty=settings.length_penalty,
            pruning=FAST if hurries else PRUNED if prunes else UNPRUNED,
            length_ratio=memory.length_ratio,
        )
        sources = [order.piece.source for order in self._orders]
        return decoder.admit(
            self._reading, sources, rules=memory.model.rules, search=search, guide=self._guide, rivals=self._rivals
        )
