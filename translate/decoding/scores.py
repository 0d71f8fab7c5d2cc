"""What the network alone says at one step: the base distribution."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from translate.errors import ModelError
from translate.networks.logits import Logits, picked, summarize
from translate.networks.transfers import download

Found = tuple[Any, Any, Any]  # Distances, values and places of neighbours, each (R, k), on any device.


class Neighbours(NamedTuple):
    """The k nearest stored keys of each row. Padding has value -1."""

    distances: np.ndarray  # (R, k) ascending
    values: np.ndarray  # (R, k)
    places: np.ndarray  # (R, k) for `Guide.origins`
    base: np.ndarray  # (R, k) the base log-probability of each value


@dataclass(frozen=True)
class Scores:
    """Base log-probabilities for R rows. Only the entries that are asked for are ever normalised."""

    logits: Logits  # (R, V)
    norms: np.ndarray  # (R,)
    top: np.ndarray  # (R, C) log-probabilities, descending
    tokens: np.ndarray  # (R, C)
    unknown: int | None  # The token whose probability a spelled-out character has. None bans those.
    neighbours: Neighbours | None = None

    @classmethod
    def of(
        cls,
        logits: Logits,
        count: int = 1,
        *,
        unknown: int | None = None,
        normalize: bool = True,
        removed: Any = None,
        found: Found | None = None,
    ) -> Self:
        """`removed` is the log-mass of entries that are gone from `logits` and still count towards the norm.

        Neighbours that have been `found` come from the device in the same read.
        """
        asked = [] if found is None else [*found, picked(logits, found[1], unknown or 0)]
        norms, top, tokens, *rest = download([*summarize(logits, count), *asked, *[removed][: removed is not None]])
        if np.isnan(norms).any():
            raise ModelError(
                "The model produced NaN. Its weights are damaged, or overflow in this precision; try float32."
            )
        norms = norms if removed is None else np.logaddexp(norms, rest.pop())
        norms = norms if normalize else np.zeros_like(norms)
        made = cls(logits, norms, top - norms[:, None], tokens, unknown)
        return replace(made, neighbours=made._neighbours(*rest)) if rest else made

    def only(self, chosen: torch.Tensor) -> Self:
        """The same, with these (R, C) tokens in the place of the best."""
        tokens = chosen.cpu().numpy()
        return replace(self, top=self.at(tokens), tokens=tokens)

    def at(self, values: np.ndarray) -> np.ndarray:
        """(R, k) values -> their log-probabilities. Value -1 reads an arbitrary one."""
        return self._normalized(values, *download([picked(self.logits, values, self.unknown or 0)]))

    def of_found(self, found: Found) -> Neighbours:
        return self._neighbours(*download([*found, picked(self.logits, found[1], self.unknown or 0)]))

    def _neighbours(
        self, distances: np.ndarray, values: np.ndarray, places: np.ndarray, logits: np.ndarray
    ) -> Neighbours:
        return Neighbours(distances, values, places, self._normalized(values, logits))

    def _normalized(self, values: np.ndarray, logits: np.ndarray) -> np.ndarray:
        found = logits - self.norms[:, None]
        return found if self.unknown is not None else np.where(values < self.logits.shape[1], found, -np.inf)
