"""What beam search and building ask of a network."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

Tokens = list[int]


class Reading(Protocol):
    """A batch of sources that the model has read. Either `force` it once, or `step` through it."""

    vectors: torch.Tensor  # (B, D) float32: the mean of the last encoder layer (AvgEnc).

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Teacher-force each sentence's decoder inputs; return packed keys (R, D) and, if asked, logits (R, V)."""

    def step(self, tokens: np.ndarray, parents: np.ndarray, sentences: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Extend row `parents[r]` of the last step by `tokens[r]`; return queries (R, D) and logits (R, V).

        The first step has one row for each sentence. `sentences` ascends. The next step may overwrite the logits.
        """


class Network(Protocol):
    def read(self, sources: Sequence[Tokens]) -> Reading: ...
