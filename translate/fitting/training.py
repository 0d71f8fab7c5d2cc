"""Fitting the combiner, by the likelihood of tokens that the store was not allowed to find."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from translate.retrieval.combiner import Combiner
from translate.retrieval.subsets import Subsets

from .observation import Observation

_BATCH = 256  # Tokens in a step.
_NEVER = -1e4  # Stands for the logarithm of 0, and keeps gradients finite.


class Sample(NamedTuple):
    """R tokens with known right answers."""

    features: torch.Tensor  # (R, k, F) float16
    odds: torch.Tensor  # (R, k) logarithms, by the plain mixer
    right: torch.Tensor  # (R, k) whether a neighbour has the right token
    base: torch.Tensor  # (R,) its base log-probability

    @classmethod
    def of(cls, seen: Observation, subsets: Subsets) -> "Sample":
        assert subsets.correction
        ballot = subsets.plain_ballot(seen.rows)
        with np.errstate(divide="ignore"):
            odds = np.log(ballot.odds).clip(_NEVER).astype(np.float32)
        features = subsets.correction.features(seen.rows, ballot).astype(np.float16)
        arrays = features, odds, ballot.neighbours.values == seen.targets[:, None], seen.base.clip(_NEVER)
        return cls._make(map(torch.from_numpy, arrays))

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        return cls._make(map(torch.cat, zip(*parts, strict=True)))

    def loss(self, combiner: Combiner) -> torch.Tensor:
        """The mean negative log-likelihood of the mixture. The network's own say has odds of 1."""
        odds, base = self.odds + combiner(self.features.float()), self.base[:, None]
        right = torch.cat([odds.masked_fill(~self.right, _NEVER), base], 1).logsumexp(1)
        return (torch.cat([odds, torch.zeros_like(base)], 1).logsumexp(1) - right).mean()


@torch.inference_mode(False)
@torch.enable_grad()
def train(start: Combiner, sample: Sample, *, epochs: int, rate: float) -> Combiner:
    """Adam from `start`, with a rate that falls to nothing. Few tokens mean few steps, and so little change."""
    trained = Combiner([matrix.clone().requires_grad_() for matrix in start.matrices])
    optimizer, random = torch.optim.Adam(trained.matrices, rate), torch.Generator().manual_seed(0)
    steps = epochs * len(sample.base) // _BATCH
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)  # After a short warm-up.
        rows = torch.randint(len(sample.base), (_BATCH,), generator=random)
        optimizer.zero_grad()
        Sample._make(column[rows] for column in sample).loss(trained).backward()
        optimizer.step()
    return Combiner([matrix.detach() for matrix in trained.matrices])
