"""What becomes of a merged sentence whose id is already taken."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .reader import Reader
from .storage.segment import Row
from .storage.version import Version

Rename = Callable[[str, tuple[str, ...]], str]  # A sentence's id and tags, to another id.


class Collisions:
    """Follows a merge, one store after another, so that no tag loses a sentence to another tag."""

    def __init__(self, target: Reader, rename: Rename | None) -> None:
        self._earlier, self._rename = [target], rename
        self._tags: dict[str, tuple[str, ...]] = {}  # Of the sentences that gained some.

    def rows(self, other: Reader) -> Iterator[Row]:
        version = other._current()
        tagged = any(reader.tags() for reader in (*self._earlier, other))
        for segment, numbers in version.select():
            rows = list(segment.rows(numbers.tolist()))
            yield from map(self._settled, rows, self._holders([row.id for row in rows])) if tagged else rows
        self._earlier.append(other)

    def _holders(self, ids: Sequence[str]) -> list[tuple[Version, int] | None]:
        """Where each id's sentence came from: the last store to have it, or the first if later ones are renamed."""
        holders: list[tuple[Version, int] | None] = [None] * len(ids)
        for reader in self._earlier[:: -1 if self._rename else 1]:
            version, serials = reader._lookup(ids)
            for at in np.flatnonzero(serials >= 0).tolist():
                holders[at] = version, int(serials[at])
        return holders

    def _settled(self, row: Row, holder: tuple[Version, int] | None) -> Row:
        if holder is None:
            return row
        ((segment, number),) = holder[0].locate(np.array([holder[1]]))
        tags = self._tags.pop(row.id, segment.tags(number))
        if tags == row.tags:
            return row
        if self._rename:
            return row._replace(id=self._rename(row.id, row.tags))
        old = next(segment.rows([number]))
        if old.text != row.text or not np.array_equal(old.values, row.values):
            return row
        self._tags[row.id] = tuple(sorted({*tags, *row.tags}))
        return row._replace(tags=self._tags[row.id])
