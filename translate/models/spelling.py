"""Giving an output back what its tokenizer cannot keep.

Most tokenizers fold characters, such as "…" into "...". Moses also forgets the spaces around punctuation, so that
"12:30" returns as "12: 30". Where an output differs from the source or a stored target only in such ways, it takes
their spelling.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import regex

from translate.text import MASK

_UNIT = regex.compile(r"[\p{L}\p{M}\p{Nd}]+|\S")
_NUMBERS = regex.compile(r"\w*\p{N}(?:[^\w\s]{0,3} ?\p{N})*\w*")
_CHUNK = re.compile(r"[^ \t\r\n]+")


class _Unit(NamedTuple):
    """A word or a mark, as the tokenizer has it, and where it comes from."""

    key: str
    start: int
    stop: int


class Spelling:
    def __init__(self, through: Callable[[str], str], loses_spaces: bool) -> None:
        """`through` takes a text to tokens and back."""
        self._through, self._loses_spaces = through, loses_spaces
        self._folded = functools.cache(self._fold)

    def restore(self, output: str, targets: Iterable[str], source: str) -> str:
        """The source has the last word on its numbers: a stored "10⁶" says nothing of its "106"."""
        if not (texts := [text for text in (*targets, source) if self.is_fragile(text)]):
            return output
        numbers = [chunk for chunk in _NUMBERS.findall(source) if not MASK.search(chunk)]
        return self._respell(self._respell(output, texts), numbers)

    def _respell(self, output: str, texts: list[str]) -> str:
        """Of the runs of whole words in the texts, the longest that fits wins, and then the earliest."""
        own, written, done, at = self._units(output), [], 0, 0
        runs: dict[str, list[tuple[str, list[_Unit], int]]] = {}
        for text in texts:
            units, starts = self._units(text), {chunk.start() for chunk in _CHUNK.finditer(text)}
            for first, unit in enumerate(units):
                if unit.start in starts:
                    starts.remove(unit.start)
                    runs.setdefault(unit.key, []).append((text, units, first))
        while at < len(own):
            fits = (self._fit(output, own, at, *run) for run in runs.get(own[at].key, ()))
            size, spelled = max(fits, key=lambda fit: fit[0], default=(0, ""))
            if size:
                written += [output[done : own[at].start], spelled]
                done = own[at + size - 1].stop
            at += size or 1
        return "".join(written) + output[done:]

    def _fit(
        self, output: str, own: list[_Unit], at: int, text: str, units: list[_Unit], first: int
    ) -> tuple[int, str]:
        """How many of the output's units from `at` are whole words of the text from `first`, and how it spells them."""
        size = 0
        for count in range(min(len(own) - at, len(units) - first)):
            ours, theirs = own[at + count], units[first + count]
            if ours.key != theirs.key:
                break
            spaced = own[at + count - 1].stop < ours.start, units[first + count - 1].stop < theirs.start
            if count and not self._loses_spaces and spaced[0] != spaced[1]:
                break
            if _ends(units, first + count) and not _CHUNK.match(text, theirs.stop) and _ends(own, at + count):
                size = count + 1
        return size, text[units[first].start : units[first + size - 1].stop] if size else ""

    def _units(self, text: str) -> list[_Unit]:
        folded = list(map(self._folded, text))
        origins = list(itertools.chain.from_iterable([at] * len(part) for at, part in enumerate(folded)))
        found = _UNIT.finditer("".join(folded))
        return [_Unit(unit[0], origins[unit.start()], origins[unit.end() - 1] + 1) for unit in found]

    def is_fragile(self, text: str) -> bool:
        """Whether the tokenizer could alter it."""
        return self._loses_spaces or (not text.isascii() and any(self._folded(char) != char for char in set(text)))

    def _fold(self, char: str) -> str:
        back = self._through(f"a{char}a")
        if char.isspace() or not (back.startswith("a") and back.endswith("a")):
            return " " if char.isspace() and char not in back else char
        folded = back[1:-1].strip() or back[1:-1]
        return folded.replace('"', "''") if self._loses_spaces else folded  # Moses makes one of the other.


def _ends(units: list[_Unit], at: int) -> bool:
    """Whether a unit is the last that its character gives, as the third dot of "…" is."""
    return at + 1 == len(units) or units[at + 1].start >= units[at].stop
