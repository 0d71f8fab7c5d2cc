"""Fitting the mixer to a store, by the likelihood of translations that the store has not been allowed to see."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

import kvstore
from translate.building.sampling import Reservoir
from translate.building.teaching import SCORED_TOKENS, first_lessons, lessons, sizes
from translate.decoding import batches
from translate.decoding.scores import Neighbours
from translate.metadata import Calibration, Metadata, Terms, Tuned, recipe_of
from translate.models.model import Model
from translate.networks.interface import Network
from translate.pairs import Owner, unused
from translate.progress import Progress
from translate.retrieval.combiner import Combiner
from translate.retrieval.memory import Memory
from translate.retrieval.mixing import Evidence, Mixer
from translate.settings import Settings

from . import shortcuts
from .observation import Observation
from .training import Sample, train

T = TypeVar("T")
_MIXER_TOKENS = 4000  # Enough for a few coefficients.
# The combiner learns from a quarter of the store's tokens, within these bounds. With fewer the prior is better, and
# more gain nothing.
_SHARE, _FEWEST_TOKENS, _MOST_TOKENS = 0.25, 8000, 40_000
_EPOCHS, _RATE = 4, 2e-3  # Chosen on dev data.
_RATIO_PAIRS = 256  # Enough for a steady median.
_HELD_OUT_PAIRS = 4096  # Enough to fill a trial with short strings.
_PULL = 10.0  # Of the prior, in nats a squared unit. It decides only where there are few tokens.
# Held-out pairs are all in domain and none is stored, so they say little about the two extremes. These bounds
# keep a key at distance zero decisive, and text that the store does not cover with the model.
_LOWEST = Terms(-7, 0.3, 0, -7, -4, 0, -4, Terms().coverage)
_HIGHEST = Terms(0, 1, 1, 2, -1, 6, 0, 4)

Owners = Sequence[Owner] | None  # Whose pairs alone may sway a fit; None for all.


class Example(NamedTuple):
    source: str
    target: str
    exclude: Collection[str] = ()


@dataclass(frozen=True)
class Trial:
    """R tokens with known right answers, and what a mixer would be given for each."""

    evidence: Evidence
    targets: np.ndarray
    base: np.ndarray  # The base log-probability of each target.
    scale: float  # The mean squared distance between two queries: the unit of all distances.

    @classmethod
    def of(cls, seen: Observation, evidence: Evidence) -> "Trial":
        return cls(evidence, seen.targets, seen.base, 2 * float(seen.rows.queries.float().var(0, correction=0).sum()))

    @classmethod
    def joined(cls, parts: Sequence["Trial"]) -> "Trial":
        found, *columns = zip(*(part.evidence for part in parts), strict=True)
        neighbours = Neighbours._make(map(np.concatenate, zip(*found, strict=True)))
        evidence = Evidence(neighbours, *map(np.concatenate, columns))
        targets, base = np.concatenate([p.targets for p in parts]), np.concatenate([p.base for p in parts])
        scale = np.average([part.scale for part in parts], weights=[len(part.targets) for part in parts])
        return cls(evidence, targets, base, float(scale) or 1.0)

    def first(self, k: int) -> "Trial":
        """As if only k neighbours had been found."""
        nearest = Neighbours._make(column[:, :k].copy() for column in self.evidence.neighbours)
        return replace(self, evidence=self.evidence._replace(neighbours=nearest))

    def loss(self, mixer: Mixer) -> float:
        """Negative log-likelihood, summed."""
        return -float(mixer(self.evidence).mixture().log_probability(self.targets, self.base).sum(dtype=np.float64))

    def perplexity(self, mixer: Mixer) -> float:
        return math.exp(min(self.loss(mixer) / len(self.targets), 700))

    def fit(self) -> Mixer:
        from scipy.optimize import minimize

        def objective(terms: np.ndarray) -> float:
            loss = self.loss(Mixer(self.scale, Terms._make(terms))) + _PULL / 2 * np.square(terms - Terms()).sum()
            return loss / len(self.targets)

        bounds = list(zip(_LOWEST, _HIGHEST, strict=True))
        best = minimize(objective, Terms(), method="L-BFGS-B", bounds=bounds, options={"eps": 1e-3, "ftol": 1e-5})
        return Mixer(self.scale, Terms._make(round(term, 3) for term in best.x.tolist()))


def refresh(store: kvstore.Store, model: Model, progress: Progress, tags: Owners = None) -> None:
    """Calibrate a new store, or one that has doubled since it was last calibrated. Tuned stores are left alone."""
    metadata = Metadata.read(store)
    with store.snapshot() as whole:
        view = whole.only(tags)
        if metadata.settings or (size := len(view)) < max(1, 2 * metadata.calibration.sentences):
            return
        examples, memory = held_out(view), Memory(view, Settings(all_tags=True), model.device, model)
        sketch = shortcuts.sketch(model, [example[:2] for example in examples])
        (trial,) = trials(model, [memory], examples, _MIXER_TOKENS, progress)
    taught = lessons(model, [example[:2] for example in examples[:_RATIO_PAIRS]])
    ratio = np.median([len(lesson.values) / max(1, lesson.source.size) for lesson in taught])
    save(store, trial.fit(), length_ratio=round(float(ratio), 3), size=size, sketch=sketch)
    fit_combiner(store, model, examples, progress, tags)


def measure(store: kvstore.Store, model: Model, examples: Sequence[Example]) -> None:
    """Give a store whose build measured no precision, and this model of it, the shortcuts that do no harm."""
    pairs = [example[:2] for example in examples]
    model.recipe = replace(model.recipe, precision=shortcuts.precision(model, pairs[: shortcuts.PAIRS]))
    sketch = shortcuts.sketch(model, pairs)
    with store.writer(timeout=None) as writer:
        old = Metadata.read(store)
        identity = replace(recipe_of(store), precision=model.recipe.precision)
        replace(old, identity=identity, calibration=replace(old.calibration, sketch=sketch)).write(store, writer)


def fit_combiner(
    store: kvstore.Store, model: Model, examples: Sequence[Example], progress: Progress, tags: Owners = None
) -> None:
    """Adapt the prior to a store whose mixer and settings are saved, if the store is large enough."""
    with store.snapshot() as whole:
        view = whole.only(tags)
        if (tokens := min(int(_SHARE * view.tokens), _MOST_TOKENS)) < _FEWEST_TOKENS:
            return
        memory = Memory(view, Settings.resolve(Metadata.read(view).settings, all_tags=True), model.device, model)
        taught = sample(model, memory, examples, tokens, progress)
    layers = train(Combiner.of(None), taught, epochs=_EPOCHS, rate=_RATE).layers()
    with store.writer(timeout=None) as writer:
        old = Metadata.read(store)
        replace(old, calibration=replace(old.calibration, combiner=layers)).write(store, writer)


def save(
    store: kvstore.Store,
    mixer: Mixer,
    *,
    settings: Tuned | None = None,
    length_ratio: float = 0.0,
    size: int = 0,
    sketch: str | None = None,
) -> None:
    """Record a fit. What is not given stays as it was."""
    with store.writer(timeout=None) as writer:
        old = Metadata.read(store)
        fitted = Calibration(
            size or len(store),
            mixer.scale,
            mixer.terms,
            length_ratio or old.calibration.length_ratio,
            sketch=sketch or old.calibration.sketch,
        )
        replace(old, calibration=fitted, settings=settings or old.settings).write(store, writer)


def held_out(view: "kvstore.Snapshot") -> list[Example]:
    """A sample of stored pairs, each kept from finding any pair with its own source."""
    drawn: Reservoir[str] = Reservoir(_HELD_OUT_PAIRS)
    for id in view.only(without=unused(view)).ids():
        drawn.offer(id)
    texts = [view.get(id).text for id in drawn.items]
    twins = view.match("source", [text["source"] for text in texts])
    return [Example(text["source"], text["target"], ids) for text, ids in zip(texts, twins, strict=True)]


def trials(
    model: Model, memories: Sequence[Memory], examples: Sequence[Example], tokens: int, progress: Progress
) -> list[Trial]:
    """One trial for each memory, on the first examples that fill `tokens`."""

    def work(seen: Observation, exclude: list[Collection[str]]) -> list[Trial]:
        return [Trial.of(seen, seen.evidence(memory, exclude)) for memory in memories]

    parts = _observed(work, model, memories[0].network, examples, tokens, progress)
    return [Trial.joined(column) for column in zip(*parts, strict=True)]


def sample(model: Model, memory: Memory, examples: Sequence[Example], tokens: int, progress: Progress) -> Sample:
    """What the combiner learns from, on the first examples that fill `tokens`."""

    def work(seen: Observation, exclude: list[Collection[str]]) -> Sample:
        return Sample.of(seen, memory.retrieve(seen.texts, seen.vectors, exclude))

    return Sample.joined(list(_observed(work, model, memory.network, examples, tokens, progress)))


def _observed(
    work: Callable[[Observation, list[Collection[str]]], T],
    model: Model,
    network: Network,
    examples: Sequence[Example],
    tokens: int,
    progress: Progress,
) -> Iterator[T]:
    taught = first_lessons(model, [example[:2] for example in examples], tokens)

    def observe(batch: list[int]) -> T:
        own = [taught[i] for i in batch]
        return work(Observation.of(model, network, own), [examples[lesson.pair].exclude for lesson in own])

    done, plan = 0, batches.by_length(sizes(taught), min(SCORED_TOKENS, model.logit_rows))
    for batch, result in zip(plan, batches.side_by_side(observe, plan, model.device), strict=True):
        yield result
        progress("Calibrating", done := done + len(batch), len(taught))
