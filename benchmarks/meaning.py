"""Whether the memory changes meaning, and whether a translation knows how good it is: t5-small, English to German."""

import functools
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sacrebleu
from scipy.stats import spearmanr

import translate
from translate.decoding import batches
from translate.text import checks, placeholders

from . import corpora, edits, report
from .corpora import MODEL, STORED_PAIRS, Corpora

CASES = Path(__file__).parents[1] / "tests/translation/near-matches.jsonl"
SYSTEMS: dict[str, dict[str, Any]] = {"model alone": {"weight": 0}, "defaults": {}, "--fast": {"fast": True}}
SMALL = 80  # Pairs in a small store.


def _edits(data: Corpora, domain: str) -> dict[str, list[edits.Edit]]:
    return edits.edits([(pair.source, pair.target) for pair in data.pairs(domain, "train", STORED_PAIRS)], "test")


def _lost(store: Path, cases: list[tuple[str, edits.Edit]], **settings: Any) -> Counter[str]:
    with translate.Translator.open(store) as translator:
        outputs = translator.translate([edit.source for _, edit in cases], **settings)
    return Counter(kind for (kind, edit), output in zip(cases, outputs, strict=True) if edit.is_lost(output))


def scripted(data: Corpora) -> None:
    """of 100 edits of each kind, how many are lost; a small store holds 80 edited pairs, of both corpora"""
    made = {domain: _edits(data, domain) for domain in ("it", "medical")}
    stores = {
        domain: [(data.store(domain), [(kind, edit) for kind, own in found.items() for edit in own])]
        for domain, found in made.items()
    }
    mixed = [(kind, found[kind][at]) for at in range(edits.PER_KIND // 2) for found in made.values() for kind in found]
    stores[f"{SMALL} pairs"] = [
        (data.kept(f"edited-{n}", functools.partial(translate.build, pairs=[e.pair for _, e in own], **MODEL)), own)
        for n, own in enumerate(batches.chunks(mixed, SMALL))
    ]

    def rows() -> Iterator[tuple[Any, ...]]:
        for name, parts in stores.items():
            for system, settings in SYSTEMS.items():
                lost = sum((_lost(store, cases, **settings) for store, cases in parts), Counter[str]())
                yield name, system, *(lost[kind] for kind in edits.KINDS)

    report.table(["store", "system", *edits.KINDS], rows())


def cases(data: Corpora) -> None:
    """the near matches of the tests, each in a store of its one pair and among the `it` pairs"""
    found = list(map(json.loads, CASES.read_text("utf-8").splitlines()))
    outputs: dict[str, list[str]] = defaultdict(list)

    def add(path: Path) -> None:
        data.copy("it", path)
        translate.add(path, [tuple(case["memory"]) for case in found])

    with translate.Translator.open(data.kept("it-cases", add)) as large, tempfile.TemporaryDirectory() as folder:
        for system, settings in SYSTEMS.items():
            outputs[f"large, {system}"] = large.translate([case["source"] for case in found], **settings)
        for number, case in enumerate(found):
            translate.build(Path(folder, str(number)), [tuple(case["memory"])], **MODEL)
            with translate.Translator.open(Path(folder, str(number))) as one:
                for system in ("defaults", "--fast"):
                    outputs[f"one pair, {system}"] += one.translate([case["source"]], **SYSTEMS[system])
    for name, own in outputs.items():
        failed = [
            output
            for case, output in zip(found, own, strict=True)
            if not all(re.search(p, output) for p in case["has"]) or any(re.search(p, output) for p in case["lacks"])
        ]
        print(f"{name}: {len(found) - len(failed)} of {len(found)} pass; not {failed}")


def numbers(data: Corpora) -> None:
    """medical test lines with numbers, and how many have others in their translation"""
    sources = data.test("medical")[0]
    lines = [at for at, source in enumerate(sources) if re.search(r"\d", source)]
    rows = []
    for system, settings in SYSTEMS.items():
        results = data.results(data.store("medical"), "medical", **settings)
        wrong = [results[at] for at in lines if checks.wrong_numbers(sources[at], results[at].text)]
        rows.append((system, len(lines), len(wrong), sum("numbers" in result.flags for result in wrong)))
    report.table(["system", "lines", "wrong", "of those, flagged"], rows)


def markup(data: Corpora) -> None:
    """`it` test lines with placeholders; one that has other placeholders, or is the source returned, fails"""
    lines = zip(data.test("it")[0], data.results(data.store("it"), "it"), strict=True)
    marked = [(source, result) for source, result in lines if placeholders(source)]
    kept = [r for s, r in marked if r.origin != "source" and Counter(placeholders(s)) == Counter(placeholders(r.text))]
    print(f"{len(kept)} of {len(marked)} pass; {sum('placeholders' in r.flags for r in kept)} after a flagged repair")


def confidence(data: Corpora) -> None:
    """Spearman's correlation with sentence chrF, on the whole test sets"""

    def rows() -> Iterator[tuple[Any, ...]]:
        for domain in corpora.DOMAINS:
            results, references = data.results(data.store(domain), domain), data.test(domain)[1]
            scores = [sacrebleu.sentence_chrf(r.text, [ref]).score for r, ref in zip(results, references, strict=True)]
            by = ([r.confidence for r in results], [r.match for r in results])
            flagged = f"{sum(bool(r.flags) for r in results) / len(results):.1%}"
            yield domain, *(spearmanr(column, scores).statistic for column in by), flagged

    report.table(["test set", "confidence", "match alone", "flagged"], rows())


if __name__ == "__main__":
    corpora.run(__doc__, {each.__name__: each for each in (scripted, cases, numbers, markup, confidence)})
