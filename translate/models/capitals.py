"""Working out the capital that a model's unknown token stands for. T5 writes "Öffnen" as unknown + "ffnen"."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

from translate import languages

GAP = "\ufffd"  # The unknown token, in decoded text.
_COMMON = 0.001  # A letter with a smaller share of a language's names is taken to be foreign to it.
_KNOWN = 3  # Letters from the gap on that must be known. Any two occur somewhere.


class Capitals:
    """The evidence is the vocabulary's lower-case pieces, and the language's names of countries and languages."""

    def __init__(self, language: str, vocabulary: Mapping[str, int], lacks: Callable[[str], bool]) -> None:
        names = _names(language).lower()
        common = [letter for letter, count in Counter(names).items() if count >= _COMMON * len(names)]
        self._missing = [letter.upper() for letter in common if lacks(letter.upper()) and not lacks(letter)]
        pieces = "|".join(sorted(vocabulary, key=vocabulary.__getitem__))
        self._known = pieces.replace("▁", " ").lower() + " " + names

    def fill(self, text: str) -> str:
        """Give each gap the missing capital whose context is best known, or else close it."""
        return re.sub(rf"(?<!\w)(\w*){GAP}(\w+)", self._mend, text).replace(GAP, "")

    def correct(self, text: str, attested: str) -> str:
        """Work out anew each missing capital whose word does not begin like one in `attested`.

        The network reads all such letters as one token, so it may go on with "ffnen" after the memory's "Ä".
        """

        def check(word: re.Match[str]) -> str:
            if (word[1] + word[2] + word[3][:_KNOWN]).lower() in attested.lower():
                return word[0]
            guess = self.fill(word[1] + GAP + word[3])
            return guess if len(guess) == len(word[0]) else word[0]

        return re.sub(rf"(?<!\w)(\w*?)([{''.join(self._missing)}])(\w+)", check, text) if self._missing else text

    def _mend(self, match: re.Match[str]) -> str:
        before, after = match.groups()
        if self._missing and ((before + after).isupper() or (not before and after.islower())):
            fit, letter = max((self._fit(before.lower(), f"{c}{after}|".lower()), c) for c in self._missing)
            if fit[0] >= _KNOWN:
                return before + letter + after
        return before + after

    def _fit(self, before: str, rest: str) -> tuple[int, int, int]:
        """How much of `rest` is known, how often after what precedes it, and how early: common pieces come first."""
        size = next((n for n in range(len(rest), 0, -1) if rest[:n] in self._known), 0)
        return size, self._known.count((before[-2:] or " ") + rest[:size]), -self._known.find(rest[:size])


def _names(language: str) -> str:
    locale = languages.locale(language)
    return " ".join([*locale.territories.values(), *locale.languages.values()]) if locale else ""
