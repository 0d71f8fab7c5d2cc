"""What an add changes: which of its pairs are new, which correct stored ones, and which are there already."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import kvstore
from translate.formats import pair_id
from translate.pairs import StoredPair, by_source, id_beside, id_suffix


class Change(NamedTuple):
    pair: StoredPair
    copy_of: str | None = None  # The id of a stored pair with these texts, which saves encoding them.


class _Case(NamedTuple):
    """A pair of the input, under the id that it would get, and the stored pairs that bear on it."""

    pair: StoredPair
    own: StoredPair | None  # Has that id now.
    peers: list[StoredPair]  # Have its source and context, and an owner in common. Newest first.
    twins: list[StoredPair]  # The peers that give all of its owners its target. Highest revision first.

    @property
    def top(self) -> int:
        return max(peer.revision for peer in self.peers)

    def current(self) -> Iterator[list[StoredPair]]:
        """For each of its owners, the peers in use."""
        for owner in self.pair.owners:
            theirs = [peer for peer in self.peers if owner in peer.owners]
            top = max((peer.revision for peer in theirs), default=0)
            yield [peer for peer in theirs if peer.revision == top]

    @property
    def leads(self) -> bool:
        """Whether its target is what its source gets now."""
        return all(used[0].target == self.pair.target for used in self.current())

    @property
    def unopposed(self) -> bool:
        return all(peer.target == self.pair.target for used in self.current() for peer in used)

    def same_file(self, other: StoredPair) -> bool:
        return not set(self.pair.origins).isdisjoint(other.origins)

    @property
    def known(self) -> bool:
        """Whether its file has brought it before. Older stores record that only in the ids of units."""
        by_id = self.own in self.twins and bool(self.pair.origins) and "#" in self.pair.id
        return (by_id and not any(twin.origins for twin in self.twins)) or any(map(self.same_file, self.twins))


def _cases(view: kvstore.Snapshot, pairs: Sequence[StoredPair]) -> Iterator[_Case]:
    same_source = by_source(view, (pair.source for pair in pairs))
    ids = {id for pair in pairs for id in _possible_ids(pair)}
    holders = {entry.id: StoredPair.of(entry) for entry in view.entries(ids)}
    for pair in pairs:
        own = next((holders[id] for id in _possible_ids(pair) if id in holders and holders[id].tags == pair.tags), None)
        id = own.id if own else pair.id
        if not own and id in holders and not set(holders[id].owners) <= set(pair.owners):
            id = id_beside(id, pair.tags)
        peers = [
            stored
            for stored in same_source.get(pair.source, ())
            # Older stores have no contexts, but their ids tell them apart.
            if (stored.context == pair.context or (stored == own and not stored.context))
            and not set(stored.owners).isdisjoint(pair.owners)
        ]
        twins = [peer for peer in peers if peer.target == pair.target and set(peer.owners) >= set(pair.owners)]
        yield _Case(pair._replace(id=id), own, peers, sorted(twins, key=lambda twin: -twin.revision))


def _possible_ids(pair: StoredPair) -> tuple[str, ...]:
    """Its own; as older stores have it, without tags; and beside one of those."""
    return pair.id, pair.id.removesuffix(id_suffix(pair.tags)), id_beside(pair.id, pair.tags)


def encoded_already(view: kvstore.Snapshot, pairs: Sequence[StoredPair]) -> frozenset[int]:
    """The places of the pairs whose texts are stored under their tags."""
    return frozenset(at for at, case in enumerate(_cases(view, pairs)) if case.twins)


class Plan:
    """Compares one add's input with one commit. Pass all of it to `changes`, then take the `last_changes`.

    Pairs of one add never correct each other. A wording that is stored, but not the only one in use, waits for the
    end of the input: only that shows whether it is chosen anew, or merely read again.
    """

    def __init__(self, view: kvstore.Snapshot) -> None:
        self._view = view
        self._waiting: list[_Case] = []
        self._brought: set[str] = set()  # Ids of the stored pairs with peers that this input holds too.
        self._read: Counter[tuple[str, ...]] = Counter()  # By origin, as are the next two.
        self._repeats: Counter[tuple[str, ...]] = Counter()  # Pairs that are stored from elsewhere.
        self._leading: Counter[tuple[str, ...]] = Counter()  # Those of them that are in use.
        self.unchanged = self.kept_back = 0

    def changes(self, pairs: Sequence[StoredPair]) -> Iterator[Change]:
        for case in _cases(self._view, pairs):
            self._count(case)
            if not case.twins or self._edited_in_place(case):
                yield from self._correct(case)
            elif case.unopposed:
                yield from self._keep(case)
            else:
                self._waiting.append(case)

    def last_changes(self) -> Iterator[Change]:
        for case in self._waiting:
            if self._taken_back(case) or not (case.known or self._is_repeat(case.pair.origins)):
                yield from self._correct(case)
            else:
                self.kept_back += not any(case.twins[0] in used for used in case.current())
                yield from self._keep(case)

    def _count(self, case: _Case) -> None:
        origins = case.pair.origins
        self._read[origins] += 1
        if any(not origins or twin.origins[:1] != origins for twin in case.twins):
            self._repeats[origins] += 1
            self._leading[origins] += case.leads
        if len(case.peers) > len(case.twins):
            self._brought.update(twin.id for twin in case.twins)

    def _is_repeat(self, origins: tuple[str, ...]) -> bool:
        """Whether a file or list is mostly what the store has from elsewhere, as a copy of an earlier one is."""
        return self._leading[origins] > 0 and 2 * self._repeats[origins] > self._read[origins] > 1

    @staticmethod
    def _edited_in_place(case: _Case) -> bool:
        own = case.own
        if own is None or own not in case.peers or own in case.twins:
            return False
        return case.same_file(own) or not (own.origins or own.revision)  # Older stores record no origins.

    def _taken_back(self, case: _Case) -> bool:
        """Whether its own file had corrected it, and no longer does."""
        later = (peer for peer in case.peers if peer.revision > case.twins[0].revision)
        return any(case.same_file(peer) and peer.id not in self._brought for peer in later)

    def _correct(self, case: _Case) -> Iterator[Change]:
        """Make the pair its source's wording. The one whose id it takes stays under another, in case it is removed."""
        pair, own, copy_of = case.pair, case.own, case.twins[0].id if case.twins else None
        if not case.peers:
            yield Change(pair)
            return
        beside = _has_siblings(case)
        if own in case.peers and own:
            id = f"{own.id}~{pair_id(str(own.revision), own.target)[:8]}"
            yield Change(own._replace(id=id, context=pair.context, revision=own.revision - beside), own.id)
        yield Change(pair._replace(revision=case.top + (not beside)), copy_of)

    def _keep(self, case: _Case) -> Iterator[Change]:
        """Leave the wording's standing as it is, and note a new file or id that it comes with."""
        pair, own, twin = case.pair, case.own, case.twins[0]
        replaces = own is not None and own not in case.peers
        if replaces or (own is None and case.leads and not case.known):
            yield Change(pair._replace(revision=twin.revision), twin.id)
            return
        self.unchanged += 1
        if own and own in case.twins and own.origins and pair.origins and not case.known:
            yield Change(own._replace(origins=own.origins + pair.origins), own.id)


def _has_siblings(case: _Case) -> bool:
    """Whether it edits one of several units or plural forms that a file has for a source. The others stay in use."""
    used = [peer for peers in case.current() for peer in peers]
    if not case.pair.origins or case.own not in used or all(peer == case.own for peer in used):
        return False
    return "#" in case.pair.id and len({peer.id.partition("#")[0] for peer in used}) == 1
