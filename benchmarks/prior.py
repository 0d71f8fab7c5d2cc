"""Fits the combiner's prior, which serves a store until it has fitted its own, and is where that fit starts.

The prior must be safe wherever it is used, so it sees large and tiny stores, and text that they cover well or not at
all. Only train and dev data take part.
"""

import dataclasses
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import sacrebleu
import torch
from scipy.optimize import least_squares
from scipy.special import expit

import translate
from translate.checking.confidence import Signs, signs
from translate.fitting import calibration, training
from translate.fitting.calibration import Example
from translate.fitting.training import Sample
from translate.progress import quiet
from translate.retrieval import combiner
from translate.retrieval.combiner import Combiner
from translate.retrieval.features import FEATURES

from . import corpora
from .corpora import DOMAINS, Corpora

WIDTHS = len(FEATURES), 32, 32, 1
K = translate.Settings().k


def _sample(data: Corpora, store: Path, examples: list[Example] | None, tokens: int, **settings: int) -> Sample:
    with translate.Translator.open(store) as translator, translator.store.snapshot() as view:
        memory = translator.memory(view, **settings)
        found = calibration.sample(translator.model, memory, examples or calibration.held_out(view), tokens, quiet)
    spare = K - found.odds.shape[1]  # Neighbours that were not asked for have no say.
    padded = (
        torch.nn.functional.pad(found.features, (0, 0, 0, spare)),
        torch.nn.functional.pad(found.odds, (0, spare), value=-1e4),
    )
    return Sample(*padded, torch.nn.functional.pad(found.right, (0, spare)), found.base)


def _examples(data: Corpora, domain: str, split: str, first: int, stop: int) -> list[Example]:
    return [
        Example(pair.source, pair.target) for pair in itertools.islice(data.pairs(domain, split, stop), first, None)
    ]


def samples(data: Corpora) -> Iterator[tuple[str, Sample]]:
    for number, domain in enumerate(DOMAINS):
        store, small = data.store(domain), data.small(domain)
        news = _examples(data, "news", "dev", 1000 + 400 * number, 1400 + 400 * number)
        other = _examples(data, DOMAINS[number - 1], "train", 0, 400)
        yield f"{domain}, held out", _sample(data, store, None, 40_000)
        yield (
            f"{domain}, small settings",
            _sample(data, store, _examples(data, domain, "dev", 400, 500), 2000, n=32, k=16),
        )
        yield f"{domain}, stored", _sample(data, store, _examples(data, domain, "train", 0, 100), 1000)
        yield f"{domain}, news", _sample(data, store, news, 6000)
        yield f"{domain}, other", _sample(data, store, other, 2000)
        yield f"{domain}, tiny", _sample(data, small, _examples(data, domain, "train", 100, 400), 2500)
        yield f"{domain}, tiny, one pair", _sample(data, small, _examples(data, domain, "train", 400, 600), 1000, n=1)
        yield f"{domain}, tiny, stored", _sample(data, small, _examples(data, domain, "train", 0, 80), 300)


def blank() -> Combiner:
    """Random but for its last layer, so that it corrects nothing."""
    random = torch.Generator().manual_seed(0)
    matrices = [torch.randn(a + 1, b, generator=random) / (3 * a) ** 0.5 for a, b in itertools.pairwise(WIDTHS)]
    return Combiner([*matrices[:-1], 0 * matrices[-1]])


def save(fitted: Combiner) -> None:
    text = json.dumps(dataclasses.asdict(fitted.layers()), indent=1)
    Path(combiner.__file__).with_name("prior.json").write_text(text + "\n")


def prior(data: Corpora) -> None:
    """fit translate/retrieval/prior.json again"""
    save(blank())
    save(training.train(blank(), Sample.joined([sample for _, sample in samples(data)]), epochs=8, rate=5e-3))


def confidence(data: Corpora) -> None:
    """fit the weights of translate/checking/confidence.py again, on the dev sets"""
    seen, scores, domains = [], [], []
    for number, domain in enumerate((*DOMAINS, "news")):
        pairs = {pair.source: pair.target for pair in data.pairs(domain, "dev", 800)}
        store = data.store("it" if domain == "news" else domain)
        with translate.Translator.open(store) as translator, translator.store.snapshot() as view:
            for source, result, case in translator.run(pairs, translator.memory(view, fast=True))[1]:
                if case and source in pairs:
                    seen.append(signs(case.best, case.attempts[0].decoded))
                    scores.append(sacrebleu.sentence_chrf(result.text, [pairs[source]]).score / 100)
                    domains.append(number)
    print(fitted_weights(np.array(seen, float), np.array(scores), np.array(domains)))


def fitted_weights(seen: np.ndarray, scores: np.ndarray, domains: np.ndarray) -> Signs:
    """Each domain has a bias of its own while fitting, since users rank translations within one."""
    columns = np.hstack([seen[:, 1:], np.eye(domains.max() + 1)[domains]])
    found = least_squares(lambda weights: expit(columns @ weights) - scores, np.zeros(columns.shape[1])).x
    weights, biases = np.split(found, [seen.shape[1] - 1])
    return Signs._make(np.append(biases.mean(), weights).round(2).tolist())


if __name__ == "__main__":
    corpora.run(__doc__, {"prior": prior, "confidence": confidence})
