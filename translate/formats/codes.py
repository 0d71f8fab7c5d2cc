"""Inline codes, which travel through a translation as text and then return as what they were."""

import re
from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

from translate.text import icu


class Inline(NamedTuple):
    """A run of text, or the stand-in for a code: a whole `element`, or its start or end tag."""

    text: str
    element: Any = None
    edge: str = ""  # "start", "end", or "" for the whole element


def with_codes(output: str, parts: list[Inline]) -> list[Inline]:
    """A translation of `parts` as text and codes: each code once, and well nested."""
    codes = [part for part in parts if part.element is not None]
    if not codes:
        return [Inline(output)]
    names = re.compile(f"({'|'.join(map(re.escape, sorted({c.text for c in codes}, key=len, reverse=True)))})")
    # The source may also hold a code's name as plain text; each occurrence returns as what it was.
    waiting: dict[str, deque[Inline]] = defaultdict(deque)
    for part in parts:
        for item in [part] if part.element is not None else map(Inline, names.findall(part.text)):
            waiting[item.text].append(item)
    again = {code.text: code for code in codes} if icu.is_message(output) else {}  # For a branch that was added.
    result = [
        waiting[text].popleft() if waiting.get(text) else again.get(text, Inline(text)) for text in names.split(output)
    ]
    result += Counter(codes) - Counter(result)
    if again or _well_nested(result):
        return result
    in_order = iter(codes)
    return [part if part.element is None else next(in_order) for part in result]


def _well_nested(parts: list[Inline]) -> bool:
    unclosed = []
    for part in parts:
        if part.edge == "start":
            unclosed.append(part.element)
        elif part.edge == "end" and (not unclosed or unclosed.pop() is not part.element):
            return False
    return True
