"""What the two FAISS indexes share: training, files, filters and threads."""

import importlib
import math
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kvstore.storage.version import Part

POINTS_PER_LIST = 40  # The training sample; FAISS warns below 39.
_FILE = "index.faiss"


def library() -> Any:
    """FAISS, loaded on first use. Its stubs leave out the parts that are written in Python.

    On macOS it and torch each bring an OpenMP runtime. The two coexist only if torch's loads first, and FAISS's never
    starts a thread.
    """
    if sys.platform == "darwin":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
        importlib.import_module("torch")
    faiss = importlib.import_module("faiss")
    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)  # For the calling thread.
    return faiss


def has_gpu() -> bool:
    """A program that keeps torch off the GPU keeps FAISS off it too."""
    faiss, torch = library(), sys.modules.get("torch")
    wanted = torch is None or torch.cuda.is_initialized()
    return wanted and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0


@contextmanager
def one_thread() -> Iterator[None]:
    """FAISS has an OpenMP pool of its own, whose idle threads spin against torch's."""
    faiss = library()
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


def list_count(points: int, factor: int = 1) -> int:
    return max(1, min(factor * math.isqrt(points), points // POINTS_PER_LIST))


def sample(serials: np.ndarray, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(serials, min(size, len(serials)), replace=False))


def coarse_quantizer(points: np.ndarray, lists: int) -> Any:
    faiss = library()
    dim = points.shape[1]
    kmeans = faiss.Kmeans(dim, min(lists, len(points)), niter=10, min_points_per_centroid=1, gpu=has_gpu())
    kmeans.train(points)
    quantizer = faiss.IndexFlatL2(dim)
    quantizer.add(kmeans.centroids)
    return quantizer


def selector(mask: np.ndarray) -> Any:
    """Allow the ids at which `mask` is true."""
    faiss = library()
    bits = np.packbits(mask, bitorder="little")
    chosen = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
    chosen.referenced_objects = [bits]
    return chosen


def save(index: Any, folder: Path) -> None:
    faiss = library()
    with (folder / _FILE).open("wb") as file:  # FAISS's own file writer ignores a full disk.
        try:
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
        except RuntimeError as error:
            raise OSError(f"the index could not be written ({error})") from error


def load(part: Part) -> Any:
    faiss = library()
    data, position = part.files[_FILE].checked(), 0

    def read(size: int) -> bytes:
        nonlocal position
        position += size
        return data[position - size : position].tobytes()

    index = faiss.read_index(faiss.PyCallbackIOReader(read))
    part.files[_FILE].advise(mmap.MADV_DONTNEED)  # FAISS has its own copy.
    return index
