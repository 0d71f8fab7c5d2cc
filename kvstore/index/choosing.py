"""Choosing sentences: by vector, by BM25, by both, or by exact text."""

from collections.abc import Collection, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from kvstore import arguments
from kvstore.arrays import floats
from kvstore.errors import InvalidArgument
from kvstore.storage.segment import text_hash
from kvstore.storage.version import Version

from . import lexical, sentences


def nearest(
    version: Version,
    vectors: Any,
    n: int,
    texts: Sequence[str] | None,
    exclude: Sequence[Collection[str]] | None,
) -> list[list[str]]:
    n = arguments.positive(n, "n")
    vectors = None if vectors is None else _checked_vectors(version, vectors)
    texts = None if texts is None else arguments.strings(texts, "texts")
    if exclude is not None:
        exclude = [set(arguments.strings(ids, "An entry of exclude")) for ids in arguments.listed(exclude, "exclude")]
    if vectors is None and texts is None:
        raise InvalidArgument("nearest needs vectors, texts or both.")
    sizes = [len(given) for given in (vectors, texts, exclude) if given is not None]
    if len(set(sizes)) > 1:
        raise InvalidArgument(f"vectors, texts and exclude need one entry per query, but have lengths {sizes}.")
    exclude = exclude or [()] * sizes[0]
    counts = [max(1, min(n + len(ids), version.sentences)) for ids in exclude]

    rankings = []
    if texts is not None:
        rankings.append(lexical.search(version, texts, counts))
    if vectors is not None and version.manifest.vector_dim:
        rankings.append(sentences.search(version, vectors, counts))
    return [_choose(version, [ranking[at] for ranking in rankings], n, ids) for at, ids in enumerate(exclude)]


def _checked_vectors(version: Version, vectors: Any) -> np.ndarray:
    vectors, dim = floats(vectors, "vectors"), version.manifest.vector_dim
    if vectors.shape == (0,):
        return vectors
    if vectors.ndim != 2 or vectors.shape[1] != (dim or vectors.shape[1]):
        raise InvalidArgument(f"vectors must have shape (B, {dim or 'V'}), not {vectors.shape}.")
    if dim is None and version.sentences:
        raise InvalidArgument(f"{version.root} has no sentence vectors; put sentences with vector=.")
    return vectors


def _choose(version: Version, rankings: list[np.ndarray], n: int, excluded: Collection[str]) -> list[str]:
    """Interleave rankings of serials, without repeats."""
    if excluded:
        rankings = [serials[[id not in excluded for id in version.ids(serials)]] for serials in rankings]
    turns = dict.fromkeys(chain.from_iterable(zip_longest(*(serials.tolist() for serials in rankings))))
    return version.ids(np.array([serial for serial in turns if serial is not None][:n], np.int64))


def match(version: Version, field: str, texts: Sequence[str]) -> list[list[str]]:
    field = arguments.string(field, "field")
    hashes = [text_hash(field, text) for text in arguments.strings(texts, "texts")]
    highs, lows = np.array(hashes, np.uint64).reshape(-1, 2).T
    found: list[list[str]] = [[] for _ in hashes]
    for segment, dead in zip(version.segments, version.dead, strict=True):
        for at, row in segment.matching(highs, lows):
            if dead is None or not dead[row]:
                found[at].append(segment.id(row))
    return [ids[::-1] for ids in found]
