"""The one beam search. It selects and stops as `transformers.generate` does, and keeps only live rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import njit

from .mixing import Mixture
from .models.codec import Source
from .models.rules import Rules, Scores
from .networks.interface import Reading, Tokens

# Given queries (R, D), the model's scores and each row's sentence, returns the memory's say.
Consult = Callable[[torch.Tensor, Scores, np.ndarray], Mixture]

# A stored translation of half the source invites an early end. Chosen on dev data; the cost is in nats.
_SHORT, _STEEPNESS, _MOST_COST = 0.8, 10, 4
_REACH = 1.3  # With a margin, a running beam is expected to grow to at most this many times its length.


@torch.inference_mode()
def search(
    reading: Reading,
    sources: Sequence[Source],
    rules: Rules,
    width: int,
    length_penalty: float = 1.0,
    consult: Consult | None = None,
    margin: float = np.inf,
    ratio: float = 0.0,
) -> list[Tokens]:
    """Return each sentence's best tokens after its prefix.

    A finite `margin` drops beams that trail by more. With the usual `ratio` of target to source tokens, ending
    well short of it has a cost.
    """
    prefixes = np.array([source.prefix for source in sources])  # (B, P)
    limits = np.array([source.limit for source in sources])
    short = np.array([_SHORT * ratio * source.size for source in sources], np.float32)
    sentences = parents = np.arange(len(sources))  # (R,) from here on
    for forced in prefixes.T[:-1]:
        reading.step(forced.copy(), parents, sentences)
    processors = [rules.processors(source) for source in sources]
    history, sums = prefixes, np.zeros(len(sources), np.float32)
    finished = np.full((len(sources), width), -np.inf, np.float32)  # Scores of ended hypotheses, best first.
    best: list[Tokens] = [[] for _ in sources]
    count = (1 + min(len(rules.ends), 8)) * width  # Enough that `width` go on, even if every beam also ends.
    reach = _REACH if margin < np.inf else np.inf
    while len(sentences):
        queries, logits = reading.step(rules.alphabet.fed(history[:, -1]), parents, sentences)
        beams = _beams(rules, sources, processors, sentences, history) if any(processors) else []
        scores = rules.score(logits, count, width == 1, beams)
        tokens, gains = scores.tokens, scores.top
        if consult:
            tokens, gains = consult(queries, scores, sentences).candidates(tokens, gains)
        if (written := history.shape[1] - prefixes.shape[1] + 1) < short.max():
            cost = (_STEEPNESS * np.log((short[sentences] / written).clip(1))).clip(max=_MOST_COST)
            gains = gains - cost[:, None] * (tokens[..., None] == rules.ends).any(2)
        settings = history.shape[1], count, rules.forced_end, float(length_penalty), float(margin), reach
        parents, tokens, sums, winners = _advance(
            tokens, gains, sums, sentences, limits, rules.ends, finished, *settings
        )
        for row, token in winners.tolist():
            best[sentences[row]] = [*history[row, prefixes.shape[1] :].tolist(), token]
        sentences, history = sentences[parents], np.concatenate([history[parents], tokens[:, None]], axis=1)
    return best


def _beams(
    rules: Rules, sources: Sequence[Source], processors: list[Any], sentences: np.ndarray, history: np.ndarray
) -> list[tuple[Any, ...]]:
    beams = []
    for sentence, first, count in zip(*np.unique(sentences, return_index=True, return_counts=True), strict=True):
        rows, context = slice(first, first + count), np.tile(rules.context(sources[sentence]), (count, 1))
        beams.append((rows, np.hstack([context, history[rows, 1:]]), processors[sentence]))
    return beams


@njit(nogil=True, cache=True)
def _offer(ranked: np.ndarray, picks: np.ndarray, total: float, row: int, token: int) -> None:
    """Insert a candidate into a sentence's descending list, unless it is there already."""
    for at in range(len(ranked)):
        if ranked[at] > -np.inf and picks[at, 0] == row and picks[at, 1] == token:
            return
    at = len(ranked) - 1
    while at and ranked[at - 1] < total:
        ranked[at], picks[at, 0], picks[at, 1] = ranked[at - 1], picks[at - 1, 0], picks[at - 1, 1]
        at -= 1
    ranked[at], picks[at, 0], picks[at, 1] = total, row, token


@njit(nogil=True, cache=True)
def _finish(finished: np.ndarray, score: float) -> bool:
    """Record an ended hypothesis; return whether it is the sentence's best."""
    at = len(finished) - 1
    if score <= finished[at]:
        return False
    while at and finished[at - 1] < score:
        finished[at] = finished[at - 1]
        at -= 1
    finished[at] = score
    return at == 0


@njit(nogil=True, cache=True)
def _is_open(finished: np.ndarray, leader: float, length: int, limit: float, penalty: float) -> bool:
    """Whether the best running sum may still lead to a better translation."""
    if leader / length**penalty <= finished[-1]:
        return False
    # Sums only fall, so with the true length limit this bound ends a sentence without changing its result.
    return leader > 0 or leader / (limit if penalty > 0 else length) ** penalty > finished[0]


@njit(nogil=True, cache=True)
def _advance(
    tokens: np.ndarray,  # (R, C); of two entries for one token, the first counts.
    gains: np.ndarray,  # (R, C) log-probabilities
    sums: np.ndarray,
    sentences: np.ndarray,
    limits: np.ndarray,
    ends: np.ndarray,
    finished: np.ndarray,
    length: int,
    count: int,
    forced_end: int,
    penalty: float,
    margin: float,
    reach: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the next rows' parents, tokens and sums, and the (row, token) of each new best ending."""
    width, rows = finished.shape[1], len(sentences)
    parents, chosen = np.empty(rows * width, np.int64), np.empty(rows * width, np.int64)
    totals, winners = np.empty(rows * width, np.float32), np.empty((rows, 2), np.int64)
    ranked, picks = np.empty(count, np.float32), np.empty((count, 2), np.int64)
    row = kept = won = 0
    while row < rows:
        sentence, first = sentences[row], kept
        last = length >= limits[sentence]
        ranked.fill(-np.inf)
        while row < rows and sentences[row] == sentence:
            forced = last and forced_end >= 0
            for c in range(1 if forced else tokens.shape[1]):
                total = sums[row] if forced else sums[row] + gains[row, c]
                if total > ranked[-1]:
                    _offer(ranked, picks, total, row, forced_end if forced else tokens[row, c])
            row += 1
        for rank in range(count):
            if ranked[rank] == -np.inf or ranked[rank] < ranked[0] - margin:
                break
            if last or picks[rank, 1] in ends:
                if rank < width and _finish(finished[sentence], np.float32(ranked[rank] / length**penalty)):
                    winners[won, 0], winners[won, 1] = picks[rank, 0], picks[rank, 1]
                    won += 1
            elif kept - first < width:
                parents[kept], chosen[kept], totals[kept] = picks[rank, 0], picks[rank, 1], ranked[rank]
                kept += 1
        horizon = min(limits[sentence], reach * length)
        if kept > first and not _is_open(finished[sentence], totals[first], length, horizon, penalty):
            kept = first
    return parents[:kept], chosen[:kept], totals[:kept], winners[:won]
