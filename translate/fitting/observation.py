"""What the network says about given translations, to which any memory's evidence can then be added."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch

from translate.building.teaching import Lesson, scores
from translate.decoding.guide import Rows
from translate.models.model import Model
from translate.networks.interface import Network
from translate.retrieval.memory import Memory
from translate.retrieval.mixing import Evidence


class Observation(NamedTuple):
    """A batch of R target tokens, with queries and base scores that do not depend on the memory."""

    texts: list[str]
    vectors: np.ndarray  # (B, any)
    rows: Rows
    targets: np.ndarray  # (R,)

    @classmethod
    @torch.inference_mode()
    def of(cls, model: Model, network: Network, lessons: Sequence[Lesson]) -> "Observation":
        texts = [lesson.text for lesson in lessons]
        reading = network.read([lesson.source.tokens for lesson in lessons])
        vectors = model.vectors(reading, texts)
        targets = [lesson.values for lesson in lessons]
        rows = Rows.forced(targets, *scores(model, reading, lessons))
        return cls(texts, vectors, rows, np.concatenate(targets))

    @property
    def base(self) -> np.ndarray:
        """(R,) the base log-probability of each target."""
        return self.rows.scores.at(self.targets[:, None])[:, 0]

    def evidence(self, memory: Memory, exclude: Sequence[Collection[str]] | None = None) -> Evidence:
        return memory.retrieve(self.texts, self.vectors, exclude).evidence(self.rows)
