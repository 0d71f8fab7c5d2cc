"""Choosing a store's retrieval, subset size and k, and fitting its mixer to them."""

import itertools
import math
from typing import Any

from . import calibration
from .errors import InputError
from .formats import Pair
from .mixing import Mixer
from .progress import Progress, quiet
from .sampling import Reservoir
from .translator import Translator

_TOKENS = 10_000
_SUBSETS = list(itertools.product((32, 64, 128), ("hybrid", "vectors", "bm25")))
_NEIGHBOURS = 16, 32
_WORTH = 0.99  # A costlier setting must lower perplexity by 1%.


def tune(translator: Translator, pairs: Any = None, *, progress: Progress = quiet) -> dict[str, Any]:
    """Fit on dev `pairs`, or on stored pairs kept from finding themselves, and save the result in the store."""
    with translator.store.snapshot() as view:
        examples = calibration.held_out(view) if pairs is None else _examples(view, pairs)
        subsets = [(n, how) for n, how in _SUBSETS if how == "vectors" or "lexical" in view.indexes]
        memories = [translator.memory(view, n=n, retrieval=how, k=max(_NEIGHBOURS)) for n, how in subsets]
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
    calibration.save(translator.store, mixer, settings=settings)
    figures = {"base": trials[0].perplexity(Mixer(weight=0)), "tuned": perplexity}
    return {"settings": settings, "tokens": len(trials[0].targets), "perplexity": figures}


def _examples(view: Any, pairs: Any) -> list[calibration.Example]:
    """A dev pair that is also stored is kept from finding itself, like any stored pair."""
    sample: Reservoir[tuple[str, str]] = Reservoir(2048)
    for pair in pairs:
        sample.offer((pair.source, pair.target) if isinstance(pair, Pair) else pair)
    twins = view.match("source", [source for source, _ in sample.items])
    return [calibration.Example(*pair, ids) for pair, ids in zip(sample.items, twins, strict=True)]
