"""Product-quantiser training and encoding on the CPU, by FAISS."""

from typing import Any

import numpy as np

from .index.ivf import library


def _codec(dim: int, subspaces: int, centroids: np.ndarray | None) -> Any:
    faiss = library()
    codec = faiss.ProductQuantizer(dim, subspaces, 8)
    if centroids is not None:
        faiss.copy_array_to_vector(centroids.ravel(), codec.centroids)
        codec.train_type = faiss.ProductQuantizer.Train_hot_start
    return codec


def fit(keys: np.ndarray, subspaces: int, iterations: int, start: np.ndarray | None = None) -> np.ndarray:
    """(N, d) -> (M, K, d/M) centroids."""
    codec = _codec(keys.shape[1], subspaces, start)
    codec.cp.niter = iterations
    codec.cp.min_points_per_centroid = 1  # Otherwise FAISS warns on standard error.
    codec.train(keys)
    return library().vector_to_array(codec.centroids).reshape(subspaces, codec.ksub, -1)


def assign(keys: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """(T, d) -> (T, M) uint8."""
    centre = centroids.mean(axis=1, keepdims=True)  # FAISS expands the square, which cancels badly far from the origin.
    return _codec(keys.shape[1], len(centroids), centroids - centre).compute_codes(keys - centre.ravel())
