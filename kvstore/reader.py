"""The reads that a store and its snapshots share."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeVar

import numpy as np

from . import arguments
from .errors import InvalidArgument, NotFound
from .index import choosing
from .quantizer import Quantizer
from .storage import summary
from .storage.catalog import Records, digests
from .storage.segment import TAG_SET, Row, Segment
from .storage.version import Version

if TYPE_CHECKING:
    import torch

    from .search.hits import Hits
    from .search.subset import Subset
    from .store import Store

T = TypeVar("T")
TagFilter = Iterable[str | None] | None  # Any of these tags; None among them stands for sentences without tags.


def _decoded(codes: np.ndarray, quantizer: Quantizer | None) -> np.ndarray:
    return quantizer.decode(codes) if quantizer else codes.astype(np.float32)


class Sentence:
    """A stored sentence. It owns its data."""

    def __init__(self, row: Row, quantizer: Quantizer | None) -> None:
        self.id: str = row.id
        self.values: np.ndarray = row.values.astype(np.int64)  # (T,)
        self.vector: np.ndarray | None = None if row.vector is None else row.vector.astype(np.float32)
        self.tags: tuple[str, ...] = row.tags  # Sorted.
        self.text: dict[str, str] = row.text
        self._codes, self._quantizer = row.codes.copy(), quantizer

    @cached_property
    def keys(self) -> np.ndarray:
        """(T, D) float32, as closely as the store's codes give them back."""
        return _decoded(self._codes, self._quantizer)

    def __repr__(self) -> str:
        return f"Sentence(id={self.id!r}, tokens={len(self.values)}, tags={self.tags!r}, text={self.text!r})"


class Entry(NamedTuple):
    """A sentence without its tokens and vector, which is several times quicker to read."""

    id: str
    tags: tuple[str, ...]
    text: dict[str, str]


def _entries(segment: Segment, rows: list[int]) -> Iterator[Entry]:
    return map(Entry, map(segment.id, rows), map(segment.tags, rows), segment.texts(rows))


class Reader(ABC):
    """Every method answers from a single commit, and may be called from any thread."""

    path: Path

    @abstractmethod
    def _current(self) -> Version: ...

    @abstractmethod
    def _lookup(self, ids: Sequence[str]) -> tuple[Version, np.ndarray]:
        """A commit, and the serial in it of each id, or -1."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def dim(self) -> int:
        return self._current().manifest.dim

    @property
    def quantizer(self) -> Quantizer | None:
        return self._current().quantizer

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the metadata; change it with `Writer.set_metadata`."""
        return self._current().metadata

    @property
    def indexes(self) -> dict[str, dict[str, str]]:
        """The settings of each attached index, by name."""
        return {name: dict(entry.settings) for name, entry in self._current().manifest.indexes.items()}

    @property
    def tokens(self) -> int:
        """How many tokens the live sentences have."""
        return self._current().tokens

    def __len__(self) -> int:
        return self._current().sentences

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and bool(self._lookup([arguments.string(id, "id")])[1][0] >= 0)

    def __iter__(self) -> Iterator[Sentence]:
        return self.sentences()

    def sentences(self, tags: TagFilter = None) -> Iterator[Sentence]:
        """The sentences in write order; with `tags`, those that have any of them."""
        version = self._current()
        selected = version.select(arguments.tag_filter(tags))
        rows = chain.from_iterable(segment.rows(rows.tolist()) for segment, rows in selected)
        return (Sentence(row, version.quantizer) for row in rows)

    def ids(self, tags: TagFilter = None) -> Iterator[str]:
        """The ids of `sentences(tags)`."""
        selected = self._current().select(arguments.tag_filter(tags))
        return (segment.id(row) for segment, rows in selected for row in rows.tolist())

    def tags(self) -> list[str]:
        """The tags in use, sorted."""
        version = self._current()

        def used() -> Iterator[str]:
            for number, segment in enumerate(version.segments):
                if segment.has("tags"):
                    for place in np.unique(segment.table[version.live_rows(number), TAG_SET]):
                        yield from segment.tag_sets[place]

        return sorted(version.cached("tags", lambda: set(used())))

    def entries(self, ids: Iterable[str] | None = None) -> Iterator[Entry]:
        """The id, tags and text of every sentence in write order, or of those of `ids` that exist."""
        if ids is None:
            return chain.from_iterable(_entries(segment, rows.tolist()) for segment, rows in self._current().select())
        version, serials = self._lookup(ids := arguments.strings(ids, "ids"))
        runs = groupby(
            version.locate(np.unique(serials[serials >= 0])), lambda place: place[0]
        )  # Each block of text is read once.
        found = {entry.id: entry for segment, run in runs for entry in _entries(segment, [row for _, row in run])}
        return (found[id] for id in ids if id in found)

    def describe(self) -> dict[str, Any]:
        """Counts, components, bytes by part and a histogram of lengths, ready for JSON."""
        return summary.describe(self._current())

    def sample_keys(self, count: int) -> np.ndarray:
        """(at most `count`, D) keys of sentences drawn with a fixed seed, to train a quantizer on."""
        count, version = arguments.positive(count, "count"), self._current()
        keys, total = [np.empty((0, version.manifest.dim), np.float32)], 0
        for segment, row in version.locate(np.random.default_rng(0).permutation(version.serials())[:count]):
            keys.append(_decoded(segment.tokens(row)[0], version.quantizer))
            if (total := total + len(keys[-1])) >= count:
                break
        return np.concatenate(keys)[:count]

    def _tagged(self, tags: TagFilter) -> Version:
        return self._current().tagged(arguments.tag_filter(tags))

    def _find(self, ids: Sequence[str]) -> tuple[Version, np.ndarray]:
        version, serials = self._lookup(ids)
        if len(serials) and serials.min() < 0:
            unknown = ids[int(serials.argmin())]
            raise NotFound(f"{self.path} has no sentence with id {unknown!r}; `kvstore export` lists them all.")
        return version, serials

    def get(self, id: str) -> Sentence:
        """The sentence with this id. Raises `NotFound` if there is none."""
        version, serials = self._find([arguments.string(id, "id")])
        ((segment, row),) = version.locate(serials)
        return Sentence(next(segment.rows([row])), version.quantizer)

    def nearest(
        self,
        vectors: Any = None,
        n: int = 64,
        texts: Sequence[str] | None = None,
        tags: TagFilter = None,
        exclude: Sequence[Collection[str]] | None = None,
    ) -> list[list[str]]:
        """For each query, the ids of at most `n` sentences, best first.

        (B, V) `vectors` rank by L2 distance and `texts` by BM25. Given both, the rankings take turns, BM25
        first. Only sentences with any of `tags`, and not in the query's entry of `exclude`, are considered.
        """
        return choosing.nearest(self._tagged(tags), vectors, n, texts, exclude)

    def match(self, field: str, texts: Sequence[str], tags: TagFilter = None) -> list[list[str]]:
        """For each text, the ids of the sentences whose `text[field]` equals it, newest first."""
        return choosing.match(self._tagged(tags), field, texts)

    def fetch(
        self, ids: Iterable[Iterable[str]], device: "str | torch.device" = "cpu", limit: int | None = None
    ) -> "Subset":
        """Gather the tokens of B lists of sentences on `device`. Raises `NotFound` for an unknown id.

        If that would take more than `limit` bytes, raises `MemoryError` before it takes any.
        """
        from .search import scan

        lists = [arguments.strings(each, "Each subset's ids") for each in arguments.listed(ids, "ids")]
        flat = list(chain.from_iterable(lists))
        return scan.subset(*self._find(flat), flat, list(map(len, lists)), device, limit)

    def search(
        self,
        queries: Any,
        k: int = 16,
        device: "str | torch.device | None" = None,
        *,
        tags: TagFilter = None,
        exclude: Collection[str] | Sequence[Collection[str]] | None = None,
        probes: int = 64,
    ) -> "Hits":
        """The k nearest keys of (B, W, D) or (B, D) queries in the whole store, on `device` or else the queries' own.

        Only sentences with any of `tags` are considered. `exclude` has ids to leave out, or a collection of them for
        each of the B. Exact, unless the "tokens" index is attached; that reads `probes` lists a query.
        """
        from .search import scan

        lists = arguments.exclusions(exclude)
        version, serials = self._lookup(list(chain.from_iterable(lists)))
        excluded = np.split(serials, np.cumsum(list(map(len, lists)))[:-1]) if lists else []
        version = version.tagged(arguments.tag_filter(tags))
        return scan.search(version, queries, k, device, excluded, arguments.positive(probes, "probes"))


