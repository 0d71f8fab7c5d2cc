"""What the network alone says at one step: the base distribution."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from translate.errors import ModelError
from translate.networks.logits import Logits, picked, summarize


@dataclass(frozen=True)
class Scores:
    """Base log-probabilities for R rows. Only the entries that are asked for are ever normalised."""

    logits: Logits  # (R, V)
    norms: np.ndarray  # (R,)
    top: np.ndarray  # (R, C) log-probabilities, descending
    tokens: np.ndarray  # (R, C)
    unknown: int | None  # The token whose probability a spelled-out character has. None bans those.

    @classmethod
    def of(
        cls,
        logits: Logits,
        count: int = 1,
        *,
        unknown: int | None = None,
        normalize: bool = True,
        removed: np.ndarray | float = -np.inf,
    ) -> Self:
        """`removed` is the log-mass of entries that are gone from `logits` and still count towards the norm."""
        norms, top, tokens = summarize(logits, count)
        if np.isnan(norms).any():
            raise ModelError("The model produced NaN. Its weights are damaged, or overflow on this device; try cpu.")
        norms = np.logaddexp(norms, removed) if normalize else np.zeros_like(norms)
        return cls(logits, norms, top - norms[:, None], tokens, unknown)

    def only(self, chosen: torch.Tensor) -> Self:
        """The same, with these (R, C) tokens in the place of the best."""
        tokens = chosen.cpu().numpy()
        return replace(self, top=self.at(tokens), tokens=tokens)

    def at(self, values: np.ndarray) -> np.ndarray:
        """(R, k) values -> their log-probabilities. Value -1 reads an arbitrary one."""
        spelled = values >= self.logits.shape[1]
        if not spelled.any():
            return picked(self.logits, values) - self.norms[:, None]
        found = picked(self.logits, np.where(spelled, self.unknown or 0, values)) - self.norms[:, None]
        return found if self.unknown is not None else np.where(spelled, -np.inf, found)
