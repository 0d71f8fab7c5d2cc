"""One step of beam search, compiled. It selects and stops as `transformers.generate` does."""

from typing import NamedTuple

import numpy as np

from kvstore.kernels.compiling import kernel

ROW, COLUMN, TOKEN = range(3)  # Of a pick. Its column is -1 where its token is forced.


class Policy(NamedTuple):
    candidates: int  # How many to rank for a sentence.
    forced_end: int  # The token to write at the length limit, or -1.
    length_penalty: float
    margin: float  # A candidate that trails the best by more is dropped.
    reach: float  # A running beam is expected to grow to at most this many times its length.


@kernel
def _offer(ranked: np.ndarray, picks: np.ndarray, total: float, row: int, column: int, token: int) -> None:
    """Insert a candidate into a sentence's descending list, unless it is there already."""
    for at in range(len(ranked)):
        if ranked[at] > -np.inf and picks[at, ROW] == row and picks[at, TOKEN] == token:
            return
    at = len(ranked) - 1
    while at and ranked[at - 1] < total:
        ranked[at] = ranked[at - 1]
        for field in range(3):
            picks[at, field] = picks[at - 1, field]
        at -= 1
    ranked[at], picks[at, ROW], picks[at, COLUMN], picks[at, TOKEN] = total, row, column, token


@kernel
def _finish(finished: np.ndarray, score: float) -> bool:
    """Record an ended hypothesis; return whether it is among the sentence's best."""
    at = len(finished) - 1
    if score <= finished[at]:
        return False
    while at and finished[at - 1] < score:
        finished[at] = finished[at - 1]
        at -= 1
    finished[at] = score
    return True


@kernel
def _is_open(finished: np.ndarray, leader: float, length: int, limit: float, penalty: float) -> bool:
    """Whether the best running sum may still lead to a better translation."""
    if leader / length**penalty <= finished[-1]:
        return False
    # Without a guide's bonus sums only fall, so with the true length limit this bound never changes the result.
    return leader > 0 or leader / (limit if penalty > 0 else length) ** penalty > finished[0]


@kernel
def advance(
    tokens: np.ndarray,  # (R, C); of two entries for one token, the first counts.
    gains: np.ndarray,  # (R, C) log-probabilities
    sums: np.ndarray,  # (R,)
    sentences: np.ndarray,  # (R,) ascending
    limits: np.ndarray,  # (B,)
    ends: np.ndarray,
    finished: np.ndarray,  # (B, width) scores of ended hypotheses, best first; updated in place.
    length: int,
    policy: Policy,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return picks (P, 3), their values (P,) and how many go on. Those come first, with sums; the rest have ended,
    with scores."""
    width, rows = finished.shape[1], len(sentences)
    going, sums_going = np.empty((rows * width, 3), np.int64), np.empty(rows * width, np.float32)
    ended, scores = np.empty((rows * width, 3), np.int64), np.empty(rows * width, np.float32)
    ranked, picks = np.empty(policy.candidates, np.float32), np.empty((policy.candidates, 3), np.int64)
    row = kept = done = 0
    while row < rows:
        sentence, first = sentences[row], kept
        last = length >= limits[sentence]
        ranked.fill(-np.inf)
        while row < rows and sentences[row] == sentence:
            if last and policy.forced_end >= 0:
                if sums[row] > ranked[-1]:
                    _offer(ranked, picks, sums[row], row, -1, policy.forced_end)
            else:
                for c in range(tokens.shape[1]):
                    if sums[row] + gains[row, c] > ranked[-1]:
                        _offer(ranked, picks, sums[row] + gains[row, c], row, c, tokens[row, c])
            row += 1
        for rank in range(policy.candidates):
            if ranked[rank] == -np.inf or ranked[rank] < ranked[0] - policy.margin:
                break
            if last or picks[rank, TOKEN] in ends:
                score = np.float32(ranked[rank] / length**policy.length_penalty)
                if rank < width and _finish(finished[sentence], score):
                    ended[done], scores[done] = picks[rank], score
                    done += 1
            elif kept - first < width:
                going[kept], sums_going[kept] = picks[rank], ranked[rank]
                kept += 1
        horizon = min(limits[sentence], policy.reach * length)
        if kept > first and not _is_open(finished[sentence], sums_going[first], length, horizon, policy.length_penalty):
            kept = first
    return np.concatenate((going[:kept], ended[:done])), np.concatenate((sums_going[:kept], scores[:done])), kept


@kernel
def distinct(tokens: np.ndarray, sentences: np.ndarray, span: int) -> np.ndarray:
    """The rows that stay, given the (R, T) tokens of each sentence's beams, best first.

    A beam whose last `span` tokens are a better one's would only follow that to the end.
    """
    (rows, length), stays = tokens.shape, np.ones(len(tokens), np.bool_)
    for row in range(rows):
        for better in range(np.searchsorted(sentences, sentences[row]), row):
            same = 0
            while same < min(span, length) and tokens[row, length - 1 - same] == tokens[better, length - 1 - same]:
                same += 1
            stays[row] &= same < span
    return np.flatnonzero(stays)
