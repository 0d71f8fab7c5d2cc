"""Hiding what a model must not translate, or cannot write, behind numbered masks."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from .patterns import QUOTED_CODE, Syntax, syntax_of, tags
from .punctuation import with_end
from .slots import MASK, MASK_LETTER, Slot, fill_slots, is_spaced_script

_Span = tuple[int, int]

_WORD_OR_SIGN = re.compile(r"\w+|\s+|.")
_DIGITS = re.compile(rf"(?<![\d{MASK_LETTER}])\d+")
_POSITIONAL = re.compile(r"%(\d\d?)\$")
_QUOTES = "\"'`«»‘’‚“”„‹›"


@dataclass(frozen=True)
class Masked:
    """A source as the model sees it, and the way back from the model's output."""

    text: str
    _source: str
    _head: str  # Kept out of the model's sight, and put back around its output.
    _tail: str
    _slots: list[Slot]
    _syntax: Syntax
    _numeral: tuple[str, str] | None = None  # Digits that stand in `text` for this mask.

    def restore(self, output: str) -> str:
        """Unmask a translation of `text`. The result has exactly the source's placeholders."""
        repaired = self.repair(output)
        return self._source if repaired is None else repaired

    def repair(self, output: str) -> str | None:
        """As `restore`, but None where that would have to return the source."""
        output = with_end(self._with_masks(self.text), self._with_masks(output))
        return fill_slots(output, self._slots, self._source, self._head, self._tail, self._syntax)

    def has_masks(self, output: str) -> bool:
        """Whether a translation of `text` has each mask once, so that no place is guessed."""
        digits = [self._numeral[0]] if self._numeral else []
        ours, theirs = (
            [*MASK.findall(t), *(n for n in _DIGITS.findall(t) if n in digits)] for t in (self.text, output)
        )
        return sorted(ours) == sorted(theirs)

    @property
    def has_words(self) -> bool:
        return any(map(str.isalpha, MASK.sub("", self.text)))

    def _with_masks(self, text: str) -> str:
        masks = dict([self._numeral] if self._numeral else [])
        return _DIGITS.sub(lambda digits: masks.pop(digits[0], digits[0]), text) if masks else text


class Hints(NamedTuple):
    """What is known about a source beyond its text."""

    formats: frozenset[str] = frozenset()  # As its file declares them.
    kept: tuple[_Span, ...] = ()  # Stretches of prose to hide too.
    numeral: tuple[str, str] | None = None  # A placeholder, and the digits to show in its place.


