"""The plain definition of subset search, which tests hold every backend to."""

import numpy as np


def search(keys: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """(N, d) decoded keys and (W, d) queries -> (W, k) distances and rows; ties go to the earlier row."""
    distances = np.square(queries[:, None].astype(np.float64) - keys).sum(axis=2)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    padding = (0, 0), (0, k - rows.shape[1])
    nearest = np.take_along_axis(distances, rows, axis=1)
    return np.pad(nearest, padding, constant_values=np.inf), np.pad(rows, padding, constant_values=-1)
