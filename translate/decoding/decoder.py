"""The one decoder: admit sentences, step, retire. Sentences may join and leave between any two steps."""

from collections.abc import Sequence

import numpy as np
import torch

from translate.models.codec import Source
from translate.networks.interface import Network, Reading

from .beam import Beams, Search
from .guide import Guide
from .hypotheses import Hypothesis
from .rules import Rules


class Decoder:
    """All running sentences share each pass through the network, and none changes another's result.

    A sentence is known by its ticket. Use a decoder from one thread at a time.
    """

    def __init__(self, network: Network) -> None:
        self.stepper = network.stepper()
        self._running: dict[range, Beams] = {}  # By the tickets of one admission, in the order of their rows.
        self._issued = 0

    def __len__(self) -> int:
        """How many sentences are running."""
        return sum(len(np.unique(beams.sentences)) for beams in self._running.values())

    @torch.inference_mode()
    def admit(
        self,
        reading: Reading,
        sources: Sequence[Source],
        *,
        rules: Rules,
        search: Search,
        guide: Guide | None = None,
        rivals: Sequence[int] = (),
    ) -> range:
        """Start on sources that this decoder's network has read. Returns their tickets.

        After them it may have read `rivals`, given here by the sources that they belong to.
        """
        tickets = range(self._issued, self._issued + len(sources))
        self.stepper.admit(reading)
        self._running[tickets], self._issued = Beams(sources, rules, search, guide, rivals), tickets.stop
        return tickets

    @torch.inference_mode()
    def step(self) -> dict[int, list[Hypothesis]]:
        """Extend every running sentence by a token. Those that end retire, with their hypotheses, best first."""
        if not self._running:
            return {}
        upload = self.stepper.upload()
        inputs = np.concatenate([beams.prepare(upload) for beams in self._running.values()])
        queries, logits = self.stepper.step(inputs, upload)
        return self._keep([beams.advance(queries[rows], logits[rows]) + rows.start for _, beams, rows in self._rows()])

    @torch.inference_mode()
    def retire(self, ticket: int) -> list[Hypothesis]:
        """End a sentence early. Returns the hypotheses that it has finished, which may be none."""
        kept = [beams.drop(ticket - tickets.start) + rows.start for tickets, beams, rows in self._rows()]
        return self._keep(kept).get(ticket, []) if kept else []

    def finish(self) -> dict[int, list[Hypothesis]]:
        """Step until nothing runs."""
        ended: dict[int, list[Hypothesis]] = {}
        while self._running:
            ended |= self.step()
        return ended

    def _rows(self) -> list[tuple[range, Beams, slice]]:
        found, start = [], 0
        for tickets, beams in self._running.items():
            found.append((tickets, beams, slice(start, start := start + len(beams))))
        return found

    def _keep(self, rows: list[np.ndarray]) -> dict[int, list[Hypothesis]]:
        self.stepper.keep(np.concatenate(rows))
        ended = {tickets[at]: own for tickets, beams in self._running.items() for at, own in beams.collect().items()}
        self._running = {tickets: beams for tickets, beams in self._running.items() if len(beams.sentences)}
        return ended