class Masker:
    """Masks text for one model.

    `writable(char)` says whether its vocabulary round-trips a character. `special` are its control tokens, of
    which some, such as mBART's de_DE, look like words. Without `code`, as in treatment 1, paths and options stay.
    """

    def __init__(self, writable: Callable[[str], bool], special: Iterable[str] = (), *, code: bool = True) -> None:
        self._reserved = re.compile("|".join([MASK.pattern, *sorted(filter(str.isidentifier, special))]))
        self._writable = cache(lambda char: char == " " or (not char.isspace() and writable(char)))
        self._code = code

    def mask(self, source: str, hints: Hints | None = None) -> Masked:
        formats, kept, numeral = hints or Hints()
        syntax = syntax_of(formats, self._code)
        start, end, spans = _peel(source, _merge(sorted([*self._spans(source, syntax), *kept])))
        body = source[start:end]
        spans = [(a - start, b - start) for a, b in spans]
        last, nexts = len(body.rstrip(" .:!?")), [*(a for a, _ in spans[1:]), len(body)]
        slots = [
            Slot(body[a:b], body[a - 1 : a], body[b : b + 1], 1 if b >= last else a / len(body), body[b:following])
            for (a, b), following in zip(spans, nexts, strict=False)
        ]
        masked = Masked(
            _substitute(body, {span: at for at, span in enumerate(spans)}),
            source,
            source[:start],
            source[end:],
            slots,
            syntax,
        )
        return _with_numeral(masked, *numeral) if numeral else masked

    def mask_pair(self, source: str, target: str) -> tuple[str, str]:
        """Mask a stored pair: the source as `mask` does, and the target with the source's masks."""
        masked = self.mask(source)
        bare = target.strip().removeprefix(masked._head.strip()).removesuffix(masked._tail.strip())
        target = bare.strip() or target.strip()
        if "`" not in source and "%<" not in source:  # No mask could stand for such quotes.
            target = QUOTED_CODE.sub(lambda code: f"'{code[1] or code[2] or ''}'", target)
        if masked._slots:
            target = _substitute(target, self._align(masked._slots, target, masked._syntax))
        return masked.text, " ".join(target.split())

    def _spans(self, text: str, syntax: Syntax) -> list[_Span]:
        """Everything to hide, in order and not yet merged."""
        spans, done = [], 0
        plain = all(map(self._writable, set(text))) and not self._reserved.search(text)
        for start, end in [*(found.span() for found in syntax.protected.finditer(text)), (len(text), len(text))]:
            if not plain:
                for token in _WORD_OR_SIGN.finditer(text, done, start):
                    spans += self._unwritable(token)
            spans.append((start, end))
            done = end
        return spans[:-1]

    def _unwritable(self, token: re.Match[str]) -> list[_Span]:
        """A word is hidden whole, unless its script leaves us unable to tell where words end."""
        word, start = token[0], token.start()
        # Text that looks like a mask or a control token is masked, so that nothing collides.
        alike = {i for found in self._reserved.finditer(word) for i in range(*found.span())}
        hidden = [i for i, char in enumerate(word) if i in alike or not self._writable(char)]
        if hidden and (word.isspace() or all(map(is_spaced_script, word.replace("_", "")))):
            return [token.span()]
        return [(start + i, start + i + 1) for i in hidden]

    def _align(self, slots: list[Slot], target: str, syntax: Syntax) -> dict[_Span, int | None]:
        """Find each slot in a human translation. None marks a span that another one's mask covers."""
        spans = self._spans(target, syntax)
        free = dict(enumerate(slot.text for slot in slots))
        found: dict[_Span, int | None] = {}
        by_text: dict[str, deque[int]] = defaultdict(deque)
        for index, text in free.items():
            by_text[text].append(index)
        for a, b in _merge(spans):
            if indexes := by_text[target[a:b]]:
                del free[indexes[0]]
                found[a, b] = indexes.popleft()
        covered = {i for a, b in found for i in range(a, b)}
        rest = [span for span in spans if span[0] not in covered]
        if len(free) <= 64:  # The looser rules compare every slot with every span.
            found |= _align_code(free, target, covered) if self._code else {}
            found |= _align_loosely(free, slots, target, rest, covered)
        return found


def _with_numeral(masked: Masked, placeholder: str, digits: str) -> Masked:
    at = next((at for at, slot in enumerate(masked._slots, 1) if slot.text == placeholder), None)
    text = MASK.sub(lambda mask: digits if int(mask[1]) == at else mask[0], masked.text)
    return replace(masked, text=text, _numeral=(digits, f"{MASK_LETTER}{at}")) if at else masked


def _align_code(free: dict[int, str], target: str, covered: set[int]) -> dict[_Span, int | None]:
    """Match code that a translator has joined to a word, as in "max_size-Wert"."""
    found: dict[_Span, int | None] = {}
    for index, text in list(free.items()):
        places = re.finditer(rf"(?<![\w-]){re.escape(text)}(?!\w)", target) if re.match(r"[\w/~.-]{2}", text) else ()
        if span := next((place.span() for place in places if covered.isdisjoint(range(*place.span()))), None):
            found[span] = index
            covered.update(range(*span))
            del free[index]
    return found


