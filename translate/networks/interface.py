"""What decoding and building ask of a network."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from .logits import Logits
from .transfers import Upload

Tokens = list[int]


class Reading(Protocol):
    """A batch of sources that the network has read. Either `force` it once, or admit it to a `Stepper`."""

    @property
    def vectors(self) -> torch.Tensor:
        """(B, D) float32: the mean of the last encoder layer (AvgEnc)."""

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, Logits | None]:
        """Teacher-force each sentence's decoder inputs; return packed keys (R, D) and, if asked, logits (R, V)."""


class Stepper(Protocol):
    """R rows that grow by a token a step. Each continues one source, and has a length of its own."""

    def admit(self, reading: Reading) -> None:
        """Add an empty row for each source, after the present rows."""

    def upload(self) -> Upload:
        """To which others may add their indices, before it is given to `step`."""

    def step(self, tokens: np.ndarray, upload: Upload | None = None) -> tuple[torch.Tensor, Logits]:
        """Extend each row by its token; return queries (R, D), and logits (R, V)."""

    def keep(self, rows: np.ndarray) -> None:
        """Go on with copies of these rows, in the order of their sources, and free what only the others needed."""


class Network(Protocol):
    pads: bool  # Every sentence of a batch takes the room of the longest.

    def read(self, sources: Sequence[Tokens]) -> Reading: ...

    def stepper(self) -> Stepper: ...
