"""BM25 over one text field, with tantivy."""

import functools
import math
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from kvstore.errors import NotFound
from kvstore.storage.files import checksum, new_name
from kvstore.storage.version import Part, Version

TAIL_LIMIT = 256  # A reader indexes up to this many of the newest sentences in memory.
OWN_INDEX_LIMIT = 4096  # And all that a tag filter leaves, up to this many, so that no other sentence sways them.
_KNOWN_TERMS = 1 << 16  # Frequencies under a tag filter, which take a search each, that a reader keeps.
_POSTINGS, _MIN_TERMS = 20_000, 3  # A query keeps its rarest terms, up to this many postings in all.
# Scripts whose words spaces do not separate: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af]+"
)


def members(version: Version, start: int, stop: int | None) -> np.ndarray:
    return version.serials(start, stop)


def is_long(version: Version, serials: np.ndarray) -> bool:
    return len(serials) > TAIL_LIMIT


def capacity(version: Version) -> int:
    return 1 << 21


def _bigrams(match: re.Match[str]) -> str:
    run = match.group()
    return f" {' '.join(run[at : at + 2] for at in range(max(1, len(run) - 1)))} "


def _normalised(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _UNSPACED.sub(_bigrams, unicodedata.normalize("NFKC", text).casefold())


def _analyzer() -> Any:
    import tantivy

    words = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(r"\w+"))
    return words.filter(tantivy.Filter.remove_long(200)).build()


@functools.cache
def _schema() -> Any:
    import tantivy

    schema = tantivy.SchemaBuilder()
    schema.add_text_field("text", tokenizer_name="words", index_option="freq")
    schema.add_text_field("tag", tokenizer_name="raw", index_option="basic")
    schema.add_integer_field("serial", fast=True)
    return schema.build()


def _write(version: Version, serials: np.ndarray, field: str, folder: Path | None) -> Any:
    import tantivy

    index = tantivy.Index(_schema(), str(folder) if folder else None)
    index.config_reader("manual")
    index.register_tokenizer("words", _analyzer())
    # One thread and ample memory give one tantivy segment in write order, so that ties fall the same way.
    writer = index.writer(heap_size=(600 if len(serials) > 16384 else 32) << 20, num_threads=1)
    for segment, rows in version.select(None, int(serials[0]), int(serials[-1]) + 1):
        numbers = rows.tolist()
        for row, serial, text in zip(numbers, segment.serials(rows).tolist(), segment.texts(numbers), strict=True):
            document = tantivy.Document()
            document.add_integer("serial", serial)
            document.add_text("text", _normalised(text.get(field, "")))
            for tag in segment.tags(row):
                document.add_text("tag", checksum(tag.encode()))
            writer.add_document(document)
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return index.searcher()


def build(version: Version, serials: np.ndarray, settings: dict[str, str], folder: Path) -> None:
    """tantivy gets a folder of its own, because its threads may make a lock file there at any later time."""
    scratch = folder.with_name(new_name())  # No commit names it, so the writer removes it.
    scratch.mkdir()
    try:
        _write(version, serials, settings["field"], scratch)
    except ValueError as error:  # How tantivy reports a failed write.
        raise OSError(f"the lexical index could not be written ({error})") from error
    for path in scratch.glob("[!.]*"):  # The rest are locks, and bookkeeping for later writes.
        path.rename(folder / path.name)


def _open(folder: str) -> Any:
    import tantivy

    index = tantivy.Index.open(folder)
    index.config_reader("manual")
    return index.searcher()


