"""Indexes: derived data, kept as immutable parts over ranges of serials.

Searches hide dead sentences and read the unindexed tail directly, so an index is never behind. A commit that
leaves too long a tail indexes it, together with the newest parts unless they are much larger.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from types import ModuleType

import numpy as np

from kvstore.errors import InvalidArgument
from kvstore.storage import files
from kvstore.storage.manifest import IndexEntry, PartEntry
from kvstore.storage.version import Version

from . import lexical, sentences, tokens

# Each kind has `members(version, start, stop)`, `is_long(version, serials)`, `capacity(version)` and
# `build(version, serials, settings, folder)`.
KINDS: dict[str, ModuleType] = {"sentences": sentences, "lexical": lexical, "tokens": tokens}
_GROWTH = 4  # A part absorbs earlier ones up to this many times its size, so a sentence is indexed O(log n) times.


def new_entry(name: str, field: str | None) -> IndexEntry:
    if name not in KINDS:
        raise InvalidArgument(f"There is no index called {name!r}; choose from {', '.join(KINDS)}.")
    if name == "lexical" and not isinstance(field, str):
        raise InvalidArgument("The lexical index needs the name of the text field to index, such as 'source'.")
    if name != "lexical" and field is not None:
        raise InvalidArgument(f"The {name} index takes no field; leave it out.")
    return IndexEntry({"field": field} if field is not None else {})


def caught_up(version: Version) -> dict[str, IndexEntry]:
    return {name: _extended(version, KINDS[name], entry) for name, entry in version.manifest.indexes.items()}


def _extended(version: Version, kind: ModuleType, entry: IndexEntry) -> IndexEntry:
    tail = kind.members(version, entry.stop, None)
    if not kind.is_long(version, tail):
        return entry
    parts, start, count = list(entry.parts), entry.stop, len(tail)
    while parts and parts[-1].sentences < min(_GROWTH * count, kind.capacity(version) - count):
        start, count = parts[-1].start, count + parts.pop().sentences
    return replace(entry, parts=(*parts, *_build(version, kind, entry, start, version.manifest.next_serial)))


def purged(version: Version) -> dict[str, IndexEntry]:
    """The indexes without any trace of dead sentences. Parts that hold none stay as they are."""
    return {name: _purged(version, KINDS[name], entry) for name, entry in version.manifest.indexes.items()}


def _purged(version: Version, kind: ModuleType, entry: IndexEntry) -> IndexEntry:
    def is_stale(part: PartEntry) -> bool:
        return len(kind.members(version, part.start, part.stop)) != part.sentences

    parts: list[PartEntry] = []
    for stale, group in groupby(entry.parts, is_stale):
        run = list(group)
        parts += _build(version, kind, entry, run[0].start, run[-1].stop) if stale else run
    return replace(entry, parts=tuple(parts))


def _build(version: Version, kind: ModuleType, entry: IndexEntry, start: int, stop: int) -> Iterator[PartEntry]:
    members = kind.members(version, start, stop)
    if not len(members):
        return
    pieces = np.array_split(members, -(-len(members) // kind.capacity(version)))
    edges = [start, *(int(piece[0]) for piece in pieces[1:]), stop]
    for number, serials in enumerate(pieces):
        folder = version.root / "indexes" / files.new_name()
        folder.mkdir()
        kind.build(version, serials, entry.settings, folder)
        files.sync_tree(folder)
        yield PartEntry(folder.name, edges[number], edges[number + 1], len(serials), files.checksums(folder))
