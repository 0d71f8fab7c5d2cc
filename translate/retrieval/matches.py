"""A sentence's nearest stored pairs as text, and how like it their sources are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import kvstore
from translate.text import similarity, words

READ = 16  # Pairs of a subset whose text is read. Each costs a block's decompression.
_COVERING = 4  # The two best sources of each ranking. More would cover any text by chance.
_GRAM = 5  # Bytes: about a word, or two characters of Chinese.
_CHANCE = 1 / 6  # The coverage that unrelated text gets from common words.
# What a large store covers this little is from another domain. On dev data, nine news lines in ten lie below the
# upper bound, and most lines of a store's own domain above it. A small store covers little of any text.
_FOREIGN, _LARGE = (0.1, 0.35), 2000
_USUAL, _DOUBT = 0.6, 30  # A short text's coverage says little, so each gets some bytes of a domain's usual one.


class Match(NamedTuple):
    id: str
    source: str
    target: str
    words: list[str]  # Of the source.
    similarity: float  # Of the source to the sentence, from 0 to 1.


class Choice(NamedTuple):
    """The stored pairs that a sentence searches."""

    ids: list[str]  # Nearest first.
    matches: list[Match]  # The first of those as text.
    coverage: float


def read_matches(view: "kvstore.Snapshot", texts: Sequence[str], subsets: Sequence[list[str]]) -> list[list[Match]]:
    """For each text, the first pairs of its subset, in that order."""
    entries = view.entries({id for ids in subsets for id in ids[:READ]})
    pairs = {id: (id, text["source"], text["target"], words(text["source"])) for id, _, text in entries}
    return [
        [Match(*pairs[id], similarity(own, pairs[id][3])) for id in ids[:READ]]
        for own, ids in zip(map(words, texts), subsets, strict=True)
    ]


def relevance(texts: Sequence[str], covered: np.ndarray, stored: int) -> np.ndarray:
    """The share of its say that a store of so many pairs keeps, for sentences with this `coverage`."""
    (low, high), sizes = _FOREIGN, np.array([len(text.encode()) for text in texts])
    covered = (covered * sizes + _USUAL * _DOUBT) / (sizes + _DOUBT)
    return np.square(((covered - low) / (high - low)).clip(0, 1)) if stored >= _LARGE else np.ones_like(covered)


def coverage(text: str, matches: list[Match]) -> float:
    """The share of the text's byte n-grams in its nearest sources, less near chance. Bytes suit any script."""
    own = f" {text} ".casefold().encode()
    near = "".join(f" {match.source} " for match in matches[:_COVERING]).casefold().encode()
    grams = range(max(1, len(own) - _GRAM + 1))
    share = sum(own[at : at + _GRAM] in near for at in grams) / len(grams)
    return min(share, max(0, 3 * (share - _CHANCE)))
