"""What the network says about given translations, to which any memory's evidence can then be added."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch

from translate.building.teaching import Lesson, force
from translate.decoding.guide import Rows
from translate.decoding.scores import Scores
from translate.models.model import Model
from translate.retrieval.memory import Memory
from translate.retrieval.mixing import Evidence

BATCH_TOKENS = 768  # Bounds the logits, which have a row for every token.


class Observation(NamedTuple):
    """A batch of R target tokens, with queries and base scores that do not depend on the memory."""

    texts: list[str]
    vectors: np.ndarray  # (B, any)
    rows: Rows
    targets: np.ndarray  # (R,)

    @classmethod
    @torch.inference_mode()
    def of(cls, model: Model, lessons: Sequence[Lesson]) -> "Observation":
        texts = [lesson.text for lesson in lessons]
        reading = model.network().read([lesson.source.tokens for lesson in lessons])
        vectors = model.vectors(reading, texts)
        queries, logits = force(reading, lessons, logits=True)
        assert logits is not None
        sentences = np.repeat(np.arange(len(lessons)), [len(lesson.values) for lesson in lessons])
        rows = Rows(sentences, queries, Scores.of(logits, unknown=model.codec.alphabet.unknown))
        return cls(texts, vectors, rows, np.concatenate([lesson.values for lesson in lessons]))

    @property
    def base(self) -> np.ndarray:
        """(R,) the base log-probability of each target."""
        return self.rows.scores.at(self.targets[:, None])[:, 0]

    def evidence(self, memory: Memory, exclude: Sequence[Collection[str]] | None = None) -> Evidence:
        return memory.retrieve(self.texts, self.vectors, exclude).evidence(self.rows)
