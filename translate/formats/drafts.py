"""A document that is ready to be filled. Many can be read first, and all their segments translated together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from translate.result import Result
from translate.text import Segment

Record = Callable[[str, Result], None]  # Takes each result, and how a user finds its place, such as "line 7".
Translate = Callable[[list[Segment]], Sequence[Result]]


class Filling(NamedTuple):
    encoding: str | None = None  # Of a file that neither states one nor has a byte order mark.
    fuzzy: bool = True  # Translate a catalogue's fuzzy entries too.


class Draft(NamedTuple):
    segments: list[Segment]
    entries: int  # That will be filled. One may have several segments.
    write: Callable[[Sequence[Result], Record], bytes]  # Takes a result for each segment. Call it once.
