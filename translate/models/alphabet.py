"""Values for target characters that the vocabulary lacks, such as T5's missing Ä and Ö.

Stored as the unknown token, "Öffnen" would come back as "ffnen". So such a character is stored as the vocabulary's
size plus its code point. The memory can propose it like any token, and the decoder is fed the unknown token for it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from translate.networks.interface import Tokens


@dataclass(frozen=True)
class Alphabet:
    size: int  # Of the model's output vocabulary.
    unknown: int | None
    ends_words: bool = False  # Tokens carry the space after them, so an unknown one loses that too.

    def spell_out(self, tokens: Tokens, text: str, lacks: Callable[[str], bool]) -> Tokens:
        """Replace the unknown tokens of `text` by its characters' values, where they can be told apart."""
        if self.unknown is None:
            return tokens
        runs = ["".join(run) for lacking, run in itertools.groupby(text, lacks) if lacking]
        singles = [
            char + " " * (self.ends_words and (after == " " or (after == "-" and char.isalnum())))
            for char, after in itertools.pairwise(text + ".")
            if lacks(char)
        ]
        # Some tokenizers give one unknown token for each such character, others one for a run of them.
        for parts in (singles, runs):
            if len(parts) == tokens.count(self.unknown):
                spelled = ([self.size + ord(char) for char in part] for part in parts)
                return [value for token in tokens for value in (next(spelled) if token == self.unknown else [token])]
        return tokens

    def write(self, values: Tokens, decode: Callable[[Tokens], str], letters: Tokens) -> str:
        """Decode with each of two letters standing in, so that the tokenizer spaces the text and the two differ
        exactly where the characters belong."""
        if max(values, default=0) < self.size:
            return decode(values)
        characters = (chr(value - self.size) for value in values if value >= self.size)
        one, other = (decode([value if value < self.size else letter for value in values]) for letter in letters)
        return "".join(a if a == b else next(characters, a) for a, b in zip(one, other, strict=False))

    def fed(self, values: np.ndarray) -> np.ndarray:
        """What the model reads for each value."""
        return np.where(values < self.size, values, self.unknown or 0)

    def tokens(self, values: Tokens) -> Tokens:
        return self.fed(np.array(values, np.int64)).tolist()
