"""A sentence's nearest stored pairs as text, and how like it their sources are."""

from typing import NamedTuple

import kvstore
from translate.text import similarity, words

READ = 16  # Pairs of a subset whose text is read. Each costs a block's decompression and a tokenizer's call.
_COVERING = 4  # The two best sources of each ranking. More would cover any text by chance.
_GRAM = 5  # Bytes: about a word, or two characters of Chinese.
_CHANCE = 1 / 6  # The coverage that unrelated text gets from common words.


class Match(NamedTuple):
    id: str
    source: str
    target: str
    words: list[str]  # Of the source.
    similarity: float  # Of the source to the sentence, from 0 to 1.


def read_matches(view: "kvstore.Snapshot", text: str, ids: list[str]) -> list[Match]:
    """The first pairs of a subset, in its order."""
    own, matches = words(text), []
    for entry in view.entries(ids[:READ]):
        theirs = words(source := entry.text["source"])
        matches.append(Match(entry.id, source, entry.text["target"], theirs, similarity(own, theirs)))
    return matches


def coverage(text: str, matches: list[Match]) -> float:
    """The share of the text's byte n-grams in its nearest sources, less near chance. Bytes suit any script."""
    own = f" {text} ".casefold().encode()
    near = "".join(f" {match.source} " for match in matches[:_COVERING]).casefold().encode()
    grams = range(max(1, len(own) - _GRAM + 1))
    share = sum(own[at : at + _GRAM] in near for at in grams) / len(grams)
    return min(share, max(0, 3 * (share - _CHANCE)))
