"""Which stored pairs a call may use, and finding pairs among those."""

import functools
import logging
import weakref
from collections.abc import Collection, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

import kvstore
from translate import pairs
from translate.errors import InputError
from translate.settings import Settings
from translate.text import typography
from translate.text.plain import skeleton

if TYPE_CHECKING:
    import torch

log = logging.getLogger("translate")
_STYLE_SAMPLE = 2000  # Pairs of a tag whose typography is read.
_told: "weakref.WeakSet[kvstore.Store]" = weakref.WeakSet()  # A pipe makes a call for each line.


class Scope:
    """The pairs of each tag in turn and then the shared ones, less what a correction or an earlier tag overrules."""

    def __init__(self, view: "kvstore.Snapshot", settings: Settings) -> None:
        pairs.require_tags(view, settings.tags)
        self._view = view
        if settings.all_tags:
            self._whole = view.only(without=pairs.unused(view))
            self._levels = [self._whole]
            return
        if not settings.tags and settings.weight != 0:
            _report_left_out(view)
        owners = *settings.tags, None
        *hidden, everywhere = view.cached((Scope, owners), lambda: _hidden(view, owners))
        levels = [view.only([owner], ids) for owner, ids in zip(owners, hidden, strict=True)]
        self._whole, self._levels = view.only(owners, everywhere), list(filter(len, levels)) or levels

    def spellings(self, sources: Sequence[str]) -> list[list[tuple[int, pairs.StoredPair]]]:
        """For each source, the pairs whose source has its `skeleton`, newest first, each with the rank of its tag."""
        keys = [("source", list(map(skeleton, sources))), ("skeleton", list(map(pairs.skeleton_hash, sources)))]
        found: list[dict[str, int]] = [{} for _ in sources]
        for rank, level in enumerate(self._levels):
            for field, texts in [("source", sources), *keys]:
                for own, ids in zip(found, level.match(field, texts), strict=True):
                    own |= {id: rank for id in ids if id not in own}
        stored = {entry.id: pairs.StoredPair.of(entry) for entry in self._view.entries(set(chain(*found)))}
        return [[(rank, stored[id]) for id, rank in own.items()] for own in found]

    def habits(self) -> list[typography.Habits]:
        """The typography of each tag's translations, and of the shared ones."""

        def learn(level: "kvstore.Snapshot") -> typography.Habits:
            return typography.habits(entry.text["target"] for entry in islice(level.entries(), _STYLE_SAMPLE))

        return [level.cached(typography.habits, functools.partial(learn, level)) for level in self._levels]

    def nearest(
        self,
        *,
        vectors: np.ndarray | None,
        texts: Sequence[str] | None,
        n: int,
        exclude: Sequence[Collection[str]] | None = None,
    ) -> list[list[str]]:
        """For each query, the ids of at most `n` pairs, best first. Tags take turns, so that none is crowded out."""
        found = [level.nearest(vectors, n=n, texts=texts, exclude=exclude) for level in self._levels]
        turn = (vectors is not None) + (texts is not None)  # The next of each ranking.
        return [_in_turns(own, turn)[:n] for own in zip(*found, strict=True)]

    def search(self, queries: "torch.Tensor", k: int) -> "kvstore.Hits":
        """The nearest keys of (B, W, D) queries among all the pairs."""
        return self._whole.search(queries, k=k)


def _in_turns(rankings: Sequence[list[str]], turn: int) -> list[str]:
    if len(rankings) == 1:
        return rankings[0]
    return [id for at in range(0, max(map(len, rankings)), turn) for ids in rankings for id in ids[at : at + turn]]


def _report_left_out(view: "kvstore.Snapshot") -> None:
    if notice := pairs.left_out(view):
        if not len(view.only([None])):
            raise InputError(f"{view.path} has no shared pairs to translate with. {notice}")
        if view.store not in _told:
            _told.add(view.store)
            log.warning(notice)


def _hidden(view: "kvstore.Snapshot", owners: Sequence[pairs.Owner]) -> list[frozenset[str]]:
    """For each owner the ids to leave out, and last those that none of them uses."""
    hidden: list[frozenset[str]] = []
    levels: list[kvstore.Snapshot] = []
    for owner in owners:
        own = view.only([owner])
        corrected = (id for id, whose in pairs.outdated(view).items() if owner in whose)
        hidden.append(frozenset(chain(corrected, *(_overruled(own, above) for above in levels))))
        levels.append(view.only([owner], hidden[-1]))
    anywhere = frozenset().union(*hidden)
    used = (entry.id for level in levels for entry in level.entries(anywhere))
    return [*hidden, anywhere.difference(used) if len(owners) > 1 else hidden[0]]


def _overruled(below: "kvstore.Snapshot", above: "kvstore.Snapshot") -> list[str]:
    """The ids of the pairs in `below` for whose source and context `above` has a wording."""
    fewer, more = sorted([below, above], key=len)
    sources = list({entry.text["source"] for entry in fewer.entries()})
    both = [source for source, ids in zip(sources, more.match("source", sources), strict=True) if ids]
    taken = {(pair.source, pair.context) for pair in chain(*pairs.by_source(above, both).values())}
    return [pair.id for pair in chain(*pairs.by_source(below, both).values()) if (pair.source, pair.context) in taken]
