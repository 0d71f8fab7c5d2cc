"""What an add changes: which of its pairs are new, which correct stored ones, and which are there already."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import kvstore
from translate.formats import pair_id
from translate.pairs import NO_FILE, Owner, StoredPair, by_source, id_beside, id_suffix

_ARCHIVED = re.compile(r"~[0-9a-f]{8}$")  # Ends the id of a wording whose own went to its correction.
_Lot = tuple[tuple[str, ...], tuple[str, ...]]  # The origins and tags that part of an input shares.


class Change(NamedTuple):
    pair: StoredPair
    copy_of: str | None = None  # The id of a stored pair with these texts, which saves encoding them.


class _Case(NamedTuple):
    """A pair of the input, under the id that it would get, and the stored pairs that bear on it."""

    pair: StoredPair
    own: StoredPair | None  # Has that id now.
    peers: list[StoredPair]  # Have its source and context, and an owner in common. Newest first.
    twins: list[StoredPair]  # The peers that give all of its owners its target. Highest revision first.
    at: int  # Its place in the input.
    revision: int  # What it takes to correct its peers.
    copy_of: str | None  # A stored pair with its texts.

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

    @property
    def in_use(self) -> StoredPair | None:
        """The pair, for those of its owners that use its target now."""
        current = zip(self.pair.owners, self.current(), strict=True)
        owners = [owner for owner, used in current if any(peer.target == self.pair.target for peer in used)]
        return _narrowed(self.pair, list(filter(None, owners))) if owners else None

    @property
    def origins(self) -> tuple[str, ...]:
        """The files to record under its id: its own, after any that brought this wording there before."""
        if self.own is None or self.own not in self.twins:
            return self.pair.origins
        if self.known or not self.pair.origins:
            return self.own.origins
        unnamed = () if "#" in self.pair.id else (NO_FILE,)  # A unit's id names this very file.
        return (self.own.origins or unnamed) + self.pair.origins

    def parts(self) -> list[StoredPair]:
        """The pair once for each group of owners that it means something else to, or nothing if they are alike."""
        pair, groups = self.pair, defaultdict(list)
        for tag in pair.tags if self.peers and not (self.own or self.twins) else ():
            theirs = [peer for peer in self.peers if tag in peer.tags]
            groups[bool(theirs), *(peer.id for peer in theirs if peer.target == pair.target)].append(tag)
        return [_narrowed(pair, tags) for tags in groups.values()] if len(groups) > 1 else []

    def same_file(self, other: StoredPair) -> bool:
        return not set(self.pair.origins).isdisjoint(other.origins)

    @property
    def known(self) -> bool:
        """Whether its file has brought it before. Older stores record that only in the ids of units."""
        by_id = self.own in self.twins and bool(self.pair.origins) and "#" in self.pair.id
        return (by_id and not any(twin.origins for twin in self.twins)) or any(map(self.same_file, self.twins))


class _Standing(NamedTuple):
    """What finds a case again, given its twin. An add may hold millions, so the texts are left out."""

    id: str
    tags: tuple[str, ...]
    origins: tuple[str, ...]
    at: int
    revision: int


def _cases(view: kvstore.Snapshot, pairs: Sequence[StoredPair], start: int = 0) -> Iterator[_Case]:
    """A case for each pair, or for each of its parts."""
    wholes = [(case, case.parts()) for case in _compared(view, pairs, start)]
    compared = _compared(view, [part for _, parts in wholes for part in parts])
    for whole, parts in wholes:
        if not parts:
            yield whole
        for part in islice(compared, len(parts)):
            yield part._replace(at=whole.at, revision=whole.revision if part.peers else 0, copy_of=whole.copy_of)


def _compared(view: kvstore.Snapshot, pairs: Sequence[StoredPair], start: int = 0) -> Iterator[_Case]:
    same_source = by_source(view, (pair.source for pair in pairs))
    ids = {id for pair in pairs for id in _possible_ids(pair)}
    holders = {entry.id: StoredPair.of(entry) for entry in view.entries(ids)}
    for at, pair in enumerate(pairs, start):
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
        twins.sort(key=lambda twin: (-twin.revision, twin.number != pair.number))
        revision = max((peer.revision + 1 for peer in peers), default=0)
        copy_of = next((peer.id for peer in peers if peer.target == pair.target), None)
        yield _Case(pair._replace(id=id), own, peers, twins, at, revision, copy_of)


def _possible_ids(pair: StoredPair) -> tuple[str, ...]:
    """Its own; as older stores have it, without tags; and beside one of those."""
    return pair.id, pair.id.removesuffix(id_suffix(pair.tags)), id_beside(pair.id, pair.tags)


def encoded_already(view: kvstore.Snapshot, pairs: Sequence[StoredPair]) -> frozenset[int]:
    """The places of the pairs whose texts are stored under their tags."""
    return frozenset(case.at for case in _compared(view, pairs) if case.copy_of)


class Plan:
    """Compares one add's input with one commit. Pass it to `changes`, take `last_changes`, delete the `dropped`.

    Pairs of one add never correct each other: a correction lifts the add's other wordings in use to its revision.
    A wording that is stored, but not the only one in use, waits for the end of the input: only that shows whether it
    is chosen anew, or merely read again.
    """

    def __init__(self, view: kvstore.Snapshot) -> None:
        self._view = view
        self._waiting: list[_Case] = []
        self._brought: set[str] = set()  # Ids of the stored pairs with peers that this input holds too.
        self._standing: dict[str, list[_Standing]] = {}  # The input's wordings in use, by their twin's id.
        self._corrected: set[tuple[str, str, Owner]] = set()
        self._written: set[str] = set()  # Ids that this add has given a higher revision.
        self._noted: dict[str, tuple[str, ...]] = {}  # The origins of the pairs that have gained one.
        self._replaced: dict[str, StoredPair] = {}  # Stored pairs whose id goes to another source.
        self._stored = bytearray()  # For each pair of the input, whether it changes anything.
        self._read: Counter[_Lot] = Counter()
        self._repeats: Counter[_Lot] = Counter()  # Pairs that are stored from elsewhere.
        self._leading: Counter[_Lot] = Counter()  # Those of them that are in use.
        self.kept_back = 0

    @property
    def unchanged(self) -> int:
        return self._stored.count(0)

    def changes(self, pairs: Sequence[StoredPair]) -> Iterator[Change]:
        self._stored += bytes(len(pairs))
        for case in _cases(self._view, pairs, len(self._stored) - len(pairs)):
            self._count(case)
            if not case.twins or self._edited_in_place(case):
                yield from self._correct(case)
            else:
                yield from self._hold(case)

    def last_changes(self) -> Iterator[Change]:
        for case in self._waiting:
            if case.pair.id in self._written:
                continue
            if self._taken_back(case) or not (case.known or self._is_repeat(_lot(case.pair))):
                yield from self._correct(case)
            else:
                self.kept_back += not any(case.twins[0] in used for used in case.current())
                yield from self._keep(case)

    def dropped(self) -> set[str]:
        """The ids of the earlier wordings of replaced pairs, which would otherwise be in use again."""
        stored = by_source(self._view, (pair.source for pair in self._replaced.values()))
        return {
            pair.id
            for pairs in stored.values()
            for pair in pairs
            if (own := self._replaced.get(_ARCHIVED.sub("", pair.id)))
            and pair.id != own.id
            and pair.source == own.source
            and set(pair.owners) <= set(own.owners)
            and pair.id not in self._written
        }

    def _count(self, case: _Case) -> None:
        origins, lot = case.pair.origins, _lot(case.pair)
        self._read[lot] += 1
        if any(not origins or twin.origins[:1] != origins for twin in case.twins):
            self._repeats[lot] += 1
            self._leading[lot] += case.leads
        if len(case.peers) > len(case.twins):
            self._brought.update(twin.id for twin in case.twins)

    def _is_repeat(self, lot: _Lot) -> bool:
        """Whether a file or list is mostly what the store has from elsewhere, as a copy of an earlier one is."""
        return self._leading[lot] > 0 and 2 * self._repeats[lot] > self._read[lot] > 1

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

    def _hold(self, case: _Case) -> Iterator[Change]:
        """Keep a stored wording, or let it wait. So does one that moved in its file, which may yet reuse its old id."""
        if (pair := case.in_use) and _slots(pair) & self._corrected:
            yield from self._lift(pair, case.at, case.revision)
        elif pair:
            standing = _Standing(pair.id, pair.tags, pair.origins, case.at, case.revision)
            self._standing.setdefault(case.twins[0].id, []).append(standing)
        if case.unopposed and (case.own or not case.known) and case.pair.id not in self._written:
            yield from self._keep(case)
        else:
            self._waiting.append(case)

    def _correct(self, case: _Case) -> Iterator[Change]:
        """Make the pair its source's wording, together with those in use that the input has brought."""
        for peer in reversed(case.peers):
            for id, tags, origins, at, revision in self._standing.get(peer.id, ()):
                pair = case.pair._replace(id=id, target=peer.target, tags=tags, origins=origins)
                pair = pair._replace(number=peer.number, changed=peer.changed)
                if id != case.pair.id and _slots(pair) & _slots(case.pair):
                    yield from self._lift(pair, at, revision)
        yield from self._revise(case)

    def _lift(self, pair: StoredPair, at: int, revision: int) -> Iterator[Change]:
        if pair.id not in self._written:
            (case,) = _compared(self._view, [pair], at)
            yield from self._revise(case._replace(revision=revision), lifted=True)

    def _revise(self, case: _Case, lifted: bool = False) -> Iterator[Change]:
        """Put the pair above its peers. The one whose id it takes stays under another, in case it is removed."""
        pair, own = case.pair._replace(revision=case.revision), case.own
        if case.peers:
            self._corrected |= _slots(pair)
            self._written.add(pair.id)
        if lifted and own in case.twins:
            pair = pair._replace(origins=case.origins)
        elif own and own in case.peers:
            id = f"{own.id}~{pair_id(str(own.revision), own.target)[:8]}"
            yield Change(own._replace(id=id, context=pair.context), own.id)
        yield self._put(case, pair)

    def _put(self, case: _Case, pair: StoredPair) -> Change:
        self._stored[case.at] = True
        if case.own and case.own not in case.peers:
            self._replaced[case.own.id] = case.own
        return Change(pair, case.copy_of)

    def _keep(self, case: _Case) -> Iterator[Change]:
        """Leave the wording's standing as it is, and note a new file or id that it comes with."""
        pair, own = case.pair, case.own
        moved = all(_ARCHIVED.sub("", twin.id) in self._replaced for twin in case.twins)
        replaces = own is not None and own not in case.peers
        if replaces or (own is None and (moved or (case.leads and not case.known))):
            yield self._put(case, pair._replace(revision=case.twins[0].revision))
        elif own and own in case.twins and case.origins != own.origins:
            yield from self._note(case, own._replace(origins=case.origins), own)
        elif own is None and pair.origins and not case.known:
            yield from self._note(case, pair._replace(revision=case.twins[0].revision), case.twins[0])

    def _note(self, case: _Case, pair: StoredPair, twin: StoredPair) -> Iterator[Change]:
        """Write a pair in its twin's place: newer equals follow it. Those of other owners must not move."""
        equals = [peer for peer in case.peers[: case.peers.index(twin)] if peer.revision == pair.revision]
        if any(not set(peer.owners) <= set(pair.owners) for peer in equals):
            return
        self._noted[pair.id] = pair.origins
        yield Change(pair, twin.id)
        for peer in reversed(equals):
            if peer.id not in self._written and peer.id not in self._replaced:
                yield Change(peer._replace(origins=self._noted.get(peer.id, peer.origins)), peer.id)


def _lot(pair: StoredPair) -> _Lot:
    return pair.origins, pair.tags


def _slots(pair: StoredPair) -> set[tuple[str, str, Owner]]:
    """What wordings compete for."""
    return {(pair.source, pair.context, owner) for owner in pair.owners}


def _narrowed(pair: StoredPair, tags: Sequence[str]) -> StoredPair:
    """The pair for some of its tags."""
    if tuple(tags) == pair.tags:
        return pair
    return pair._replace(id=pair.id.replace(id_suffix(pair.tags), "") + id_suffix(tags), tags=tuple(tags))
