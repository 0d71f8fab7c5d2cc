"""What becomes of a merged sentence whose id is already taken."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .reader import Entry, Reader
from .storage.segment import Row

Rename = Callable[[str, tuple[str, ...]], str]  # A sentence's id and tags, to another id.


class _Holder(NamedTuple):
    """The sentence that has an id so far: where it came from, and the tags that it has now."""

    reader: Reader
    entry: Entry
    tags: tuple[str, ...]


def _beside(id: str, tags: tuple[str, ...]) -> str:
    return f"{id}|{'|'.join(tags)}"


def _revision(text: Mapping[str, str]) -> int:
    number = text.get("revision", "")
    return int(number) if text.get("revised") == "yes" and number.isdecimal() else 0


class Collisions:
    """Follows a merge, one store after another, so that a sentence gives way only to one with its tags."""

    def __init__(self, target: Reader, rename: Rename | None) -> None:
        self._earlier, self._rename = [target], rename
        self._settled: dict[str, _Holder] = {}  # Of the ids that have been contested.

    def rows(self, other: Reader) -> Iterator[Row]:
        readers = *self._earlier, other
        plain = not any(reader.tags() or reader.match("revised", ["yes"])[0] for reader in readers)
        for segment, numbers in other._current().select():
            rows = list(segment.rows(numbers.tolist()))
            holders = {} if plain else self._holders([row.id for row in rows])
            settled = (self._settle(other, row, holders[row.id]) if row.id in holders else row for row in rows)
            yield from filter(None, settled)
        self._earlier.append(other)

    def _holders(self, ids: Sequence[str]) -> dict[str, _Holder]:
        found = {e.id: _Holder(reader, e, e.tags) for reader in self._earlier for e in reader.entries(ids)}
        return found | {id: self._settled[id] for id in ids if id in self._settled}

    def _settle(self, other: Reader, row: Row, holder: _Holder) -> Row | None:
        """The row as it is to be put, or None if it gives way."""
        entry, self._settled[row.id] = Entry(id=row.id, tags=row.tags, text=row.text), holder
        if not self._rename and _shareable(holder, row):
            row = row._replace(tags=tuple(sorted({*holder.tags, *row.tags})))
        elif holder.tags != row.tags:
            row = row._replace(id=self._place(other, row))
            holder = self._holders([row.id]).get(row.id, holder._replace(entry=entry))
        if _revision(row.text) < _revision(holder.entry.text):
            return None
        self._settled[row.id] = _Holder(other, entry, row.tags)
        return row

    def _place(self, other: Reader, row: Row) -> str:
        """Another id, which is free or has the row's tags, and which no sentence of its own store will take."""
        id = (self._rename or _beside)(row.id, row.tags)
        while id in other or any(holder.tags != row.tags for holder in self._holders([id]).values()):
            id = _beside(id, row.tags)
        return id


def _shareable(holder: _Holder, row: Row) -> bool:
    """Whether one sentence can serve the tags of both. One without tags cannot, since it would stop being so."""
    if not (holder.tags and row.tags) or holder.tags == row.tags or holder.entry.text != row.text:
        return False
    return np.array_equal(holder.reader.get(holder.entry.id).values, row.values)
