"""How to search and mix: the defaults, the presets, and what a store has been tuned to."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, Self, get_args

from .errors import InputError
from .metadata import Precision, Tuned

RETRIEVALS = "hybrid", "vectors", "bm25", "full"
PRECISIONS = get_args(Precision)
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"n": 256, "k": 16, "weight": 0.5, "temperature": 100.0, "retrieval": "vectors", "exact": False}
}
# Far above any use, and low enough that a slip is refused before it fills the memory.
_LIMITS = {"beam": 256, "n": 100_000, "k": 4096, "batch_tokens": 10_000_000}


@dataclass(frozen=True)
class Settings:
    beam: int = 5
    length_penalty: float = 1.0
    n: int = 64  # Sentences in a subset.
    k: int = 32  # Neighbours of a query.
    weight: float | None = None  # Lambda. None adapts it to each token; 0 turns the memory off.
    temperature: float | None = None  # Tau. None uses the calibrated one.
    retrieval: str = "hybrid"
    tags: tuple[str, ...] = ()  # Use these tags' pairs, in this order, before the shared ones.
    all_tags: bool = False  # Use every pair.
    exact: bool = True  # Return the stored translation of a stored source.
    adc: bool = True  # False decodes the subset's codes and multiplies.
    fast: bool = False  # A narrower search.
    precision: Precision | None = None  # None is the store's own. "float32" also searches the full beam.
    batch_tokens: int | None = None  # None chooses by device.

    def __post_init__(self) -> None:
        for name, most in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and 1 <= value <= most):
                raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
        if self.weight is not None and not 0 <= self.weight <= 1:
            raise InputError(f"weight must be from 0 to 1, not {self.weight}.")
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise InputError(f"temperature must be above 0, not {self.temperature}.")
        if not -10 <= self.length_penalty <= 10:
            raise InputError(f"length_penalty must be from -10 to 10, not {self.length_penalty}.")
        if self.retrieval not in RETRIEVALS:
            raise InputError(f"Unknown retrieval {self.retrieval!r}; choose from {', '.join(RETRIEVALS)}.")
        checked_precision(self.precision)
        checked_tags(self.tags, self.all_tags)

    @classmethod
    def resolve(cls, tuned: Tuned | None, /, preset: str | None = None, **options: Any) -> Self:
        """The store's tuned settings, then the preset, then the options that are not None."""
        if preset is not None and preset not in PRESETS:
            raise InputError(f"Unknown preset {preset!r}; choose from {', '.join(PRESETS)}.")
        names = [field.name for field in fields(cls)]
        if unknown := sorted(options.keys() - set(names)):
            raise InputError(f"Unknown setting {unknown[0]!r}; the settings are {', '.join(names)}.")
        given = {name: value for name, value in options.items() if value is not None}
        given["tags"] = checked_tags(given.get("tags", ()))
        return cls(**(asdict(tuned) if tuned else {}) | PRESETS.get(preset or "", {}) | given)


def checked_precision(precision: Precision | None) -> Precision | None:
    if precision not in (None, *PRECISIONS):
        raise InputError(f"Unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}.")
    return precision


def checked_tags(tags: str | Iterable[str] | None, all_tags: bool = False) -> tuple[str, ...]:
    """The tags in their order, each once. A blank one is refused, lest an unset variable pass for a customer."""
    given = [tags] if isinstance(tags, str) else list(tags or ())
    for tag in given:
        if not isinstance(tag, str) or not tag.strip() or tag != tag.encode(errors="replace").decode():
            raise InputError(f"A tag must be text that is not blank, not {tag!r}.")
    if given and all_tags:
        raise InputError("Give either tags or all_tags (--tag or --all-tags), not both.")
    return tuple(dict.fromkeys(given))
