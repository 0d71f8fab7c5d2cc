"""The defaults beside what a user could do instead, on whole test sets: t5-small, English to German, beam 5."""

import functools
import itertools
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sacrebleu

import translate
from translate import Result
from translate.reports.evaluation import score

from . import corpora, fine_tuning, report
from .corpora import DOMAINS, MODEL, STORED_PAIRS, Corpora

RESAMPLES = 1000
WEIGHTS, TEMPERATURES, DEV_LINES = (0.3, 0.5, 0.7), (30.0, 100.0, 300.0), 500
BANDS = 0, 30, 50, 70, 85, 101


def _bleu(results: Sequence[Result], references: Sequence[str]) -> float:
    return score([result.text for result in results], references, "de")["bleu"]


def lead(ours: Sequence[Result], theirs: Sequence[Result], references: Sequence[str]) -> str:
    """The difference in BLEU, with its 95% interval by the paired bootstrap."""
    draws = np.random.default_rng(0).integers(len(references), size=(RESAMPLES, len(references)))

    def resampled(results: Sequence[Result]) -> np.ndarray:
        lines = (sacrebleu.sentence_bleu(r.text, [ref]) for r, ref in zip(results, references, strict=True))
        counts = np.array([[*line.counts, *line.totals, line.sys_len, line.ref_len] for line in lines])
        sums = counts[draws].sum(1).tolist()
        return np.array([sacrebleu.BLEU.compute_bleu(row[:4], row[4:8], *row[8:]).score for row in sums])

    low, high = np.percentile(resampled(ours) - resampled(theirs), [2.5, 97.5])
    return f"{_bleu(ours, references) - _bleu(theirs, references):+.2f} ({low:+.2f} to {high:+.2f})"


def tuned_paper(data: Corpora, domain: str) -> dict[str, Any]:
    """The paper's method, with the weight and temperature that give the best BLEU on dev."""

    def search(path: Path) -> None:
        dev = list(data.pairs(domain, "dev", DEV_LINES))
        sources, references = [pair.source for pair in dev], [pair.target for pair in dev]
        grid = [{"preset": "paper", "weight": w, "temperature": t} for w, t in itertools.product(WEIGHTS, TEMPERATURES)]
        with translate.Translator.open(data.store(domain)) as translator:
            scores = [_bleu(translator.results(sources, fast=True, **settings), references) for settings in grid]
        path.write_text(json.dumps(grid[np.argmax(scores)]))

    return json.loads(data.kept(f"{domain}-paper.json", search).read_text())


def domains(data: Corpora) -> None:
    """each domain on its own store, and 1,000 news lines on the `it` store"""

    def rows() -> Iterator[tuple[Any, ...]]:
        for domain in (*DOMAINS, "news"):
            store, references = data.store("it" if domain == "news" else domain), data.test(domain)[1]
            alone, ours = data.results(store, domain, weight=0), data.results(store, domain)
            yield domain, _bleu(alone, references), _bleu(ours, references), lead(ours, alone, references)

    report.table(["test set", "model alone", "defaults", "lead (95% interval)"], rows())


def _cpu_minutes(folder: Path) -> float:
    return json.loads((folder / "cost.json").read_text())["cpu_seconds"] / 60


def _timed_build(pairs: list[tuple[str, str]], model: str, folder: Path) -> None:
    start = time.process_time()
    translate.build(folder / "store", pairs, **MODEL | {"model": model})
    (folder / "cost.json").write_text(json.dumps({"cpu_seconds": time.process_time() - start}))


def alternatives(data: Corpora) -> None:
    """on medical: the paper's method, and fine-tuning alone and with the memory"""
    pairs = [(pair.source, pair.target) for pair in data.pairs("medical", "train", STORED_PAIRS)]
    tuned = data.kept("medical-fine-tuned-model", functools.partial(fine_tuning.train, pairs))
    both = data.kept("medical-fine-tuned", functools.partial(_timed_build, pairs, str(tuned)))
    store, paper, references = data.store("medical"), tuned_paper(data, "medical"), data.test("medical")[1]
    build, training = _cpu_minutes(both), _cpu_minutes(tuned)
    systems = {
        "model alone": (store, {"weight": 0}, 0.0),
        "paper's settings": (store, {"preset": "paper"}, build),
        "paper, tuned on dev: weight {weight}, temperature {temperature:.0f}".format(**paper): (store, paper, build),
        "fine-tuned": (both / "store", {"weight": 0}, training),
        "fine-tuned, with the memory": (both / "store", {}, training + build),
        "defaults, --fast": (store, {"fast": True}, build),
        "defaults": (store, {}, build),
    }
    ours, rows = data.results(store, "medical"), []
    for name, (path, settings, minutes) in systems.items():
        results = data.results(path, "medical", **settings)
        rows.append((name, _bleu(results, references), lead(ours, results, references), f"{minutes:.1f}"))
    report.table(["system", "BLEU", "lead of the defaults (95% interval)", "CPU-minutes to prepare"], rows)


def matches(data: Corpora) -> None:
    """BLEU by match percentage: the model alone, then the defaults, and the number of lines"""

    def cells(domain: str) -> Iterator[str]:
        store, references = data.store(domain), data.test(domain)[1]
        alone, ours = data.results(store, domain, weight=0), data.results(store, domain)
        for low, high in itertools.pairwise(BANDS):
            lines = [at for at, result in enumerate(ours) if low <= result.match < high]
            both = (_bleu([own[at] for at in lines], [references[at] for at in lines]) for own in (alone, ours))
            yield "{:.1f} → {:.1f} ({})".format(*both, len(lines)) if lines else ""

    bands = (f"{low}-{high - 1}%" for low, high in itertools.pairwise(BANDS))
    report.table(["test set", *bands], ((domain, *cells(domain)) for domain in DOMAINS))


if __name__ == "__main__":
    corpora.run(__doc__, {each.__name__: each for each in (domains, alternatives, matches)})
