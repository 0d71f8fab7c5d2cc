"""Nearest sentence vectors: IVF with 4-bit PQ proposes candidates, and the stored vectors rank them."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kvstore.storage.version import Part, Version

from . import ivf

EXACT_LIMIT = 4096  # Up to this many vectors are compared one by one.
_MIN_SCAN, _SCAN_SHARE = 16384, 1 / 12  # How many codes of a part a query reads.
_CANDIDATES = 2  # Per result.
_BATCH = 16384  # Vectors that are widened to float32 at a time.
_GPU_MAX_K, _GPU_MAX_BYTES = 2048, 2 << 30  # FAISS's limit, and what leaves the model its room.
_gpu_lock = threading.Lock()  # FAISS's GPU resources serve one thread at a time.


def members(version: Version, start: int, stop: int | None) -> np.ndarray:
    return version.serials(start, stop, vectors=True) if version.manifest.vector_dim else np.empty(0, np.int64)


def is_long(version: Version, serials: np.ndarray) -> bool:
    return len(serials) > EXACT_LIMIT


def capacity(version: Version) -> int:
    return 1 << 22


def _padded(vectors: np.ndarray, dim: int) -> np.ndarray:
    padded = np.zeros((len(vectors), dim), np.float32)
    padded[:, : vectors.shape[1]] = vectors
    return padded


def build(version: Version, serials: np.ndarray, settings: dict[str, str], folder: Path) -> None:
    faiss = ivf.library()
    dim = version.manifest.vector_dim or 0
    step = 1 if dim <= 64 else math.ceil(dim / 256)  # Dimensions per 4-bit code.
    subspaces = math.ceil(dim / step)
    dim, lists = subspaces * step, ivf.list_count(len(serials))
    points = _padded(version.vectors(ivf.sample(serials, max(lists * ivf.POINTS_PER_LIST, 4096))), dim)
    coarse = ivf.coarse_quantizer(points, lists)
    index = faiss.IndexIVFPQFastScan(coarse, dim, coarse.ntotal, subspaces, 4)
    index.by_residual = False  # One lookup table then serves all of a query's lists.
    index.pq.cp.min_points_per_centroid = 1
    index.train(np.resize(points, (max(len(points), index.pq.ksub), dim)))  # FAISS needs a point per centroid.
    for batch in _batches(serials):
        index.add_with_ids(_padded(version.vectors(batch), dim), batch)
    ivf.save(index, folder)


def _batches(serials: np.ndarray) -> list[np.ndarray]:
    return [serials[at : at + _BATCH] for at in range(0, len(serials), _BATCH)]


class _Exact:
    """Exact search among increasing serials. A query's answer does not depend on other queries."""

    def __init__(self, version: Version, serials: np.ndarray, vectors: np.ndarray | None = None) -> None:
        faiss = ivf.library()
        self._serials = serials
        self._index = faiss.IndexScalarQuantizer(version.manifest.vector_dim, faiss.ScalarQuantizer.QT_fp16)
        for part in map(version.vectors, _batches(serials)) if vectors is None else [vectors]:
            self._index.add_sa_codes(part.view(np.uint8))

    def search(self, query: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        if not len(self._serials):
            return np.empty(0, np.float32), self._serials
        distances, rows = self._index.search(query, min(n, len(self._serials)))
        return distances[rows >= 0], self._serials[rows[rows >= 0]]


class _Approximate:
    """Candidates from one part, among the sentences that `allowed` marks."""

    def __init__(self, version: Version, part: Part, allowed: np.ndarray, count: int) -> None:
        faiss = ivf.library()
        self._index, self._allowed, self._count = part.loaded(ivf.load), allowed, count
        self._selector = ivf.selector(allowed) if count < part.entry.sentences else None
        scan = max(_MIN_SCAN, _SCAN_SHARE * part.entry.sentences)
        self._probes = math.ceil(self._index.nlist * scan / count)  # A narrower filter reads more lists.
        self._gpu = None
        stored = sum(entry.sentences for entry in version.manifest.segments)
        if ivf.has_gpu() and 2 * stored * self._index.d <= _GPU_MAX_BYTES:
            self._gpu = part.loaded(_GpuCopy).fill(version, part)
        self._parameters = faiss.SearchParametersIVF

    def search(self, query: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        n = min(n, self._count)
        if self._gpu is not None and 2 * n <= _GPU_MAX_K:
            with _gpu_lock:
                distances, serials = self._gpu.search(query, 2 * n)
            keep = (serials >= 0) & self._allowed[serials]  # GPU indexes ignore selectors.
            if np.count_nonzero(keep) >= n:
                return distances[keep], serials[keep]
        query, probes = _padded(query, self._index.d), self._probes
        while True:
            parameters = self._parameters(nprobe=min(probes, self._index.nlist), sel=self._selector)
            distances, serials = self._index.search(query, n, params=parameters)
            if serials[0, -1] >= 0 or probes >= self._index.nlist:
                return distances[serials >= 0], serials[serials >= 0]
            probes *= 4


class _GpuCopy:
    """A part's float16 vectors on the GPU, where reading them all is faster than probing lists."""

    def __init__(self, part: Part) -> None:
        self._index: Any = None

    def fill(self, version: Version, part: Part) -> Any:
        faiss = ivf.library()
        with _gpu_lock:
            if self._index is None:
                config = faiss.GpuIndexFlatConfig()
                config.useFloat16 = True
                resources = faiss.StandardGpuResources()
                resources.setTempMemory(64 << 20)
                index = faiss.IndexIDMap(faiss.GpuIndexFlatL2(resources, version.manifest.vector_dim, config))
                for batch in _batches(members(version.widened(), part.entry.start, part.entry.stop)):
                    index.add_with_ids(version.vectors(batch).astype(np.float32), batch)
                self._index = index
        return self._index


def _plan(version: Version) -> tuple[list[_Approximate], _Exact]:
    """Search the tail exactly, and so too any part in which few sentences qualify."""
    allowed, approximate, exact, start = version.allowed(), [], [], 0
    for part in version.parts.get("sentences", ()):
        start = part.entry.stop
        serials = members(version, part.entry.start, start)
        if len(serials) > EXACT_LIMIT:
            approximate.append(_Approximate(version, part, allowed, len(serials)))
        else:
            exact.append(serials)
    return approximate, _Exact(version, np.concatenate([*exact, members(version, start, None)]))


def search(version: Version, queries: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
    """The serials of each query's `count` nearest sentences; the older wins a tie."""
    with ivf.one_thread():
        parts, exact = version.cached("sentences", lambda: _plan(version))
        found = [exact.search(query[None], n) for query, n in zip(queries, counts, strict=True)]
        step = max(1, _BATCH // (_CANDIDATES * max([32, *counts])))
        for first in range(0, len(queries) if parts else 0, step):
            some = range(first, min(first + step, len(queries)))
            candidates = [_candidates(parts, queries[at : at + 1], counts[at]) for at in some]
            vectors = np.split(version.vectors(np.concatenate(candidates)), np.cumsum(list(map(len, candidates))))
            for at, serials, own in zip(some, candidates, vectors, strict=False):
                ranked = _Exact(version, serials, own).search(queries[at : at + 1], counts[at])
                found[at] = np.append(found[at][0], ranked[0]), np.append(found[at][1], ranked[1])
        return [_best([own], n) for own, n in zip(found, counts, strict=True)]


def _candidates(parts: list[_Approximate], query: np.ndarray, n: int) -> np.ndarray:
    wanted = max(_CANDIDATES * n, 64)
    return np.sort(_best([part.search(query, wanted) for part in parts], wanted))


def _best(found: list[tuple[np.ndarray, np.ndarray]], n: int) -> np.ndarray:
    distances, serials = map(np.concatenate, zip(*found, strict=True))
    return serials[np.lexsort((serials, distances))[:n]]
