"""Choosing a store's retrieval, subset size and k, and fitting its mixer to them."""

import itertools
import math
from typing import Any

import kvstore
from translate.building.sampling import Reservoir
from translate.errors import InputError
from translate.formats import Pair, Pairs
from translate.metadata import Tuned
from translate.progress import Progress, quiet
from translate.retrieval.mixing import Mixer
from translate.translator import Translator

from . import calibration

_TOKENS = 10_000  # Enough to tell settings apart by 1%.
_DEV_PAIRS = 2048  # Enough to fill those with short strings.
_SUBSETS = list(itertools.product((32, 64, 128), ("hybrid", "vectors", "bm25")))
_NEIGHBOURS = 16, 32
_WORTH = 0.99  # A costlier setting must lower perplexity by 1%.


def tune(translator: Translator, pairs: Pairs | None = None, *, progress: Progress = quiet) -> dict[str, Any]:
    """Fit on dev `pairs`, or on stored pairs kept from finding themselves, and save the result in the store."""
    with translator.store.snapshot() as view:
        stored = calibration.held_out(view)
    if not translator.model.recipe.precision:
        calibration.measure(translator.store, translator.model, stored)
    with translator.store.snapshot() as view:
        examples = stored if pairs is None else _examples(view, pairs)
        subsets = [(n, how) for n, how in _SUBSETS if how == "vectors" or "lexical" in view.indexes]
        memories = [
            translator.memory(view, n=n, retrieval=how, k=max(_NEIGHBOURS), all_tags=True) for n, how in subsets
        ]
        trials = calibration.trials(translator.model, memories, examples, _TOKENS, progress)
    if not trials:
        raise InputError("There are no pairs to tune on that the model can take.")
    best: tuple[float, Mixer, dict[str, Any]] = math.inf, Mixer(), {}
    candidates = list(itertools.product(zip(subsets, trials, strict=True), _NEIGHBOURS))
    for done, (((n, retrieval), trial), k) in enumerate(candidates, 1):
        mixer = trial.first(k).fit()
        perplexity = trial.first(k).perplexity(mixer)
        if perplexity < _WORTH * best[0]:
            best = perplexity, mixer, {"retrieval": retrieval, "n": n, "k": k}
        progress("Fitting", done, len(candidates))
    perplexity, mixer, settings = best
    calibration.save(translator.store, mixer, settings=Tuned(**settings))
    calibration.fit_combiner(translator.store, translator.model, stored, progress)  # A dev set is too small for it.
    figures = {"base": trials[0].perplexity(Mixer(weight=0)), "tuned": perplexity}
    return {"settings": settings, "tokens": len(trials[0].targets), "perplexity": figures}


def _examples(view: kvstore.Snapshot, pairs: Pairs) -> list[calibration.Example]:
    """A dev pair that is also stored is kept from finding itself, like any stored pair."""
    sample: Reservoir[tuple[str, str]] = Reservoir(_DEV_PAIRS)
    for pair in pairs:
        sample.offer((pair.source, pair.target) if isinstance(pair, Pair) else pair)
    twins = view.match("source", [source for source, _ in sample.items])
    return [calibration.Example(*pair, ids) for pair, ids in zip(sample.items, twins, strict=True)]