class Snapshot(Reader):
    """One commit, readable until it is closed, whatever is written or compacted meanwhile."""

    def __init__(self, store: "Store") -> None:
        self.path, self.store = store.path, store
        version, records = store._head.pin()
        self._release: Callable[[], object] = weakref.finalize(self, records.close)
        self._pinned: tuple[Version, Records] | None = (version, records)
        self._whole: Snapshot | None = None  # What this is a part of, and keeps open.

    def _state(self) -> tuple[Version, Records]:
        if self._pinned is None or (self._whole is not None and not self._whole._state()):
            raise InvalidArgument(f"This snapshot of {self.path} is closed; take a new one.")
        return self._pinned

    def _current(self) -> Version:
        return self._state()[0]

    def _lookup(self, ids: Sequence[str]) -> tuple[Version, np.ndarray]:
        version, records = self._state()
        serials = records.lookup(digests(ids))
        if self._whole is not None and (present := serials >= 0).any():
            serials[present & ~version.allowed()[serials]] = -1
        return version, serials

    def only(self, tags: TagFilter = None, without: Iterable[str] = ()) -> "Snapshot":
        """The sentences that have any of `tags`, less those with these ids, as a snapshot that ends with this one.

        Every read of it acts as if the rest were deleted. Asking again for the same frozenset of ids costs nothing.
        """
        (version, records), wanted = self._state(), arguments.tag_filter(tags)
        hidden = without if isinstance(without, frozenset) else frozenset(arguments.listed(without, "without"))

        def narrowed() -> Version:
            serials = records.lookup(digests(arguments.strings(hidden, "without")))
            return version.narrowed(wanted, serials[serials >= 0])

        part = object.__new__(Snapshot)
        vars(part).update(vars(self), _whole=self, _release=lambda: None)
        part._pinned = version.cached((wanted, hidden), narrowed) if hidden else version.tagged(wanted), records
        return part

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which the store's snapshots of this commit share for as long as it is in use."""
        return self._current().cached((Snapshot, key), make)

    def __reduce__(self) -> NoReturn:
        raise InvalidArgument("A snapshot cannot be pickled; pass its store, and take a snapshot in the other process.")

    def close(self) -> None:
        self._pinned = None
        self._release()
