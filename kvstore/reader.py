"""The reads that a store and its snapshots share."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import arguments
from .errors import InvalidArgument, NotFound
from .index import choosing
from .quantizer import Quantizer
from .storage import summary
from .storage.catalog import Records, digests
from .storage.head import Head
from .storage.segment import TAG_SET, Row
from .storage.version import Version

if TYPE_CHECKING:
    import torch

    from .search.subset import Hits, Subset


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

    def sentences(self, tags: Iterable[str] | None = None) -> Iterator[Sentence]:
        """The sentences in write order; with `tags`, those that have any of them."""
        version = self._current()
        selected = version.select(arguments.tag_filter(tags))
        rows = chain.from_iterable(segment.rows(rows.tolist()) for segment, rows in selected)
        return (Sentence(row, version.quantizer) for row in rows)

    def ids(self, tags: Iterable[str] | None = None) -> Iterator[str]:
        """The ids of `sentences(tags)`."""
        selected = self._current().select(arguments.tag_filter(tags))
        return (segment.id(row) for segment, rows in selected for row in rows.tolist())

    def tags(self) -> list[str]:
        """The tags in use, sorted."""
        found: set[str] = set()
        for segment, rows in self._current().select():
            found.update(*(segment.tag_sets[number] for number in np.unique(segment.table[rows, TAG_SET])))
        return sorted(found)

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
        tags: Iterable[str] | None = None,
        exclude: Sequence[Collection[str]] | None = None,
    ) -> list[list[str]]:
        """For each query, the ids of at most `n` sentences, best first.

        (B, V) `vectors` rank by L2 distance and `texts` by BM25. Given both, the rankings take turns, BM25
        first. Only sentences with any of `tags`, and not in the query's entry of `exclude`, are considered.
        """
        return choosing.nearest(self._current(), vectors, n, texts, tags, exclude)

    def match(self, field: str, texts: Sequence[str], tags: Iterable[str] | None = None) -> list[list[str]]:
        """For each text, the ids of the sentences whose `text[field]` equals it, newest first."""
        return choosing.match(self._current(), field, texts, tags)

    def fetch(self, ids: Iterable[Iterable[str]], device: "str | torch.device" = "cpu") -> "Subset":
        """Gather the tokens of B lists of sentences on `device`. Raises `NotFound` for an unknown id."""
        from .search import scan

        lists = [arguments.strings(each, "Each subset's ids") for each in arguments.listed(ids, "ids")]
        flat = list(chain.from_iterable(lists))
        return scan.subset(*self._find(flat), flat, list(map(len, lists)), device)

    def search(self, queries: Any, k: int = 16, device: "str | torch.device | None" = None) -> "Hits":
        """The k nearest keys of (B, W, D) queries in the whole store, on `device` or else the queries' own.

        Exact, unless the "tokens" index is attached.
        """
        from .search import scan

        return scan.search(self._current(), queries, k, device)


class Snapshot(Reader):
    """One commit, readable until it is closed, whatever is written or compacted meanwhile."""

    def __init__(self, head: Head) -> None:
        self.path = head.root
        held = ExitStack()
        self._release = weakref.finalize(self, held.close)
        held.callback(head.catalog.retain().release)
        version, records = head.pin()
        self._pinned: tuple[Version, Records] | None = (version, records)
        held.callback(records.close)

    def _state(self) -> tuple[Version, Records]:
        if self._pinned is None:
            raise InvalidArgument(f"This snapshot of {self.path} is closed; take a new one.")
        return self._pinned

    def _current(self) -> Version:
        return self._state()[0]

    def _lookup(self, ids: Sequence[str]) -> tuple[Version, np.ndarray]:
        version, records = self._state()
        return version, records.lookup(digests(ids))

    def close(self) -> None:
        self._pinned = None
        self._release()
