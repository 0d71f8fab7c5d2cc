"""Accepting NumPy arrays, torch tensors and lists alike, without importing torch."""

from typing import Any

import numpy as np

from .errors import InvalidArgument


def to_numpy(x: Any) -> np.ndarray:
    if hasattr(x, "detach"):
        x = x.detach().cpu()
        x = x.float() if x.is_floating_point() else x  # NumPy has no bfloat16.
    elif isinstance(x, list | tuple) and x and not np.isscalar(x[0]):  # It may hold tensors at any depth.
        x = list(map(to_numpy, x))
    elif isinstance(x, list | tuple):
        x = [to_numpy(item) if hasattr(item, "detach") else item for item in x]
    try:
        return np.asarray(x)
    except ValueError as error:
        raise InvalidArgument(f"Expected an array whose rows have equal lengths: {error}") from error


def floats(x: Any, name: str) -> np.ndarray:
    """Return `x` as contiguous, finite float32."""
    array = to_numpy(x)
    if array.dtype.kind not in "fiu":
        raise InvalidArgument(f"{name} must be numbers, not {array.dtype}.")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype=np.float32)
    if not np.isfinite(array).all():
        raise InvalidArgument(f"{name} contain NaN or infinity; check the model's precision and its input.")
    return array
