"""What the model and the memory say about given translations. Calibration and explanation start from this."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .memory import Memory
from .mixing import Evidence
from .models.model import Model
from .models.rules import Scores
from .teaching import Lesson, force

BATCH_TOKENS = 768  # Bounds the logits, which have a row for every token.


class Observation(NamedTuple):
    """A batch of R target tokens, with queries and model scores that do not depend on the memory."""

    texts: list[str]
    vectors: np.ndarray  # (B, any)
    sentences: np.ndarray  # (R,)
    targets: np.ndarray  # (R,)
    queries: torch.Tensor  # (R, D)
    scores: Scores

    @classmethod
    @torch.inference_mode()
    def of(cls, model: Model, lessons: Sequence[Lesson]) -> "Observation":
        texts = [lesson.text for lesson in lessons]
        reading = model.network().read([lesson.source.tokens for lesson in lessons])
        vectors = model.vectors(reading, texts)
        queries, logits = force(reading, lessons, logits=True)
        sentences = np.repeat(np.arange(len(lessons)), [len(lesson.values) for lesson in lessons])
        targets = np.concatenate([lesson.values for lesson in lessons])
        return cls(texts, vectors, sentences, targets, queries, Scores.of(logits, 1, model.codec.alphabet.unknown))

    @property
    def model(self) -> np.ndarray:
        """(R,) the model's log-probability of each target."""
        return self.scores.at(self.targets[:, None])[:, 0]

    def evidence(self, memory: Memory, exclude: Sequence[Collection[str]] | None = None) -> Evidence:
        return memory.retrieve(self.texts, self.vectors, exclude).evidence(self.queries, self.scores, self.sentences)
