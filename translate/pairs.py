"""A pair as a store holds it, whom it belongs to, and which pairs have been corrected since."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, Protocol, Self
from urllib.parse import quote

import numpy as np
import xxhash

import kvstore

from .errors import InputError
from .text.plain import skeleton

Owner = str | None  # A tag, or None for the shared pairs.
NO_FILE = ""  # The first origin of a pair that was stored without a file, and that a file has brought since.
_REVISED = "revised", "yes"  # A text that lets `match` list the pairs whose revision is not 0.


class StoredPair(NamedTuple):
    """Of the pairs with one source, context and owner, those with the highest revision are in use."""

    id: str
    source: str
    target: str
    tags: tuple[str, ...] = ()
    context: str = ""
    origins: tuple[str, ...] = ()  # The files that brought it, the first one first.
    revision: int = 0
    number: int | None = None  # Of a plural form: the first count that it serves.
    changed: str = ""  # When it was last edited, as in 20250301T090000Z.

    @classmethod
    def of(cls, stored: kvstore.Entry | kvstore.Sentence) -> Self:
        text = stored.text
        origins = tuple(text["origin"].split("\n")) if "origin" in text else ()
        details = text.get("context", ""), origins, int(text.get("revision", 0))
        form = int(text["number"]) if "number" in text else None, text.get("changed", "")
        return cls(stored.id, text.get("source", ""), text.get("target", ""), stored.tags, *details, *form)

    @property
    def owners(self) -> tuple[Owner, ...]:
        return self.tags or (None,)

    @property
    def text(self) -> dict[str, str]:
        details = {"context": self.context, "origin": "\n".join(self.origins), "changed": self.changed}
        details["number"] = "" if self.number is None else str(self.number)
        details["skeleton"] = skeleton_hash(self.source) if skeleton(self.source) != self.source else ""
        revision = dict([("revision", str(self.revision)), _REVISED] if self.revision else [])
        return {"source": self.source, "target": self.target} | {k: v for k, v in details.items() if v} | revision

    def put(self, writer: kvstore.Writer | kvstore.SegmentWriter, encoded: "Encoded") -> None:
        writer.put(self.id, encoded.keys, encoded.values, vector=encoded.vector, tags=self.tags, text=self.text)


class Encoded(Protocol):
    """A pair's tokens and sentence vector, from the model or from a store."""

    @property
    def keys(self) -> np.ndarray: ...

    @property
    def values(self) -> np.ndarray: ...

    @property
    def vector(self) -> np.ndarray | None: ...


def skeleton_hash(source: str) -> str:
    """What finds a pair by another spelling of its source, such as one without the accelerator."""
    return xxhash.xxh3_64_hexdigest(skeleton(source).encode())


def id_suffix(tags: Sequence[str]) -> str:
    """What keeps the ids of one set of sorted tags apart from all others, without naming one tag to another."""
    names = "|".join(quote(tag, safe="") for tag in tags)
    return f"|+{xxhash.xxh3_64_hexdigest(names.encode())}" if len(tags) > 1 else names and f"|{names}"


def id_beside(id: str, tags: Sequence[str]) -> str:
    """Another id for a pair whose own is taken under other tags, as in stores whose ids name no tags."""
    return id + (id_suffix(tags) or "|")


def by_source(view: kvstore.Snapshot, sources: Iterable[str]) -> dict[str, list[StoredPair]]:
    """The pairs that have each of these sources, newest first."""
    found = defaultdict(list)
    for entry in view.entries(chain.from_iterable(view.match("source", list(dict.fromkeys(sources))))):
        found[entry.text["source"]].append(StoredPair.of(entry))
    return dict(found)


def outdated(view: kvstore.Snapshot) -> dict[str, frozenset[Owner]]:
    """The ids of the corrected pairs, each with the owners that no longer use it.

    This follows from the live pairs alone, so whatever deletes a correction also brings back what it corrected.
    """

    def find() -> dict[str, frozenset[Owner]]:
        (revised,) = view.match(_REVISED[0], [_REVISED[1]])
        found: dict[str, frozenset[Owner]] = {}
        for pairs in by_source(view, (entry.text["source"] for entry in view.entries(revised))).values():
            top = {(p.context, o): p.revision for p in sorted(pairs, key=lambda p: p.revision) for o in p.owners}
            found |= {p.id: frozenset(o for o in p.owners if p.revision < top[p.context, o]) for p in pairs}
        return {id: owners for id, owners in found.items() if owners}

    return view.cached(outdated, find)


def unused(view: kvstore.Snapshot) -> frozenset[str]:
    """The ids of the pairs that have been corrected for all of their owners."""

    def find() -> frozenset[str]:
        old = outdated(view)
        return frozenset(entry.id for entry in view.entries(old) if old[entry.id] >= set(entry.tags))

    return view.cached(unused, find)


def require_tags(view: kvstore.Snapshot, tags: Sequence[str]) -> None:
    """The error names no other tag, because whoever gave this one may not know of the others."""
    if tags and (unknown := set(tags).difference(view.tags())):
        raise InputError(f"No stored pair has the tag {min(unknown)!r}; `kvstore inspect` lists the store's tags.")


def left_out(view: kvstore.Snapshot) -> str | None:
    """What to tell a user who gave no tag, if that leaves any pair out."""
    count = len(view) - len(view.only([None]))
    return (
        f"Left out {count:,} tagged pair(s); choose them with --tag or --all-tags (tags=, all_tags=True)."
        if count
        else None
    )
