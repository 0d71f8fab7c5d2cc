"""Translation with a memory beside CTranslate2 int8 without one, in the same run and on the same cores.

Speeds are medians of three runs in turns. To hold both to AVX2, set NUMBA_CPU_NAME=haswell
NUMBA_CPU_FEATURES=+avx2,+fma,+f16c CT2_FORCE_CPU_ISA=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2.
"""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import translate
from translate.models.codec import Source
from translate.reports.evaluation import score
from translate.text import split, steps

from . import building, commands, corpora, peers, report, share, synthetic
from .corpora import MODEL, Corpora

LINES = 500
COLUMNS = ["input", "system", "sentences/s", "spread", "times beam 5", "times greedy", "BLEU"]
Run = Callable[[], tuple[list[str], float]]  # Translations and seconds.


def agreement(data: Corpora) -> None:
    """how many of 500 `it` test lines come out the same; `generate` is compared on a --raw store"""
    sources = data.test("it", LINES)[0]
    path = data.kept("it-raw", lambda path: translate.build(path, data.pairs("it", "train", 1000), raw=True, **MODEL))
    with translate.Translator.open(path) as raw, translate.Translator.open(data.store("it")) as adapted:
        codec, rows = raw.model.codec, []
        for beam in (1, 5):
            theirs = map(codec.decode, peers.generate(raw.model.checkpoint.module, codec.sources(sources), 32, beam))
            ours = raw.translate(sources, weight=0, beam=beam, precision="float32")
            rows.append((f"float32 at weight 0, and generate, beam {beam}", sum(map(str.__eq__, ours, theirs))))
        alone = [adapted.translate([source])[0] for source in sources]
        rows.append(("batched and one at a time, defaults", sum(map(str.__eq__, alone, adapted.translate(sources)))))
    report.table(["comparison", "equal"], rows)


class _Race:
    def __init__(self, data: Corpora, store: Path, alone: bool) -> None:
        self._data, self._store, self._alone = data, store, alone
        self.translator = translate.Translator.open(store)
        self.translator.store.verify()  # Reads it into the page cache.
        name = self.translator.model.recipe.fingerprint.name
        converted = data.kept(f"ctranslate2-{Path(name).name}", functools.partial(peers.CTranslate2.convert, name))
        self.peer = peers.CTranslate2(self.translator.model, converted)

    def close(self) -> None:
        self.peer.close()
        self.translator.close()

    def ours(self, texts: list[str], warm: list[str], **settings: Any) -> tuple[list[str], float]:
        """On a new translator, which knows nothing of an earlier run."""
        with translate.Translator.open(self._store) as translator:
            steps.stored_parts.cache_clear()
            translator.translate(warm, **settings)
            groups = [[text] for text in texts] if self._alone else [texts]
            return report.timed(lambda: [out for group in groups for out in translator.translate(group, **settings)])

    def best(self, sources: list[Source], beam: int, least: int = 1) -> Callable[[], tuple[list[list[int]], float]]:
        """The peer in its quickest way, which is kept with the stores."""

        def run(way: peers.Way) -> tuple[list[list[int]], float]:
            self.peer.translate(sources[:2], way, beam, least)
            return self.peer.translate(sources, way, beam, least)

        def choose(path: Path) -> None:
            path.write_text(json.dumps(min(peers.WAYS, key=lambda way: run(way)[1])))

        if self._alone:
            return functools.partial(run, peers.Way(1, False))
        name = f"ways/{self._store.name}-{len(sources)}-{beam}{os.environ.get('CT2_FORCE_CPU_ISA', '')}"
        return functools.partial(run, peers.Way(*json.loads(self._data.kept(name, choose).read_text())))

    def theirs(self, texts: list[str], beam: int) -> Run:
        """It gets the same split and masked text as our model does."""
        model, cuts = self.translator.model, [split(text, "en", lambda _: True) for text in texts]
        pieces = [list(map(model.piece, cut.pieces)) for cut in cuts]
        decode = self.best([piece.source for own in pieces for piece in own], beam)

        def run() -> tuple[list[str], float]:
            tokens, seconds = decode()
            outputs = map(model.codec.decode, tokens)
            parts = [[piece.restore(next(outputs)) for piece in own] for own in pieces]
            return [cut.join(own, "de") for cut, own in zip(cuts, parts, strict=True)], seconds

        return run