def _align_loosely(
    free: dict[int, str], slots: list[Slot], target: str, spans: list[_Span], covered: set[int]
) -> dict[_Span, int | None]:
    """Match what translators change: %s to %2$s or »%s«, <file> to <Datei>, %<auto%> to »auto«."""
    found: dict[_Span, int | None] = {}
    arguments = [i for i, slot in enumerate(slots) for _ in re.findall(r"%[^%<>]", slot.text)]

    def take(index: int, start: int, end: int) -> None:
        quoted = free.pop(index).startswith(("%q", "%<", "`"))
        if quoted and 0 < start < end < len(target) and {target[start - 1], target[end]} <= set(_QUOTES):
            start, end = (start - 1, end + 1) if not {start - 1, end} & covered else (start, end)
        found[start, end] = index
        covered.update(range(start, end))

    for index, text in list(free.items()):
        code = text.removeprefix("%<").removesuffix("%>").strip("`'")
        start = target.find(code, 1) if code and code != text else -1
        if start > 0 and target[start - 1] in _QUOTES and covered.isdisjoint(range(start, start + len(code))):
            inside = [span for span in spans if span[0] < start + len(code) and span[1] > start]
            if all(start <= a and b <= start + len(code) for a, b in inside):
                take(index, start, start + len(code))
    for start, end in spans:
        if not covered.isdisjoint(range(start, end)):
            continue
        text = target[start:end]
        position = _POSITIONAL.match(text)
        numbered = arguments[int(position[1]) - 1 :][:1] if position else []
        candidates = [i for i in numbered if i in free] + [i for i in free if text in free[i]]
        merged = any(text in slots[i].text for i in found.values() if i is not None)
        if not candidates and not merged:
            candidates = [i for i in free if free[i][0] == text[0] or (text.isspace() and free[i].isspace())]
        if candidates:
            take(candidates[0], start, end)
        elif merged:
            found[start, end] = None
            covered.update(range(start, end))
    return found


def _merge(spans: list[_Span]) -> list[_Span]:
    """Join spans that touch: one mask is cheaper than two, and cannot come apart."""
    merged: list[_Span] = []
    for start, end in spans:
        if merged and merged[-1][1] >= start:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _peel(text: str, spans: list[_Span]) -> tuple[int, int, list[_Span]]:
    """Narrow `text` to what needs a model: not outer space, enclosing tags, or symbols at an end."""
    start, end = 0, len(text)
    first = text[: spans[0][1]] if spans and not text[: spans[0][0]].strip() else ""
    last = text[spans[-1][0] :] if spans and not text[spans[-1][1] :].strip() else ""
    only_tags = not re.sub(r"<[^<>]*>|\s", "", first + last)
    enclosed = only_tags and any((True, name) in tags(last)[-1:] for _, name in tags(first)[:1])
    inner = spans
    if first and (enclosed or not re.search(r"[\w%{}<>`]", first)):
        start, inner = len(first), inner[1:]
    if last and (enclosed or not re.search(r"[\w%{}<>`]", last)):
        end, inner = end - len(last), inner[:-1]
    if not text[start:end].strip():
        start, end, inner = 0, len(text), spans
    body = text[start:end]
    end -= len(body) - len(body.rstrip(" "))
    start += len(text[start:end]) - len(text[start:end].lstrip(" "))
    return start, end, [(max(a, start), min(b, end)) for a, b in inner]


def _substitute(text: str, masks: dict[_Span, int] | dict[_Span, int | None]) -> str:
    """Write masks over spans, set apart from words so that they always tokenize alike."""
    parts, done = [], 0
    for (start, end), index in sorted(masks.items(), key=lambda item: item[0]):
        parts.append(text[done:start])
        if index is not None:
            lead = text[start - 1 : start].isalnum() or text[start].isspace() or 0 < start == done
            trail = text[end : end + 1].isalnum() or text[end - 1].isspace()
            parts.append(" " * lead + f"{MASK_LETTER}{index + 1}" + " " * trail)
        else:
            parts.append(" " * text[end : end + 1].isalnum())
        done = end
    return "".join([*parts, text[done:]])
