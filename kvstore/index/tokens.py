"""An IVF index over every key. It holds the store's own codes, so its distances equal a subset search's."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kvstore.quantizer import centroids_of
from kvstore.storage.version import Part, Version

from . import ivf

TAIL_LIMIT = 16384  # Up to this many of the newest tokens are scanned directly, in about a millisecond.
_PART_BYTES = 512 << 20  # A part is built in memory.
_BATCH = 32768  # Tokens that are decoded to floats at a time.


def members(version: Version, start: int, stop: int | None) -> np.ndarray:
    return version.serials(start, stop)


def _mean_length(version: Version) -> float:
    return version.tokens / max(version.sentences, 1)


def is_long(version: Version, serials: np.ndarray) -> bool:
    if not len(serials):
        return False
    return sum(segment.lengths(rows).sum() for segment, rows in version.select(None, serials[0])) > TAIL_LIMIT


def capacity(version: Version) -> int:
    code_size = version.quantizer.code_size if version.quantizer else 2 * version.manifest.dim
    return max(1, int(_PART_BYTES / (code_size + 12) / _mean_length(version)))


def _points(version: Version, codes: np.ndarray) -> np.ndarray:
    """The keys in the space in which distances are measured."""
    if version.quantizer is None:
        return codes.astype(np.float32)
    return centroids_of(codes, version.quantizer.centroids)


def _empty_index(version: Version, coarse: Any) -> Any:
    faiss = ivf.library()
    if version.quantizer is None:
        half = faiss.ScalarQuantizer.QT_fp16
        index = faiss.IndexIVFScalarQuantizer(coarse, coarse.d, coarse.ntotal, half, faiss.METRIC_L2, False)
    else:
        index = faiss.IndexIVFPQ(coarse, coarse.d, coarse.ntotal, version.quantizer.code_size, 8)
        index.by_residual = False
        faiss.copy_array_to_vector(version.quantizer.centroids.astype(np.float32).ravel(), index.pq.centroids)
    index.is_trained = True
    return index


def build(version: Version, serials: np.ndarray, settings: dict[str, str], folder: Path) -> None:
    from faiss.contrib.ivf_tools import add_preassigned

    lists = ivf.list_count(int(len(serials) * _mean_length(version)), factor=2)
    sample = ivf.sample(serials, 1 + int(lists * ivf.POINTS_PER_LIST / _mean_length(version)))
    coarse = ivf.coarse_quantizer(_points(version, version.gather(sample)[0]), lists)
    index = _empty_index(version, coarse)
    assigner = ivf.library().index_cpu_to_all_gpus(coarse, ngpu=1) if ivf.has_gpu() else coarse
    all_values, all_lengths = [], []
    for batch in version.batches(serials, _BATCH):
        codes, values, lengths = version.gather(batch)
        points = _points(version, codes)
        add_preassigned(index, points, assigner.search(points, 1)[1].ravel())
        all_values.append(values)
        all_lengths.append(lengths)
    ivf.save(index, folder)
    offsets = np.append(0, np.concatenate(all_lengths).cumsum())
    with (folder / "tokens.npz").open("wb") as file:
        np.savez(file, serials=serials, offsets=offsets, values=np.concatenate(all_values))


class _Loaded(NamedTuple):
    faiss: Any  # Its ids number the part's tokens from 0.
    serials: np.ndarray
    offsets: np.ndarray
    values: np.ndarray


def _load(part: Part) -> _Loaded:
    with np.load(io.BytesIO(part.files["tokens.npz"].checked().data)) as arrays:
        return _Loaded(ivf.load(part), arrays["serials"], arrays["offsets"], arrays["values"])


def _live_tokens(version: Version, part: Part) -> Any:
    loaded = part.loaded(_load)
    live = version.allowed()[loaded.serials]
    return None if live.all() else ivf.selector(np.repeat(live, np.diff(loaded.offsets)))


def is_sparse(version: Version, part: Part) -> bool:
    """Whether a filter leaves so few of a part's tokens that to scan them is quicker, and owes nothing to the rest."""

    def few(part: Part) -> bool:
        selected = version.select(None, part.entry.start, part.entry.stop)
        return sum(segment.lengths(rows).sum() for segment, rows in selected) <= TAIL_LIMIT

    return version.tags is not None and part in version.cached(
        "sparse", lambda: set(filter(few, version.parts["tokens"]))
    )


def search(version: Version, part: Part, queries: np.ndarray, k: int, probes: int) -> tuple[np.ndarray, ...]:
    """Distances, values, serials and positions, each (Q, k), for (Q, D) queries. Padding is inf and -1."""
    faiss = ivf.library()
    index, serials, offsets, values = part.loaded(_load)
    # One cache entry for all parts, since every search visits each of them.
    selector = version.cached("tokens", lambda: {p: _live_tokens(version, p) for p in version.parts["tokens"]})[part]
    parameters = faiss.SearchParametersIVF(nprobe=min(probes, index.nlist), sel=selector)
    points = version.quantizer.project(queries) if version.quantizer else queries
    distances, tokens = index.search(points, k, params=parameters)
    sentences = offsets.searchsorted(tokens.clip(0), side="right") - 1
    columns = (values[tokens].astype(np.int64), serials[sentences], tokens - offsets[sentences])
    return np.where(tokens < 0, np.inf, distances), *(np.where(tokens < 0, -1, column) for column in columns)