def _load(part: Part) -> Any:
    """Open a part through a temporary folder, because tantivy's readers write a lock file."""
    contents = {name: file.checked() for name, file in part.files.items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, file in part.files.items():
            Path(folder, name).symlink_to(file.path)
        try:
            return _open(folder)
        except ValueError:  # A later commit has removed the files, which live on in our maps.
            for name, data in contents.items():
                Path(folder, name).unlink()
                Path(folder, name).write_bytes(data.data)
            return _open(folder)


def _idf(frequency: int, total: int) -> float:
    return math.log1p((total - frequency + 0.5) / (frequency + 0.5))


class _Piece:
    """A tantivy index, and a query for those of its sentences that have the tags in use, unless that is all."""

    def __init__(self, searcher: Any, within: Any = None) -> None:
        self.searcher, self._within = searcher, within
        self.size = searcher.num_docs if within is None else searcher.search(within, 1).count
        if self.size == searcher.num_docs:
            self._within = None
        self._frequencies: dict[str, int] = {}

    def frequency(self, term: str) -> int:
        if self._within is None:
            return self.searcher.doc_freq("text", term)
        if (found := self._frequencies.get(term)) is None:
            if len(self._frequencies) >= _KNOWN_TERMS:
                self._frequencies.clear()
            found = self._frequencies[term] = self.searcher.search(self.query({term: 1}), 1).count
        return found

    def query(self, weights: dict[str, float]) -> Any:
        """tantivy weighs a term by its frequency in this index; a boost makes that the given weight."""
        from tantivy import Occur, Query

        def weighted(term: str) -> Any:
            own = _idf(self.searcher.doc_freq("text", term), self.searcher.num_docs)
            return Query.boost_query(Query.term_query(_schema(), "text", term, "freq"), weights[term] / own)

        query = Query.boolean_query([(Occur.Should, weighted(term)) for term in weights])
        return query if self._within is None else Query.boolean_query([(Occur.Must, query), (Occur.Must, self._within)])


def _tag_query(version: Version) -> Any:
    """A query that scores nothing, for the sentences with the tags that `version` is narrowed to."""
    from tantivy import Occur, Query

    if version.tags is None:
        return None

    def each(occur: Any, tags: Iterable[str | None]) -> list[Any]:
        hashes = (checksum(tag.encode()) for tag in tags if tag is not None)
        return [(occur, Query.term_query(_schema(), "tag", hashed, "basic")) for hashed in hashes]

    choices = each(Occur.Should, version.tags)
    if None in version.tags:
        used = {tag for segment in version.segments for tags in segment.tag_sets for tag in tags}
        if used <= version.tags:
            return None
        choices.append(
            (Occur.Should, Query.boolean_query([(Occur.Must, Query.all_query()), *each(Occur.MustNot, used)]))
        )
    return Query.const_score_query(Query.boolean_query(choices), 0.0)


class _Ranker:
    """Searches all parts and the tail as one collection, in which only sentences with the tags in use count."""

    def __init__(self, version: Version) -> None:
        entry, start = version.manifest.indexes["lexical"], 0
        self._pieces = []
        if version.tags is None or version.sentences > OWN_INDEX_LIMIT:
            within, start = _tag_query(version), entry.stop
            self._pieces = [_Piece(part.loaded(_load), within) for part in version.parts["lexical"]]
        if len(tail := members(version, start, None)):
            self._pieces.append(_Piece(_write(version, tail, entry.settings["field"], None)))
        self._live = version.allowed()
        self._total = sum(piece.size for piece in self._pieces)
        self._all_live = self._total == version.sentences
        self._analyze = _query_analyzer().analyze

    def search(self, text: str, n: int) -> np.ndarray:
        counts = {
            term: [piece.frequency(term) for piece in self._pieces] for term in set(self._analyze(_normalised(text)))
        }
        terms = sorted((sum(found), term, found) for term, found in counts.items() if any(found))
        rare = max(_MIN_TERMS, sum(total <= _POSTINGS for total in accumulate(term[0] for term in terms)))
        serials = self._rank(terms[:rare], n)
        return self._rank(terms, n) if len(serials) < n and rare < len(terms) else serials

    def _rank(self, terms: list[tuple[int, str, list[int]]], n: int) -> np.ndarray:
        hits: list[tuple[float, int]] = []
        for number, piece in enumerate(self._pieces):
            if weights := {term: _idf(overall, self._total) for overall, term, found in terms if found[number]}:
                hits += self._top(piece.searcher, piece.query(weights), n)
        return np.array([serial for _, serial in sorted(hits)[:n]], np.int64)

    def _top(self, searcher: Any, query: Any, n: int) -> list[tuple[float, int]]:
        limit = n if self._all_live else 2 * n
        while True:
            hits = searcher.search(query, min(limit, searcher.num_docs), count=False).hits
            serials = searcher.fast_field_values("serial", [address for _, address in hits])
            live = [(-hit[0], serial) for hit, serial in zip(hits, serials, strict=True) if self._live[serial]]
            if len(live) >= n or len(hits) < limit:
                return live
            limit *= 4


_query_analyzer = functools.cache(_analyzer)


def search(version: Version, texts: Sequence[str], counts: Sequence[int]) -> list[np.ndarray]:
    """The serials of each text's `count` best matches; the older wins a tie."""
    if "lexical" not in version.manifest.indexes:
        raise NotFound(
            f"{version.root} has no lexical index to search texts with; "
            "attach one with `kvstore index STORE lexical --field NAME`."
        )
    ranker = version.cached("lexical", lambda: _Ranker(version))
    return [ranker.search(text, n) for text, n in zip(texts, counts, strict=True)]
