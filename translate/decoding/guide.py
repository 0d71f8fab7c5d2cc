"""What the decoder tells a memory at each step, and what it gets back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch

from translate.networks.interface import Tokens
from translate.networks.logits import Logits, dense
from translate.networks.transfers import Upload

from .scores import Found, Neighbours, Scores


class Twins(NamedTuple):
    """Rows that have written the same tokens as some others, for a rival source."""

    rows: np.ndarray  # Whose twin each is.
    logits: Logits


def paired(rivals: np.ndarray, sentences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given the sentence of each rival and of each row: the rival and the row of each twin."""
    rival, row = np.nonzero(rivals[:, None] == sentences)
    return rival, row


class Rows(NamedTuple):
    """R unfinished translations, each about to take its next token."""

    sentences: np.ndarray  # (R,) ascending: which source of the batch each translates
    queries: torch.Tensor  # (R, D)
    scores: Scores
    written: np.ndarray  # (R, T) each row's tokens so far, after the forced ones
    lengths: np.ndarray  # (R,) how many of those count
    twins: "Twins | None" = None

    @classmethod
    def stepped(
        cls, sentences: np.ndarray, queries: torch.Tensor, scores: Scores, written: np.ndarray, twins: "Twins | None"
    ) -> "Rows":
        return cls(sentences, queries, scores, written, np.full(len(written), written.shape[1]), twins)

    @classmethod
    def forced(cls, targets: Sequence[Tokens], queries: torch.Tensor, scores: Scores) -> "Rows":
        """A row for each token of each target."""
        sizes = np.array([len(target) for target in targets])
        present = np.arange(sizes.max()) < sizes[:, None]
        table = np.zeros(present.shape, np.int64)
        table[present] = np.concatenate(targets)
        sentences, lengths = np.nonzero(present)
        return cls(sentences.copy(), queries, scores, table[sentences], lengths.copy())


class Mixture(NamedTuple):
    """The base distribution and the memory's, mixed. Only the neighbours' entries of a row are spelled out."""

    neighbours: Neighbours
    weight: np.ndarray  # (R,) lambda
    memory: np.ndarray  # (R, k) the memory's probability of each value, summed over the neighbours that have it
    mixed: np.ndarray  # (R, k) log-probability of each value; -inf for padding and banned tokens
    keep: np.ndarray  # (R,) log(1 - lambda), which every other token's log-probability gains
    bonus: np.ndarray | None = None  # What the beam adds to each of `candidates`, beside its log-probability.

    @classmethod
    def unguided(cls, rows: int) -> "Mixture":
        floats, whole, zeros = (
            np.zeros((rows, 0), np.float32),
            np.zeros((rows, 0), np.int64),
            np.zeros(rows, np.float32),
        )
        return cls(Neighbours(floats, whole, whole, floats), zeros, floats, floats, zeros)

    def candidates(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' values, then the best base tokens, with log-probabilities. The best are among them."""
        tokens = np.concatenate([self.neighbours.values, scores.tokens], 1)
        return tokens, np.concatenate([self.mixed, scores.top + self.keep[:, None]], 1)

    def log_probability(self, tokens: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Of one token a row, given its base log-probability."""
        found = np.where(self.neighbours.values == tokens[:, None], self.mixed, -np.inf)
        return np.maximum(found.max(1, initial=-np.inf), base + self.keep)

    def dense(self, scores: Scores) -> torch.Tensor:
        """(R, V) log-probabilities, with the bonus."""
        tokens, gains = self.candidates(scores)
        arrays = self.keep - scores.norms, tokens, gains if self.bonus is None else gains + self.bonus
        logits = dense(scores.logits)
        shift, listed, mixed = (torch.from_numpy(array).to(logits.device) for array in arrays)
        size = logits.shape[1]  # Padding and spelled-out characters go to a spare column.
        padded = torch.nn.functional.pad(logits + shift[:, None], (0, 1))
        columns = listed.masked_fill((listed < 0) | (listed > size), size)
        return padded.scatter_reduce_(1, columns, mixed, "amax", include_self=False)[:, :size]


class Guide(Protocol):
    """The memory, as one batch of sentences meets it."""

    def plan(self, sentences: np.ndarray, upload: Upload) -> Callable[[torch.Tensor], Found]:
        """Before a step: the search for these rows' queries, which `consult` then finds done in their scores."""

    def consult(self, rows: Rows) -> Mixture: ...

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The stored sentence's id, and the position in it, of neighbours that `consult` has returned."""
