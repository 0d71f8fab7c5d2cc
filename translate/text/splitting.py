"""Cutting text into pieces that a model can take, and joining their translations."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import sentencex

from translate.languages import primary

from .patterns import syntax_of, unbalanced

SEGMENT_CHARS = 300  # Shorter text is cut only where a sentence surely ends.
PIECE_CHARS = 4000  # Longer text is cut without asking whether it fits, which keeps the time linear.

_BREAK = re.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_CUTS = [re.compile(cut) for cut in (r"[.!?;:]\s|[。！？；]", r"[,)–—]\s|[，、]", r"\s", r"(?s).")]
_STOP = r"(?:[.!?]['\"»«”“’)]?\s|[。！？।؟።۔։])"
_LEADER = re.compile(r"(?:[.·…_] ?){5,}+")  # The dots that lead to a page number.
_COLUMN = re.compile(r"(?<=[^\s.!?]) {3,}+(?=\S)")  # As between an option and what it does.
_MAYBE_SENTENCES = re.compile(rf"{_BREAK.pattern}|{_STOP}|{_LEADER.pattern}|   ")
_SURE_END = re.compile(rf"{_STOP}\s*$")
_UNSPACED_LANGUAGES = {"ja", "zh", "yue"}


@dataclass(frozen=True)
class Split:
    pieces: list[str]
    gaps: list[str]  # The white space or dot leader before each piece, and after the last.

    def join(self, translations: Sequence[str], target_lang: str) -> str:
        """Put one translation in the place of each piece."""
        space = "" if primary(target_lang) in _UNSPACED_LANGUAGES else " "
        gaps = list(self.gaps)
        for i in range(1, len(self.pieces)):
            mid_word = not gaps[i] and self.pieces[i - 1][-1].isascii()
            if gaps[i] in ("", " ") and not mid_word:
                gaps[i] = space if space or not translations[i - 1][-1:].isascii() else gaps[i]
        return gaps[0] + "".join(text + gap for text, gap in zip(translations, gaps[1:], strict=True))


def split(text: str, lang: str, fits: Callable[[str], bool]) -> Split:
    """Cut `text` at line breaks, then between sentences, then wherever a piece needs it to fit.

    Pieces hold no outer white space. A placeholder is never cut, even if it does not fit.
    """
    core = text.strip()
    if core and len(core) < SEGMENT_CHARS and not _MAYBE_SENTENCES.search(core) and fits(core):
        start = len(text) - len(text.lstrip())
        return Split([core], [text[:start], text[start + len(core) :]])
    pieces, gaps, done = [], [], 0
    for start, end in _Cutter(text, primary(lang), fits).spans():
        gaps.append(text[done:start])
        pieces.append(text[start:end])
        done = end
    return Split(pieces, [*gaps, text[done:]])


def _is_sentence(word: str, rest: str) -> bool:
    """Whether one word and its stop are a sentence, as "Done." and "Stop!" are, and not an abbreviation."""
    if not word[:-1].isalpha():
        return False
    return word[-1] != "." or word in ("OK.", "Yes.") or (len(word) > 4 and (rest[-1] in ".!?…" or rest.count(" ") > 1))


class _Cutter:
    """Finds pieces as (start, end) in the text, so that nothing can be lost or changed."""

    def __init__(self, text: str, lang: str, fits: Callable[[str], bool]) -> None:
        self.text, self.lang, self.fits = text, lang, fits
        self.inside = bytearray(len(text) + 1)  # 1 where a cut would fall within a placeholder.
        self.shadow = syntax_of().protected.sub(self._hide, text)

    def _hide(self, found: re.Match[str]) -> str:
        """To the sentence splitter a placeholder is a name, and a closing tag is nothing."""
        start, end = found.span()
        self.inside[start + 1 : end] = b"\1" * (end - start - 1)
        return (" " if found[0].startswith("</") else "X") * (end - start)

    def spans(self) -> Iterator[tuple[int, int]]:
        leaders = {found.span() for found in _LEADER.finditer(self.shadow)}
        starts = {start for start, _ in leaders}
        columns = (found.end() for found in _COLUMN.finditer(self.text))
        cuts = sorted([0, *self._line_cuts(), *chain(*leaders), *columns, len(self.text)])
        for start, end in self._between(cuts):
            if start in starts:
                continue
            careful = end - start < SEGMENT_CHARS and self.fits(self.text[start:end])
            for sentence in self._between([start, *self._sentence_cuts(start, end, careful), end]):
                yield from self._fitting(*sentence)

    def _between(self, cuts: list[int]) -> Iterator[tuple[int, int]]:
        """The spans between cuts, less their outer white space."""
        for start, end in pairwise(cut for cut in cuts if not self.inside[cut]):
            piece = self.text[start:end].lstrip()
            if piece:
                yield end - len(piece), end - len(piece) + len(piece.rstrip())

    def _line_cuts(self) -> Iterator[int]:
        """Every line break but those that merely wrap a sentence."""
        for found in _BREAK.finditer(self.text):
            before, after = self.text[max(found.start() - 1, 0) : found.start()], found.end()
            if not ((before.isalnum() or before == ",") and self.text[after : after + 1].islower()):
                yield after

    def _sentence_cuts(self, start: int, end: int, careful: bool) -> Iterator[int]:
        line, done, last = self.shadow[start:end], 0, start
        for sentence in sentencex.segment(self.lang, line)[:-1]:
            if (found := line.find(sentence, done)) >= 0:
                done = found + len(sentence)
                if not careful or self._is_sure(last, start + done, end):
                    yield (last := start + done)

    def _is_sure(self, start: int, cut: int, end: int) -> bool:
        """Not so after "1." or "Max.", before "5 mg" or a bullet, or between paired tags."""
        before, first = self.shadow[start:cut], self.shadow[cut:end].lstrip(" \"'„“«¿¡")[:1]
        words = sum(any(map(str.isalpha, word)) for word in before.split())
        begins = first.isalpha() and not first.islower() and not unbalanced(self.text[cut:end])
        if not (begins and _SURE_END.search(before)):
            return False
        return words > 1 or not before.rstrip()[-1].isascii() or _is_sentence(before.strip(), self.shadow[cut:end])

    def _fitting(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Cut one sentence until each part fits."""
        while start < end:
            stop = end
            while stop - start > PIECE_CHARS or not self.fits(self.text[start:stop].rstrip()):
                cut = self._cut(start, min(stop, start + PIECE_CHARS))
                if cut is None:  # One character or one placeholder is left.
                    stop = min(self.inside.find(0, start + 1), stop)
                    break
                stop = cut
            yield from self._between([start, stop])
            start = stop
            while start < end and self.text[start].isspace():
                start += 1

    def _cut(self, start: int, end: int) -> int | None:
        """The strongest boundary in the middle half of a span, or failing that any."""
        quarter = (end - start) // 4
        for low, high in ((start + quarter, end - quarter), (start, end)):
            for pattern in _CUTS:
                cuts = [
                    cut
                    for found in pattern.finditer(self.text, low, high)
                    if (cut := found.end()) < end and not self.inside[cut] and not unicodedata.combining(self.text[cut])
                ]
                if cuts:
                    return min(cuts, key=lambda cut: abs(2 * cut - start - end))
        return None
