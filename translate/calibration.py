"""Fitting the mixer to a store, by the likelihood of translations that the store has not been allowed to see."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import kvstore

from . import batches
from .memory import Memory
from .mixing import Evidence, Mixer, Terms
from .models.model import Model
from .observation import BATCH_TOKENS, Observation
from .progress import Progress
from .sampling import Reservoir
from .settings import Settings
from .teaching import lessons, sizes

BUILD_TOKENS = 4000  # Target tokens that a build calibrates on.
_RATIO_PAIRS = 256
_PULL = 10.0  # Of the prior, in nats a squared unit. It decides only where there are few tokens.
# Held-out pairs are all in domain and none is stored, so they say little about the two extremes. These bounds
# keep a key at distance zero decisive, and text that the store does not cover with the model.
_LOWEST = Terms(-7, 0.3, 0, -7, -4, 0, -4, Terms().coverage)
_HIGHEST = Terms(0, 1, 1, 2, -1, 6, 0, 4)


class Example(NamedTuple):
    source: str
    target: str
    exclude: Collection[str] = ()


@dataclass(frozen=True)
class Trial:
    """R tokens with known right answers, and what a mixer would be given for each."""

    evidence: Evidence
    targets: np.ndarray
    model: np.ndarray  # The model's log-probability of each target.
    scale: float  # The mean squared distance between two queries: the unit of all distances.

    @classmethod
    def of(cls, seen: Observation, evidence: Evidence) -> "Trial":
        return cls(evidence, seen.targets, seen.model, 2 * float(seen.queries.float().var(0, correction=0).sum()))

    @classmethod
    def joined(cls, parts: Sequence["Trial"]) -> "Trial":
        evidence = Evidence(*map(np.concatenate, zip(*(part.evidence for part in parts), strict=True)))
        targets, model = np.concatenate([p.targets for p in parts]), np.concatenate([p.model for p in parts])
        scale = np.average([part.scale for part in parts], weights=[len(part.targets) for part in parts])
        return cls(evidence, targets, model, float(scale) or 1.0)

    def first(self, k: int) -> "Trial":
        """As if only k neighbours had been found."""
        columns = {name: getattr(self.evidence, name)[:, :k].copy() for name in ("distances", "values", "model")}
        return replace(self, evidence=self.evidence._replace(**columns))

    def loss(self, mixer: Mixer) -> float:
        """Negative log-likelihood, summed."""
        return -float(mixer(self.evidence).log_probability(self.targets, self.model).sum(dtype=np.float64))

    def perplexity(self, mixer: Mixer) -> float:
        return math.exp(min(self.loss(mixer) / len(self.targets), 700))

    def fit(self) -> Mixer:
        from scipy.optimize import minimize

        def objective(terms: np.ndarray) -> float:
            loss = self.loss(Mixer(self.scale, tuple(terms))) + _PULL / 2 * np.square(terms - Terms()).sum()
            return loss / len(self.targets)

        bounds = list(zip(_LOWEST, _HIGHEST, strict=True))
        best = minimize(objective, Terms(), method="L-BFGS-B", bounds=bounds, options={"eps": 1e-3, "ftol": 1e-5})
        return Mixer(self.scale, tuple(round(term, 3) for term in best.x.tolist()))


def refresh(store: kvstore.Store, model: Model, progress: Progress) -> None:
    """Calibrate a new store, or one that has doubled since it was last calibrated. Tuned stores are left alone."""
    metadata = store.metadata
    if "settings" in metadata or len(store) < 2 * metadata.get("calibrated_at", 0):
        return
    with store.snapshot() as view:
        examples = held_out(view)
        (trial,) = trials(model, [Memory(view, Settings(), model.device)], examples, BUILD_TOKENS, progress)
    taught = lessons(model, [example[:2] for example in examples[:_RATIO_PAIRS]])
    ratio = np.median([len(lesson.values) / max(1, lesson.source.size) for lesson in taught])
    save(store, trial.fit(), length_ratio=round(float(ratio), 3))


def save(store: kvstore.Store, mixer: Mixer, **more: Any) -> None:
    with store.writer(timeout=None) as writer:
        fitted = {"scale": mixer.scale, "terms": mixer.terms}
        writer.set_metadata(store.metadata | {"mixer": fitted, "calibrated_at": len(store)} | more)


def held_out(view: "kvstore.Snapshot") -> list[Example]:
    """A sample of stored pairs, each kept from finding any pair with its own source."""
    sample: Reservoir[str] = Reservoir(1024)
    for id in view.ids():
        sample.offer(id)
    texts = [view.get(id).text for id in sample.items]
    twins = view.match("source", [text["source"] for text in texts])
    return [Example(text["source"], text["target"], ids) for text, ids in zip(texts, twins, strict=True)]


def trials(
    model: Model, memories: Sequence[Memory], examples: Sequence[Example], tokens: int, progress: Progress
) -> list[Trial]:
    """One trial for each memory, on the first examples that fill `tokens`."""
    parts = [
        [Trial.of(seen, seen.evidence(memory, exclude)) for memory in memories]
        for seen, exclude in _observations(model, examples, tokens, progress)
    ]
    return [Trial.joined(column) for column in zip(*parts, strict=True)]


def _observations(
    model: Model, examples: Sequence[Example], tokens: int, progress: Progress
) -> Iterator[tuple[Observation, list[Collection[str]]]]:
    taught = lessons(model, [(example.source, example.target) for example in examples])
    taught = taught[: np.searchsorted(np.cumsum([len(lesson.values) for lesson in taught]), tokens) + 1]
    done = 0
    for batch in batches.by_length(sizes(taught), BATCH_TOKENS):
        yield (Observation.of(model, [taught[i] for i in batch]), [examples[taught[i].pair].exclude for i in batch])
        progress("Calibrating", done := done + len(batch), len(taught))
