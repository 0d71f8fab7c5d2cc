"""The shape of every step of the text treatment: simpler texts, and the way back from their translations."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self


class Segment(NamedTuple):
    """A text to translate, and what its file says about it."""

    text: str
    context: str = ""  # Such as gettext's msgctxt.
    number: int | None = None  # Of a plural form: a count that it serves.
    formats: frozenset[str] = frozenset()  # gettext's flags, such as "c-format", and `accelerators.declared`.


class Cut(NamedTuple):
    parts: list[Segment]
    join: Callable[[Sequence[str]], str]  # Takes a translation of each part.

    @classmethod
    def one(cls, segment: Segment, text: str, restore: Callable[[str], str] = str) -> Self:
        """The segment is translated as `text`."""
        return cls([segment._replace(text=text)], lambda outputs: restore(outputs[0]))


class Languages(NamedTuple):
    source: str
    target: str


Step = Callable[[Segment, Languages], Cut]


def spliced(text: str, edits: Iterable[tuple[tuple[int, int], str]]) -> str:
    """The text with each span replaced. The spans are in order."""
    parts, done = [], 0
    for (start, end), new in edits:
        parts += [text[done:start], new]
        done = end
    return "".join([*parts, text[done:]])
