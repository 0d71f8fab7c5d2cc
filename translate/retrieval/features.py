"""What the combiner is told about each neighbour. Nothing here knows a language, and nothing extra is stored.

Shapes: B sentences, S fetched pairs, N fetched tokens, R rows, k neighbours.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import kvstore
from kvstore.kernels import simd
from kvstore.kernels.compiling import kernel
from translate.decoding.guide import Rows
from translate.metadata import Calibration
from translate.models.model import Model, Piece
from translate.text import words

from .matches import READ, Choice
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
_RECENT, _WRITTEN, _SIBLINGS = range(3)  # What is marked for a token: where in that span it is, and two counts.
_LOGS = np.log1p(np.arange(8192, dtype=np.float32)) / 2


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
        choices: Sequence[Choice],
        fitted: Calibration,
    ) -> None:
        self._scale, length_ratio = np.float32(fitted.scale), fitted.length_ratio
        counts, matches = [len(choice.ids) for choice in choices], [choice.matches for choice in choices]
        distinct = list(dict.fromkeys(match.source for own in matches for match in own))
        copies = dict(zip(distinct, model.copies(distinct), strict=True))
        self._tables = _Tables(
            stored=Ragged(subset.values.cpu().numpy(), subset.offsets),
            pairs=np.cumsum([0, *counts]),
            own=Ragged.of([row[:-1] for row in model.codec.targets([piece.seen for piece in pieces])]),
            expected=np.array([(length_ratio or 1) * piece.source.size for piece in pieces], np.float32),
            coverage=np.array([choice.coverage for choice in choices], np.float32),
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
                sources[at], kept[at] = copies[match.source], list(map(own.__contains__, match.words))
                recall = len(own.intersection(match.words)) / max(1, len(own))
                pairs[at, :4] = match.similarity, recall, sum(kept[at]) / max(1, len(kept[at])), 0
        self._pairs = pairs
        self._fixed, self._pair_of = _fixed(self._tables, pairs, Ragged.of(sources), Ragged.of(kept, np.float32))
        self._marks = np.zeros((self._tables.stored.items.max(initial=0) + 1, 3), np.int32)

    def __call__(self, rows: Rows, plain: Ballot) -> np.ndarray:
        """(R, k, F), given the plain mixer's ballot. Padding gets zeros."""
        found, scores = plain.neighbours, rows.scores
        features = np.zeros((*plain.votes.shape, len(FEATURES)), np.float32)
        _of_step(
            features,
            tables=self._tables,
            pairs=self._pairs,
            fixed=self._fixed,
            marks=self._marks,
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


@kernel(inline="always")
def _put(out: np.ndarray, r: int, i: int, first: int, features: tuple[float, ...]) -> None:
    for f in range(len(features)):
        out[r, i, first + f] = features[f]


@kernel(inline="always")
def _count(items: np.ndarray, start: int, stop: int, value: int) -> int:
    count = 0
    for at in range(start, stop):
        count += simd.at(items, at) == value
    return count


@kernel(inline="always")
def _half_log1p(count: int) -> float:
    return _LOGS[min(count, len(_LOGS) - 1)]


@kernel
def _stamp(stamps: np.ndarray, lists: Ragged, number: int) -> None:
    """Afterwards `stamps[value] == number` says at once whether that list has a value."""
    for value in lists.items[lists.starts[number] : lists.starts[number + 1]]:
        if value < len(stamps):
            stamps[value] = number


@kernel
def _fixed(tables: _Tables, pairs: np.ndarray, sources: Ragged, kept: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """(N, `_OF_TOKEN`) features, and (N,) each token's pair. `kept` says which words of a source ours has too."""
    (values, starts), digits, (shared, bounds) = tables.stored, tables.digits, kept
    fixed, pair_of = np.empty((len(values), _FIXED - _PAIR), np.float32), np.empty(len(values), np.int32)
    size = values.max() + 1 if len(values) else 0
    spread, last = np.zeros(size, np.float32), np.full(size, -1)  # By token: in how many pairs, and the last of them.
    in_ours, in_theirs, in_best, ends = (
        np.full(size, -1),
        np.full(size, -1),
        np.full(size, -1),
        np.zeros(size, np.bool_),
    )
    ends[tables.ends[tables.ends < size]] = True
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
            length, count = starts[pair + 1] - starts[pair], bounds[pair + 1] - bounds[pair]
            pairs[pair, _PAIR - 1] = math.log(length / tables.expected[b])
            _stamp(in_theirs, sources, pair)
            copied = lost = False
            for at in range(starts[pair + 1] - 1, starts[pair] - 1, -1):
                value, local = values[at], 0.0
                ours, theirs = in_ours[value] == b, in_theirs[value] == pair
                if count:
                    middle = int(count * (at - starts[pair]) / length)
                    low, high = max(0, middle - 2), min(count, middle + 3)
                    for word in range(low, high):
                        local += shared[bounds[pair] + word]
                    local /= high - low
                fixed[at, 0], fixed[at, 1] = ours, theirs
                fixed[at, 2], fixed[at, 3] = digits[min(value, len(digits) - 1)], ends[value]
                fixed[at, 4], fixed[at, 5] = math.sqrt(spread[value] / total), in_best[value] == best
                fixed[at, 6], fixed[at, 7], fixed[at, 8] = local, copied, lost
                copied, lost, pair_of[at] = ours, theirs and not ours, pair
    return fixed, pair_of


@kernel
def _of_step(
    features: np.ndarray,
    tables: _Tables,
    pairs: np.ndarray,
    fixed: np.ndarray,
    marks: np.ndarray,  # (stored values, 3), all 0 between rows.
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
    (values, starts), (own, own_starts), digits, real = tables.stored, tables.own, tables.digits, np.float32
    for r, b in enumerate(sentences):
        found = np.searchsorted(places[r] < 0, True)
        if not found:
            continue
        length, first, past = lengths[r], tables.pairs[b], r * written.shape[1]
        read = min(first + READ, tables.pairs[b + 1])
        best = top_share = top_spread = left = 0.0
        for pair in range(first, read):
            best = max(best, pairs[pair, 0])
            top_spread += (_count(values, starts[pair], starts[pair + 1], top[r]) > 0) / (read - first)
        for at in range(own_starts[b], own_starts[b + 1]):
            left += digits[min(own[at], len(digits) - 1)] and not _count(written, past, past + length, own[at])
        for i in range(found):
            marks[values[places[r, i]], _SIBLINGS] += 1
            top_share = memory[r, i] if values[places[r, i]] == top[r] else top_share
        for back in range(1, length + 1):
            if written[r, length - back] < len(marks):
                marks[written[r, length - back], _WRITTEN] += 1
                marks[written[r, length - back], _RECENT] |= 1 << back if back <= _SPAN else 0
        nearest, progress = math.log(distances[r, 0] + real(1e-4)), length / tables.expected[b]
        of_row = (
            real(nearest / 2 + 1),
            real(math.log((weight[r] + 1e-4) / (1 - weight[r])) / 4),
            real(confidence[r]),
            real(top_share),
            real(_count(own, own_starts[b], own_starts[b + 1], top[r]) > 0),
            real(math.sqrt(top_spread)),
            real(top[r] in tables.ends),
            real(tables.coverage[b]),
            real(best),
            real(min(progress, 2.0)),
            real(math.log(tables.expected[b]) / 2 - 1.5),
            real(math.log(tables.pairs[b + 1] - first) / 4 - 1),
            real(min(left, 3.0) / 3),
        )
        for i in range(found):
            at = places[r, i]
            value, start, stop = values[at], starts[pair_of[at]], starts[pair_of[at] + 1]
            run = recent = seen = 0
            reach = min(length, at - start)
            while run < reach and written[r, length - 1 - run] == values[at - 1 - run]:
                run += 1
            for back in range(1, min(reach, _SPAN // 2) + 1):
                recent += written[r, length - back] == values[at - back]
            for before in range(max(start, at - 2 * _SPAN), at):
                seen |= simd.at(marks, 3 * simd.at(values, before) + _RECENT)
            used, distance = marks[value, _WRITTEN], math.log(distances[r, i] + real(1e-4))
            of_step = (
                real(distance / 2 + 1),
                real(min(distance - nearest, 3.0)),
                real(max(base[r, i], -20.0) / 5),
                real(math.exp(base[r, i])),
                real(math.log(real(votes[r, i] + 1e-4)) / 4 + 1),
                real(memory[r, i]),
                _half_log1p(marks[value, _SIBLINGS] - 1),
                _half_log1p(run),
                real(run == length == at - start),
                real(recent / 4),
                real(simd.count(seen) / max(1, min(length, _SPAN))),
                real(used > 0),
                real(used > 0 and used >= _count(values, start, stop, value)),
                _half_log1p(abs(at - start - length)),
                real(min(abs((at - start) / (stop - start) - progress), 1.0)),
            )
            for f in range(_PAIR):
                features[r, i, f] = pairs[pair_of[at], f]
            for f in range(_FIXED - _PAIR):
                features[r, i, _PAIR + f] = fixed[at, f]
            _put(features, r, i, _FIXED, of_step)
            _put(features, r, i, _STEP, of_row)
        for i in range(found):
            marks[values[places[r, i]], _SIBLINGS] = 0
        for j in range(length):
            if written[r, j] < len(marks):
                marks[written[r, j], _RECENT] = marks[written[r, j], _WRITTEN] = 0
