"""The beams of sentences that were admitted together: score, mix, select, retire."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

import kvstore
from translate.models.codec import Source
from translate.networks.logits import Logits
from translate.networks.transfers import Upload

from .guide import Guide, Mixture, Rows, Twins, paired
from .hypotheses import TRACE, Hypothesis, traced
from .rules import History, Rules
from .scores import Scores
from .selection import COLUMN, ROW, TOKEN, Policy, advance, distinct

# A stored translation of half the source invites an early end, so ending before this share of the expected length
# costs nats: so many for each factor of e, up to a limit. Chosen on dev data.
_SHORT, _STEEPNESS, _MOST_COST = 0.8, 10, 4
_MOST_ENDS = 8  # A vocabulary may join the line break to hundreds of tokens, of which few are likely at once.


class Pruning(NamedTuple):
    margin: float = math.inf  # Nats by which a beam may trail the best.
    reach: float = math.inf  # A running beam is expected to grow to at most this many times its length.
    span: int = 0  # Of two beams whose last so many tokens are the same, the worse is dropped.


UNPRUNED, PRUNED, FAST = Pruning(), Pruning(1.2, 1.3, 3), Pruning(0.7, 1.1, 1)  # Chosen on dev data.


@dataclass(frozen=True)
class Search:
    width: int = 1
    length_penalty: float = 1.0
    pruning: Pruning = UNPRUNED
    length_ratio: float = 0.0  # Usual target tokens for each source token. With it, an early end has a cost.
    random: torch.Generator | None = None  # Samples each token, at width 1.


class Beams:
    """R rows, sorted by sentence. A sentence has up to `width`, and none once it has ended.

    After them the network has their twins, for each of the `rivals`, which are given by their sentences.
    """

    def __init__(
        self, sources: Sequence[Source], rules: Rules, search: Search, guide: Guide | None, rivals: Sequence[int] = ()
    ) -> None:
        self.sentences = np.arange(len(sources))  # (R,)
        self._rivals = np.array(rivals, np.int64)
        self._twins = paired(self._rivals, self.sentences)
        self._sources, self._rules, self._search, self._guide = sources, rules, search, guide
        self._prefixes = np.array([source.prefix for source in sources])  # (B, P)
        self._limits = np.array([source.limit for source in sources])
        self._short = np.array([_SHORT * search.length_ratio * source.size for source in sources], np.float32)
        self._processors = [rules.processors(source) for source in sources]
        self._ends = set(rules.ends.tolist())
        self._length = 1  # Decoder inputs so far, the next one included.
        self._trace, self._sums = np.zeros((len(sources), 0), TRACE), np.zeros(len(sources), np.float32)
        self._finished = np.full((len(sources), search.width), -np.inf, np.float32)
        self._ended: dict[int, list[tuple[float, np.ndarray, bool]]] = {at: [] for at in range(len(sources))}
        self._policy = Policy(
            # So many that `width` go on, even if every beam also ends.
            candidates=(1 + min(len(rules.ends), _MOST_ENDS)) * search.width,
            forced_end=rules.forced_end,
            length_penalty=float(search.length_penalty),
            margin=search.pruning.margin,
            reach=search.pruning.reach,
        )

    def __len__(self) -> int:
        """The network's rows."""
        return len(self.sentences) + len(self._twins[1])

    def prepare(self, upload: Upload) -> np.ndarray:
        """Plan the next search, and return what the network reads next."""
        self._find = self._guide and self._guide.plan(self.sentences, upload)
        if self._length <= self._prefixes.shape[1]:
            inputs = self._prefixes[self.sentences, self._length - 1]
        else:
            inputs = self._rules.alphabet.fed(self._trace["token"][:, -1])
        return np.append(inputs, inputs[self._twins[1]]) if len(self._rivals) else inputs

    def advance(self, queries: torch.Tensor, logits: Logits) -> np.ndarray:
        """Choose the next tokens, given the network's answer to `prepare`'s. Returns each new row's parent."""
        if not len(self._rivals):
            return self._advance(queries, logits, None)
        count = len(self.sentences)
        twins = Twins(self._twins[1], logits[count:]) if len(self) > count else None
        return self._with_twins(self._advance(queries[:count], logits[:count], twins), count)

    def _with_twins(self, parents: np.ndarray, count: int) -> np.ndarray:
        """The parents of the new rows among the `count` old ones, and then those of their twins."""
        old, self._twins = self._twins, paired(self._rivals, self.sentences)
        wanted = self._twins[0] * count + parents[self._twins[1]]
        return np.append(parents, count + np.searchsorted(old[0] * count + old[1], wanted))

    def _advance(self, queries: torch.Tensor, logits: Logits, twins: Twins | None) -> np.ndarray:
        length, self._length = self._length, self._length + 1
        if length < self._prefixes.shape[1]:
            return np.arange(len(self.sentences))
        try:
            found = self._find(queries) if self._find else None
        except kvstore.InvalidArgument:
            Scores.of(logits)  # Names the cause if that is NaN.
            raise
        scores = self._rules.score(logits, self._policy.candidates, self._search.width == 1, self._histories(), found)
        rows = Rows.stepped(self.sentences, queries, scores, self._trace["token"], twins)
        mixture = self._guide.consult(rows) if self._guide else Mixture.unguided(len(self.sentences))
        if self._search.random:
            scores = scores.only(mixture.dense(scores).exp().multinomial(1, generator=self._search.random))
        tokens, gains = mixture.candidates(scores)
        if mixture.bonus is not None:
            gains += mixture.bonus
        if self._search.random:
            gains = np.where(tokens == scores.tokens, gains, np.float32(-np.inf))
        picks, values, going = advance(
            tokens,
            self._with_early_end_cost(tokens, gains),
            self._sums,
            self.sentences,
            self._limits,
            self._rules.ends,
            self._finished,
            length,
            self._policy,
        )
        parents, trace = picks[:, ROW], traced(self._trace, picks, mixture, scores)
        for at in range(going, len(picks)):
            cut = picks[at, COLUMN] < 0 or int(picks[at, TOKEN]) not in self._ends
            self._ended[self.sentences[parents[at]]].append((float(values[at]), trace[at].copy(), bool(cut)))
        self.sentences, self._trace, self._sums = self.sentences[parents[:going]], trace[:going], values[:going]
        if going < 2 or not self._search.pruning.span:
            return parents[:going]
        return parents[self._keep(distinct(self._trace["token"], self.sentences, self._search.pruning.span))]

    def drop(self, sentence: int) -> np.ndarray:
        """End a sentence now. Returns the rows that stay."""
        count = len(self.sentences)
        return self._with_twins(self._keep(np.flatnonzero(self.sentences != sentence)), count)

    def _keep(self, rows: np.ndarray) -> np.ndarray:
        self.sentences, self._trace, self._sums = self.sentences[rows], self._trace[rows], self._sums[rows]
        return rows

    def collect(self) -> dict[int, list[Hypothesis]]:
        """The hypotheses, best first, of each sentence that has ended since the last call."""
        collected = {}
        for sentence in sorted(self._ended.keys() - set(self.sentences.tolist())):
            best = sorted(self._ended.pop(sentence), key=lambda ending: -ending[0])[: self._search.width]
            collected[sentence] = [Hypothesis.of(score, trace, cut, self._guide) for score, trace, cut in best]
        return collected

    def _with_early_end_cost(self, tokens: np.ndarray, gains: np.ndarray) -> np.ndarray:
        written = self._trace.shape[1] + 1
        if written >= self._short.max():
            return gains
        cost = (_STEEPNESS * np.log((self._short[self.sentences] / written).clip(1))).clip(max=_MOST_COST)
        return gains - cost[:, None] * (tokens[..., None] == self._rules.ends).any(2)

    def _histories(self) -> list[History]:
        if not any(self._processors):
            return []
        histories = []
        runs = np.unique(self.sentences, return_index=True, return_counts=True)
        for sentence, first, count in zip(*runs, strict=True):
            source, rows = self._sources[sentence], slice(first, first + count)
            start = np.tile(self._rules.context(source) + source.prefix[1:], (count, 1))
            histories.append(History(rows, np.hstack([start, self._trace["token"][rows]]), self._processors[sentence]))
        return histories