def _rows(name: str, runs: dict[str, Run], count: int, references: list[str] | None) -> Iterator[tuple[Any, ...]]:
    outputs = {}

    def speed(system: str) -> float:
        outputs[system], seconds = runs[system]()
        return count / seconds

    speeds = report.in_turns({system: functools.partial(speed, system) for system in runs})
    bases = [speeds.get(system) for system in ("CTranslate2 int8", "CTranslate2 int8, greedy")]
    for system, (median, spread) in speeds.items():
        bleu = score(outputs[system], references, "de")["bleu"] if references else ""
        yield name, system, median, spread, *(median / base[0] if base else "" for base in bases), bleu


def _on_text(data: Corpora, store: Path, domain: str, count: int, alone: bool = False) -> Iterator[tuple[Any, ...]]:
    (texts, references), warm = data.test(domain, count), [pair.source for pair in data.pairs(domain, "dev", 16)]
    with contextlib.closing(_Race(data, store, alone)) as race:
        runs = {"CTranslate2 int8": race.theirs(texts, 5), "defaults": functools.partial(race.ours, texts, warm)}
        if not alone:
            runs["CTranslate2 int8, greedy"] = race.theirs(texts, 1)
            runs["--fast"] = functools.partial(race.ours, texts, warm, fast=True)
        yield from _rows(store.name + ", one at a time" * alone, runs, count, references)


def _on_random(data: Corpora, name: str, count: int, alone: bool) -> Iterator[tuple[Any, ...]]:
    model = data.kept(name, functools.partial(synthetic.save, name))
    store = data.kept(f"{name}-store", lambda path: synthetic.build(path, model, 400))
    with contextlib.closing(_Race(data, store, alone)) as race:
        pieces = synthetic.pieces(race.translator.model, count)
        sources, groups = [piece.source for piece in pieces], [[piece] for piece in pieces] if alone else [pieces]

        def ours(**settings: Any) -> tuple[Any, float]:
            return report.timed(lambda: [synthetic.decode(race.translator, group, **settings) for group in groups])

        synthetic.decode(race.translator, pieces[:1])
        runs: dict[str, Any] = {"CTranslate2 int8": race.best(sources, 5, synthetic.LENGTH), "defaults": ours}
        if not alone:
            runs["CTranslate2 int8, greedy"] = race.best(sources, 1, synthetic.LENGTH)
            runs["--fast"] = functools.partial(ours, fast=True)
        yield from _rows(name + ", one at a time" * alone, runs, count, None)


def batched(data: Corpora, count: int = LINES, alone: bool = False) -> None:
    """t5-small, 500 test lines"""
    report.table(COLUMNS, (row for d in ("it", "medical") for row in _on_text(data, data.store(d), d, count, alone)))


def single(data: Corpora) -> None:
    """t5-small, the first 100 test lines, one at a time"""
    batched(data, 100, alone=True)


def models(data: Corpora) -> None:
    """`it` test lines on stores of 2,000 pairs; NLLB has random weights and writes 29 tokens, with no checks"""

    def rows() -> Iterator[tuple[Any, ...]]:
        for name, count in [("google-t5/t5-base", 128), ("HuggingFaceTB/SmolLM2-135M-Instruct", 48)]:
            build = functools.partial(translate.build, pairs=data.pairs("it", "train", 2000), **MODEL | {"model": name})
            store = data.kept(Path(name).name, build)
            yield from _on_text(data, store, "it", count)
            yield from _on_text(data, store, "it", 6, alone=True)
        yield from _on_random(data, "NLLB-600M", 32, alone=False)
        yield from _on_random(data, "NLLB-600M", 2, alone=True)

    report.table(COLUMNS, rows())


def precision(data: Corpora) -> None:
    """BLEU on the first 500 test lines of each domain"""

    def rows() -> Iterator[tuple[Any, ...]]:
        for name, settings in {
            "defaults": {},
            "--fast": {"fast": True},
            "--precision float32": {"precision": "float32"},
        }.items():
            scores = []
            for domain in corpora.DOMAINS:
                outputs = [result.text for result in data.results(data.store(domain), domain, LINES, **settings)]
                scores.append(score(outputs, data.test(domain, LINES)[1], "de")["bleu"])
            yield name, *scores, sum(scores) / len(scores)

    report.table(["system", *corpora.DOMAINS, "mean"], rows())


if __name__ == "__main__":
    on_building = building.command, building.build, building.workers, building.driver
    workloads = batched, single, models, precision, agreement, share.share, commands.start, commands.calls, *on_building
    corpora.run(__doc__, {each.__name__: each for each in workloads})
