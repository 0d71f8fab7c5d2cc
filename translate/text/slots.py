"""Slots, the stretches of a source that masks stand for, and their return to a model's output."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from . import punctuation
from .patterns import Syntax, tags, unbalanced

# A capital and a number reads as a name to models of any family, and they copy names.
MASK_LETTER = "Z"
MASK = re.compile(MASK_LETTER + r"(\d{1,6})")

_BETWEEN_MASKS = re.compile(rf"(?:(?!{MASK.pattern}).)+", re.DOTALL)
_SYNTAX = re.compile(r"[%{}<>$&]")
_OPENING_TAG = re.compile(r"<\w[^<>]*(?<!/)>$")
_BINDS_LEFT = re.compile(r"</|\s")
_CLOSING = " .,:;!?…。！？"

# Signs beside a number that are prose: Turkish "%50", German "20 %ige", Hungarian "20%-a", French "20 $US".
_AFTER_NUMBER = r"(?:(?<=\d)|(?<=\d\s))"
_PROSE_SIGN = re.compile(
    rf"%(?=\d[\d.]*+(?![$A-Za-z]))|{_AFTER_NUMBER}(?:%(?=[-'\w][^\W\d])(?!l+[dux]\b)|\$(?=[A-Z]{{2,3}}\b))"
)
_STAND_INS = {"%": "\u2fe0", "$": "\u2fe1"}  # Unassigned. They start no placeholder, but extend a URL as signs do.
_PRINTF = re.compile(r"%(?!L?\d+$|n$|[A-Z_]{3}|\{\w)")  # Of placeholders, not those of Qt, Ruby or %NAME.


@dataclass(frozen=True, eq=False)
class Slot:
    text: str
    before: str  # The neighbouring characters in the source; empty at its ends.
    after: str
    place: float  # 0 at the start of the source, 1 if only closing punctuation follows.
    following: str  # The source from it to the next slot, or to the end.


def fill_slots(output: str, slots: list[Slot], source: str, head: str, tail: str, syntax: Syntax) -> str | None:
    """Return `output`, between `head` and `tail`, with each slot once and no other placeholder, if that can be."""
    output = _PROSE_SIGN.sub(lambda sign: _STAND_INS[sign[0]], output)
    prose = _BETWEEN_MASKS.sub(lambda text: syntax.placeholder.sub("", text[0]), output)
    if printf := _is_printf(source, syntax):
        prose = prose.replace("%", _STAND_INS["%"])
    for strict in (False, True):
        # A stray "%" or "<" can form a new placeholder with what is put beside it: then try without.
        gaps, order = _locate(_SYNTAX.sub("", prose) if strict else prose, slots)
        placed = _legal_order([slots[i] for i in order], slots, syntax)
        text = head + _assemble(gaps if strict else _punctuated(gaps, placed, slots), placed, strict) + tail
        if _agrees(text, source, syntax):
            return _write_signs(text, source, printf, syntax)
    return None


def _is_printf(source: str, syntax: Syntax) -> bool:
    """Whether `source` is a printf format: it has a conversion, and no bare percent sign."""
    if syntax.printf is not None:
        return syntax.printf
    conversions = [found for found in syntax.placeholders(source) if not re.fullmatch("%.+%", found)]
    return any(map(_PRINTF.match, conversions)) and "%" not in syntax.placeholder.sub("", source)


def _write_signs(text: str, source: str, printf: bool, syntax: Syntax) -> str:
    """Put back the signs of the prose, so that a program that formats the source cannot take them as its own."""
    placeholders = syntax.placeholders
    for sign, stand_in in _STAND_INS.items():
        plain = text.replace(stand_in, sign)
        if sign == "%" and printf:
            text = text.replace(stand_in, "%%")
        elif placeholders(plain) != placeholders(text) and any(sign == found[0] for found in placeholders(source)):
            text = text.replace(stand_in, sign + " ")
        else:
            text = plain
    return text


def _agrees(text: str, source: str, syntax: Syntax) -> bool:
    return (
        Counter(syntax.placeholders(text)) == Counter(syntax.placeholders(source))
        and syntax.sequential(text) == syntax.sequential(source)
        and Counter(MASK.findall(text)) == Counter(MASK.findall(source))
    )


def _locate(output: str, slots: list[Slot]) -> tuple[list[str], list[int]]:
    """Give every slot a position. Returns the text around the slots, and their order."""
    parts = MASK.split(output)
    written = [int(number) - 1 for number in parts[1::2]]
    missing = sorted(set(range(len(slots))) - set(written), reverse=True)
    pieces, length = [parts[0]], len(parts[0])
    at: dict[int, int] = {}
    for index, gap in zip(written, parts[2::2], strict=True):
        if index in at or not 0 <= index < len(slots):
            # A repeated or unknown mask most likely stands where a dropped one belongs.
            index = missing.pop() if missing else -1
        if index >= 0:
            at[index] = length
        elif not pieces[-1] or pieces[-1].endswith(" "):
            gap = gap.lstrip(" ")
        pieces.append(gap)
        length += len(gap)
    if slots and len(slots) - 1 not in at and slots[-1].before == " ":
        pieces.append(" ")  # In case the last slot returns to the very end.
    prose = "".join(pieces)
    _place_dropped(prose, slots, at)
    written_rank = {index: rank for rank, index in enumerate(at)}
    order = sorted(at, key=lambda i: (at[i], written_rank[i]))
    cuts = [0, *(at[i] for i in order), len(prose)]
    return [prose[start:end] for start, end in pairwise(cuts)], order


def _place_dropped(prose: str, slots: list[Slot], at: dict[int, int]) -> None:
    """Put each dropped slot at the word boundary that best matches its place in the source."""
    end = len(prose.rstrip(_CLOSING))
    boundaries = [0, *(space.start() for space in re.finditer(" ", prose[:end])), end]
    for index, slot in enumerate(slots):
        if index not in at:
            position = boundaries[bisect_left(boundaries, slot.place * end)]
            if slot.place == 1 and not slot.after:
                position = len(prose)
            at[index] = max(position, at.get(index - 1, 0))


def _legal_order(written: list[Slot], slots: list[Slot], syntax: Syntax) -> list[Slot]:
    """Keep the model's order, except where it swaps sequential arguments or breaks nesting."""

    def restored(bound: list[Slot]) -> list[Slot]:
        members, in_order = set(bound), iter(bound)
        return [next(in_order) if slot in members else slot for slot in written]

    def nesting(order: list[Slot]) -> list[tuple[bool, str]]:
        return unbalanced("".join(slot.text for slot in order))

    order = restored([slot for slot in slots if syntax.sequential(slot.text)])
    if nesting(order) != nesting(slots):
        order = restored([slot for slot in slots if syntax.sequential(slot.text) or tags(slot.text)])
    return order


