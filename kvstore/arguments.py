"""Checks of what callers pass to the store."""

import json
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .arrays import floats, to_numpy
from .errors import InvalidArgument
from .quantizer import Quantizer

POSITION_BITS = 28  # Of a token's place in its sentence, which leaves a search 35 bits for the sentence.


def positive(number: Any, name: str) -> int:
    if not isinstance(number, Integral) or isinstance(number, bool) or int(number) < 1:
        raise InvalidArgument(f"{name} must be a positive integer, not {number!r}.")
    return int(number)


def string(text: Any, name: str) -> str:
    if not isinstance(text, str):
        raise InvalidArgument(f"{name} must be a string, not {type(text).__name__}.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidArgument(f"{name} has a lone surrogate, {text[:40]!r}; pass valid Unicode.") from None
    return text


def listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidArgument(f"{name} must be a collection such as a list, not {type(items).__name__}.")
    return list(items)


def strings(items: Any, name: str) -> list[str]:
    items = listed(items, name)
    try:
        "".join(items).encode()
    except (TypeError, UnicodeEncodeError):
        for item in items:
            string(item, f"Each of {name}")
    return items


def tag_filter(tags: Iterable[str | None] | None) -> frozenset[str | None] | None:
    """No tags, like None, means no filter. None among the tags stands for sentences that have none."""
    tags = [] if tags is None else listed(tags, "tags")
    strings([tag for tag in tags if tag is not None], "tags")
    return frozenset(tags) or None


def exclusions(exclude: Any) -> list[list[str]]:
    """Lists of ids: one for each query, or a single one for all."""
    items = [] if exclude is None else listed(exclude, "exclude")
    if all(isinstance(item, str) for item in items):
        return [strings(items, "exclude")] if items else []
    return [strings(ids, "An entry of exclude") for ids in items]


def text_fields(text: Any) -> dict[str, str]:
    if text is None:
        return {}
    if not isinstance(text, Mapping):
        raise InvalidArgument(f"text must map names to strings, such as {{'source': ...}}, not {text!r:.40}.")
    return {string(name, "A text's name"): string(value, f"text[{name!r}]") for name, value in text.items()}


def halves(array: np.ndarray, name: str) -> np.ndarray:
    if array.size and np.abs(array).max() > np.finfo(np.float16).max:
        raise InvalidArgument(f"{name} must lie within ±65504 to be stored as float16; scale them down.")
    return array.astype(np.float16)


def tokens(keys: Any, values: Any, dim: int) -> tuple[np.ndarray, np.ndarray]:
    keys, values = floats(keys, "keys"), to_numpy(values)
    if keys.ndim != 2 or keys.shape[1] != dim or not len(keys):
        raise InvalidArgument(f"keys must have shape (T, {dim}) with T at least 1, not {keys.shape}.")
    if len(keys) > 1 << POSITION_BITS:
        raise InvalidArgument(f"A sentence is limited to {1 << POSITION_BITS:,} tokens; put it in pieces.")
    if values.shape != (len(keys),):
        raise InvalidArgument(f"values must have shape ({len(keys)},), one per key, not {values.shape}.")
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= 1 << 31:
        raise InvalidArgument("values must be integers from 0 to 2**31 - 1.")
    return keys, values.astype(np.int32)


def per_sentence(given: Any, name: str, count: int, lengths: np.ndarray | None = None) -> list[Any]:
    """Cut a batch's argument into its sentences' own. With `lengths`, it is packed along its first axis."""
    if given is None:
        return [None] * count
    if lengths is not None:
        given = to_numpy(given)
        if given.shape[:1] != (lengths.sum(),):
            raise InvalidArgument(f"The lengths add up to {lengths.sum()}, but {name} has shape {given.shape}.")
        return np.split(given, lengths.cumsum()[:-1])[:count]
    items = listed(to_numpy(given) if hasattr(given, "detach") else given, name)
    if len(items) != count:
        raise InvalidArgument(f"{name} must have an entry for each of the {count} ids, not {len(items)}.")
    return items


def key_space(dim: Any, quantizer: Any) -> int:
    dim = positive(dim, "dim")
    if quantizer is not None and not isinstance(quantizer, Quantizer):
        raise InvalidArgument(f"quantizer must come from Quantizer.train or be None, not {quantizer!r:.40}.")
    if quantizer is not None and quantizer.dim != dim:
        raise InvalidArgument(f"The quantizer takes keys of {quantizer.dim} dimensions, but dim is {dim}.")
    return dim


def metadata_bytes(metadata: Any) -> bytes:
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise InvalidArgument("metadata must be a dictionary with string keys.")
    try:
        return json.dumps(dict(metadata), allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"metadata must be expressible as JSON: {error}.") from error
