"""What the combiner is told about each neighbour. Nothing here knows a language, and nothing extra is stored.

Shapes: B sentences, S fetched pairs, N fetched tokens, R rows, k neighbours.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import literal_unroll, njit

import kvstore
from translate.decoding.guide import Rows
from translate.metadata import Calibration
from translate.models.model import Model, Piece
from translate.text import words

from .matches import READ, Match
from .mixing import Ballot, shares

# Fixed for a stored token and a sentence.
_OF_PAIR = "similarity", "recall", "precision", "unread", "rank", "length"
_OF_TOKEN = "in_source", "in_its_source", "digit", "end", "spread", "in_best", "local", "next_copied", "next_lost"
# These change at each step.
_OF_STEP = (
    *("distance", "lag", "base", "base_probability", "vote", "share", "siblings"),
    *("run", "whole_run", "recent", "shared", "written", "spent", "offset", "place_gap"),
)
_OF_ROW = (
    *("nearest", "weight", "confidence", "top_share", "top_in_source", "top_spread", "top_end"),
    *("coverage", "best", "progress", "size", "pairs", "digits_left"),
)
FEATURES = (*_OF_PAIR, *_OF_TOKEN, *_OF_STEP, *_OF_ROW)
_PAIR, _FIXED, _STEP = len(_OF_PAIR), len(_OF_PAIR + _OF_TOKEN), len(_OF_PAIR + _OF_TOKEN + _OF_STEP)
_SPAN = 8  # Tokens of the past that are compared with those before a neighbour.


class Ragged(NamedTuple):
    items: np.ndarray
    starts: np.ndarray  # One more than there are lists.

    @classmethod
    def of(cls, lists: Sequence[Sequence[float]], dtype: type = np.int64) -> "Ragged":
        return cls(np.fromiter(itertools.chain.from_iterable(lists), dtype), np.cumsum([0, *map(len, lists)]))


class _Tables(NamedTuple):
    stored: Ragged  # The values of each fetched pair.
    pairs: np.ndarray  # (B + 1,) each sentence's first fetched pair
    own: Ragged  # Each sentence as target tokens: what a translation may copy.
    expected: np.ndarray  # (B,) tokens in its translation
    coverage: np.ndarray  # (B,)
    digits: np.ndarray  # By token.
    ends: np.ndarray


class Features:
    """Of one batch's subsets."""

    def __init__(
        self,
        model: Model,
        subset: "kvstore.Subset",
        *,
        pieces: Sequence[Piece],
        counts: Sequence[int],
        matches: Sequence[list[Match]],
        coverage: np.ndarray,
        fitted: Calibration,
    ) -> None:
        self._scale, length_ratio = np.float32(fitted.scale), fitted.length_ratio
        distinct = list(dict.fromkeys(match.source for own in matches for match in own))
        copies = dict(zip(distinct, model.as_targets(distinct), strict=True))
        self._tables = _Tables(
            stored=Ragged(subset.values.cpu().numpy(), subset.offsets),
            pairs=np.cumsum([0, *counts]),
            own=Ragged.of([row[:-1] for row in model.codec.targets([piece.seen for piece in pieces])]),
            expected=np.array([(length_ratio or 1) * piece.source.size for piece in pieces], np.float32),
            coverage=coverage,
            digits=model.codec.digits,
            ends=model.rules.ends,
        )
        firsts, total = self._tables.pairs[:-1], sum(counts)
        pairs = np.zeros((total, _PAIR), np.float32)  # As `_OF_PAIR`. The kernel fills in the length.
        pairs[:, 3], pairs[:, 4] = 1, np.log1p(np.arange(total) - np.repeat(firsts, counts)) / 4
        sources: list[Sequence[int]] = [()] * total
        kept: list[Sequence[bool]] = [()] * total
        for piece, first, read in zip(pieces, firsts, matches, strict=True):
            own = set(words(piece.text))
            for at, match in enumerate(read, first):
                sources[at], kept[at] = copies[match.source], [word in own for word in match.words]
                recall = len(own.intersection(match.words)) / max(1, len(own))
                pairs[at, :4] = match.similarity, recall, sum(kept[at]) / max(1, len(kept[at])), 0
        self._fixed, self._pair_of = _fixed(self._tables, pairs, Ragged.of(sources), Ragged.of(kept, np.float32))

    def __call__(self, rows: Rows, plain: Ballot) -> np.ndarray:
        """(R, k, F), given the plain mixer's ballot. Padding gets zeros."""
        found, scores = plain.neighbours, rows.scores
        features = np.zeros((*plain.votes.shape, len(FEATURES)), np.float32)
        _of_step(
            features,
            tables=self._tables,
            fixed=self._fixed,
            pair_of=self._pair_of,
            sentences=rows.sentences,
            written=np.ascontiguousarray(rows.written),
            lengths=rows.lengths,
            top=scores.tokens[:, 0].copy(),
            confidence=np.exp(scores.top[:, 0]),
            distances=found.distances / self._scale,
            places=found.places,
            base=found.base,
            votes=plain.votes,
            memory=shares(found.values, plain.votes),
            weight=plain.weight,
        )
        return features