def _punctuated(gaps: list[str], order: list[Slot], slots: list[Slot]) -> list[str]:
    """Give back the punctuation after each slot that still has the same neighbour."""
    neighbours = dict(zip(slots, [*slots[1:], None], strict=False))
    colons_lost = sum(slot.following.count(":") for slot in slots) > sum(len(re.findall("[:：]", gap)) for gap in gaps)
    mended = gaps[:1]
    for slot, gap, following in zip(order, gaps[1:], [*order[1:], None], strict=False):
        gap = punctuation.kept(slot.following, gap) if neighbours[slot] is following else gap
        mended.append(punctuation.with_colon(slot.following, gap) if colons_lost and gap.strip() else gap)
    return mended


def _assemble(gaps: list[str], order: list[Slot], strict: bool) -> str:
    parts = []
    for left, gap, right in zip([None, *order], gaps, [*order, None], strict=True):
        gap = _respace(gap, left, right)
        if strict and left and (gap or right) and gap[:1] not in (" ", left.after):
            gap = " " + gap
        parts += [gap, right.text if right else ""]
    return "".join(parts)


def _respace(gap: str, left: Slot | None, right: Slot | None) -> str:
    """Space the text between two slots (or a slot and an end) as the source did."""
    core = gap.strip(" ")
    if left and _binds_right(left) and left.after.isalnum():
        core = core.removeprefix("-").lstrip(" ")  # The model took the opening tag for the start of a compound.
    if not core:
        apart = left and right and not (left.text[-1].isspace() or right.text[0].isspace())
        return " " if apart else ""
    lead = trail = ""
    if left and not _binds_right(left):
        lead = _space(left.after, core[0], gap[0] == " ")
    if right and not (right.before != " " and _BINDS_LEFT.match(right.text)):
        trail = _space(right.before, core[-1], gap[-1] == " ")
    return lead + core + trail


def _binds_right(slot: Slot) -> bool:
    """Whether the slot ends in white space, or in a tag that opens onto a word. A lone `<file>` does neither."""
    if slot.text[-1].isspace():
        return slot.after != " "
    return slot.after.isalnum() and bool(_OPENING_TAG.match(slot.text, max(slot.text.rfind("<"), 0)))


def _space(in_source: str, in_output: str, spaced: bool) -> str:
    """The space beside a slot, given the neighbour that it had and the one that it has now."""
    if in_source == in_output or (is_spaced_script(in_source) and in_output.isalnum()):
        return ""
    return " " if spaced or is_spaced_script(in_output) else ""


def is_spaced_script(char: str) -> bool:
    """Whether `char` is a digit or a letter of a script that puts spaces between words."""
    return char.isalnum() and not ("\u0e00" <= char <= "\u109f" or "\u2e80" <= char <= "\u9fff")