@njit(nogil=True, cache=True)
def _put(out: np.ndarray, at: int, features: tuple[float, ...]) -> None:
    for feature in literal_unroll(features):
        out[at] = feature
        at += 1


@njit(nogil=True, cache=True)
def _count(items: np.ndarray, start: int, stop: int, value: int) -> int:
    count = 0
    for at in range(start, stop):
        count += items[at] == value
    return count


@njit(nogil=True, cache=True)
def _has(lists: Ragged, number: int, value: int) -> bool:
    return _count(lists.items, lists.starts[number], lists.starts[number + 1], value) > 0


@njit(nogil=True, cache=True)
def _stamp(stamps: np.ndarray, lists: Ragged, number: int) -> None:
    """Afterwards `stamps[value] == number` says at once whether that list has a value."""
    for value in lists.items[lists.starts[number] : lists.starts[number + 1]]:
        if value < len(stamps):
            stamps[value] = number


@njit(nogil=True, cache=True)
def _is_digit(tables: _Tables, value: int) -> bool:
    return value < len(tables.digits) and tables.digits[value]


@njit(nogil=True, cache=True)
def _fixed(tables: _Tables, pairs: np.ndarray, sources: Ragged, kept: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """(N, fixed) features, and (N,) each token's pair. `kept` says which words of a source the sentence has too."""
    values, starts = tables.stored
    fixed, pair_of = np.zeros((len(values), _FIXED), np.float32), np.empty(len(values), np.int64)
    size = values.max() + 1 if len(values) else 0
    spread, last = np.zeros(size, np.float32), np.full(size, -1)  # By token: in how many pairs, and the last of them.
    in_ours, in_theirs, in_best = np.full(size, -1), np.full(size, -1), np.full(size, -1)
    for b in range(len(tables.expected)):
        first, stop = tables.pairs[b], tables.pairs[b + 1]
        if first == stop:
            continue
        best, total = first + np.argmax(pairs[first:stop, 0]), 0.0
        _stamp(in_ours, tables.own, b)
        _stamp(in_best, tables.stored, best)
        for pair in range(first, stop):
            say = 0.02 + pairs[pair, 0] ** 2  # Like pairs count for more, and unread ones a little.
            total += say
            for at in range(starts[pair], starts[pair + 1]):
                if last[values[at]] != pair:
                    spread[values[at]] = say + spread[values[at]] * (last[values[at]] >= first)
                    last[values[at]] = pair
        for pair in range(first, stop):
            length, shared = starts[pair + 1] - starts[pair], kept.items[kept.starts[pair] : kept.starts[pair + 1]]
            pairs[pair, _PAIR - 1] = math.log(length / tables.expected[b])
            _stamp(in_theirs, sources, pair)
            copied = lost = False
            for at in range(starts[pair + 1] - 1, starts[pair] - 1, -1):
                value, out = values[at], fixed[at]
                ours, theirs = in_ours[value] == b, in_theirs[value] == pair
                middle = int(len(shared) * (at - starts[pair]) / length)
                local = shared[max(0, middle - 2) : middle + 3].mean() if len(shared) else 0.0
                for f in range(_PAIR):
                    out[f] = pairs[pair, f]
                out[_PAIR], out[_PAIR + 1] = ours, theirs
                out[_PAIR + 2], out[_PAIR + 3] = _is_digit(tables, value), value in tables.ends
                out[_PAIR + 4], out[_PAIR + 5] = math.sqrt(spread[value] / total), in_best[value] == best
                out[_PAIR + 6], out[_PAIR + 7], out[_PAIR + 8] = local, copied, lost
                copied, lost, pair_of[at] = ours, theirs and not ours, pair
    return fixed, pair_of


@njit(nogil=True, cache=True)
def _of_step(
    features: np.ndarray,
    tables: _Tables,
    fixed: np.ndarray,
    pair_of: np.ndarray,
    sentences: np.ndarray,
    written: np.ndarray,
    lengths: np.ndarray,
    top: np.ndarray,
    confidence: np.ndarray,
    distances: np.ndarray,
    places: np.ndarray,
    base: np.ndarray,
    votes: np.ndarray,
    memory: np.ndarray,
    weight: np.ndarray,
) -> None:
    values, starts = tables.stored
    for r, b in enumerate(sentences):
        if places[r, 0] < 0:
            continue
        past, length, first = written[r], lengths[r], tables.pairs[b]
        read = min(first + READ, tables.pairs[b + 1])
        best = top_share = top_spread = left = 0.0
        for pair in range(first, read):
            best = max(best, fixed[starts[pair], 0])
            top_spread += _has(tables.stored, pair, top[r]) / (read - first)
        for at in range(tables.own.starts[b], tables.own.starts[b + 1]):
            token = tables.own.items[at]
            left += _is_digit(tables, token) and not _count(past, 0, length, token)
        for i, at in enumerate(places[r]):
            top_share = memory[r, i] if at >= 0 and values[at] == top[r] else top_share
        nearest, progress = math.log(distances[r, 0] + 1e-4), length / tables.expected[b]
        of_row = (
            nearest / 2 + 1,
            math.log((weight[r] + 1e-4) / (1 - weight[r])) / 4,
            confidence[r],
            top_share,
            _has(tables.own, b, top[r]),
            math.sqrt(top_spread),
            top[r] in tables.ends,
            tables.coverage[b],
            best,
            min(progress, 2.0),
            math.log(tables.expected[b]) / 2 - 1.5,
            math.log(tables.pairs[b + 1] - first) / 4 - 1,
            min(left, 3.0) / 3,
        )
        for i, at in enumerate(places[r]):
            if at < 0:
                break
            value, start, stop = values[at], starts[pair_of[at]], starts[pair_of[at] + 1]
            run = recent = shared = siblings = 0
            reach = min(length, at - start)
            while run < reach and past[length - 1 - run] == values[at - 1 - run]:
                run += 1
            for back in range(1, min(reach, _SPAN // 2) + 1):
                recent += past[length - back] == values[at - back]
            for back in range(1, min(length, _SPAN) + 1):
                shared += _count(values, max(start, at - 2 * _SPAN), at, past[length - back]) > 0
            for other in places[r]:
                siblings += other >= 0 and values[other] == value
            used, distance = _count(past, 0, length, value), math.log(distances[r, i] + 1e-4)
            of_step = (
                distance / 2 + 1,
                min(distance - nearest, 3.0),
                max(base[r, i], -20.0) / 5,
                math.exp(base[r, i]),
                math.log(votes[r, i] + 1e-4) / 4 + 1,
                memory[r, i],
                math.log(siblings) / 2,
                math.log1p(run) / 2,
                run == length == at - start,
                recent / 4,
                shared / max(1, min(length, _SPAN)),
                used > 0,
                used >= _count(values, start, stop, value),
                math.log1p(abs(at - start - length)) / 2,
                min(abs((at - start) / (stop - start) - progress), 1.0),
            )
            for f in range(_FIXED):
                features[r, i, f] = fixed[at, f]
            _put(features[r, i], _FIXED, of_step)
            _put(features[r, i], _STEP, of_row)
