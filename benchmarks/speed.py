"""Adapted translation beside plain translation, in one run and on the same threads: t5-small, beam 5."""

import contextlib
import functools
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import kvstore
import translate
from translate.decoding.scheduling import Schedule
from translate.reports.evaluation import score
from translate.retrieval.memory import Memory
from translate.retrieval.subsets import Subsets
from translate.text import split

from . import building, commands, corpora, peers, report, synthetic
from .corpora import MODEL, Corpora

LINES = {"it": (256, 40), "medical": (128, 20)}  # In batches, and one at a time.


def agreement(data: Corpora) -> None:
    """on a --raw store, how many of 500 `it` test lines come out the same"""
    sources, references = data.test("it", 500)
    path = data.kept("it-raw", lambda path: translate.build(path, data.pairs("it", "train", 1000), raw=True, **MODEL))
    with translate.Translator.open(path) as raw, translate.Translator.open(data.store("it")) as adapted:
        codec, rows = raw.model.codec, []
        for beam in (1, 5):
            theirs, plain = report.timed(
                lambda b=beam: peers.generate(raw.model.checkpoint.module, codec.sources(sources), 32, b)
            )
            ours = raw.translate(sources, weight=0, beam=beam)
            rows.append((f"weight 0 and generate, beam {beam}", sum(map(str.__eq__, ours, map(codec.decode, theirs)))))
        alone = [adapted.translate([source])[0] for source in sources]
        together, seconds = report.timed(lambda: adapted.translate(sources))
    report.table(
        ["comparison", "equal"], [*rows, ("batched and one at a time, defaults", sum(map(str.__eq__, alone, together)))]
    )
    print(f"\nBLEU of the raw base model: {score(ours, references, 'de')['bleu']:.2f}")
    print(f"generate in batches of 32: {plain:.1f} s; with retrieval: {seconds:.1f} s; {plain / seconds:.2f} times")


def _as_peer(
    translator: translate.Translator, texts: list[str], run: Callable[..., list[list[int]]], size: int, beam: int
) -> Callable[[int], list[str]]:
    """A peer gets the same split and masked text as our model does, already tokenized."""
    cuts = [split(text, "en", lambda _: True) for text in texts]
    pieces = [list(map(translator.model.piece, cut.pieces)) for cut in cuts]

    def translate_first(count: int) -> list[str]:
        outputs = map(translator.model.codec.decode, run([p.source for own in pieces[:count] for p in own], size, beam))
        parts = [[piece.restore(next(outputs)) for piece in own] for own in pieces[:count]]
        return [cut.join(own, "de") for cut, own in zip(cuts, parts, strict=False)]

    return translate_first


def _race(data: Corpora, domain: str, alone: bool) -> Iterator[tuple[Any, ...]]:
    """Each peer runs in every way that may suit it, and its best time counts."""
    texts, references = data.test(domain, LINES[domain][alone])
    converted = data.kept("ctranslate2", functools.partial(peers.CTranslate2.convert, MODEL["model"]))
    with translate.Translator.open(data.store(domain)) as translator:
        translator.store.verify()  # Reads it into the page cache.
        peer, tokenizer = functools.partial(_as_peer, translator, texts), translator.model.codec.tokenizer

        def ours(**settings: Any) -> Callable[[int], list[str]]:
            groups = (lambda n: [[text] for text in texts[:n]]) if alone else (lambda n: [texts[:n]])
            return lambda n: [output for group in groups(n) for output in translator.translate(group, **settings)]

        def engine(precision: str, beam: int) -> Iterator[Callable[[int], list[str]]]:
            for side_by_side, size in [(False, 1)] if alone else [(False, 32), (True, 8), (True, 16), (True, 32)]:
                yield peer(peers.CTranslate2(converted, tokenizer, precision, side_by_side).translate, size, beam)

        generate = functools.partial(peers.generate, translator.model.checkpoint.module)
        systems = {
            "generate": [peer(generate, size, 5) for size in ([1] if alone else [8, 16, 32])],
            "CTranslate2 float32": engine("float32", 5),
            "ours, retrieval on": [ours()],
            "CTranslate2 int8": engine("int8", 5),
            "CTranslate2 int8, greedy": engine("int8", 1),
            "ours --fast, retrieval on": [ours(fast=True)],
        }
        slowest = None
        for name, ways in systems.items():
            runs = [(way(2), *report.timed(functools.partial(way, len(texts))))[1:] for way in ways]
            outputs, seconds = min(runs, key=lambda run: run[1])
            slowest = slowest or seconds
            yield domain, name, len(texts) / seconds, slowest / seconds, score(outputs, references, "de")["bleu"]


def batched(data: Corpora, alone: bool = False) -> None:
    """256 `it` and 128 medical test lines, in batches"""
    rows = (row for domain in LINES for row in _race(data, domain, alone))
    report.table(["corpus", "system", "sentences/s", "times generate", "BLEU"], rows)


def single(data: Corpora) -> None:
    """40 `it` and 20 medical test lines, one at a time"""
    batched(data, alone=True)


def _padded(data: Corpora, path: Path) -> None:
    """The `it` store and, up to 1M, sentences made by joining halves of two stored ones."""
    with kvstore.Store.open(shutil.copytree(data.store("it"), path)) as store:
        real, rng = list(store), random.Random(0)
        words = [sentence.text["source"].split() for sentence in real]
        with store.writer() as writer:
            for number in range(1_000_000 - len(real)):
                a, b = rng.randrange(len(real)), rng.randrange(len(real))
                source = " ".join(words[a][: len(words[a]) // 2] + words[b][len(words[b]) // 2 :])
                text, vector = {"source": source, "target": ""}, (real[a].vector + real[b].vector) / 2
                writer.put(f"pad {number}", real[a].keys, real[a].values, vector=vector, text=text)


@contextlib.contextmanager
def _clock(*methods: tuple[type, str]) -> Iterator[list[float]]:
    """The seconds of each call, on any thread."""
    spent: list[float] = []

    def timing(method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return timed

    with contextlib.ExitStack() as stack:
        for owner, name in methods:
            stack.enter_context(mock.patch.object(owner, name, timing(getattr(owner, name))))
        yield spent


def share(data: Corpora) -> None:
    """the share of the time that goes to sentence search, fetch, ADC and mixing"""

    def measured(translator: translate.Translator, groups: list[list[str]], **settings: Any) -> str:
        translator.translate(groups[0][:2], **settings)
        before = (Memory, "__init__"), (Memory, "stored")
        with (
            _clock(*before, (Memory, "retrieve"), (Subsets, "consult")) as retrieval,
            _clock(*before, (Schedule, "_prepare"), (Schedule, "_search")) as whole,
        ):
            for group in groups:
                translator.translate(group, **settings)
        return f"{sum(retrieval) / sum(whole):.1%}"

    def rows() -> Iterator[tuple[str, ...]]:
        padded = data.kept("it-1M", functools.partial(_padded, data))
        for domain, path in [("it", data.store("it")), ("it", padded), ("medical", data.store("medical"))]:
            texts = data.test(domain, LINES[domain][0] // 2)[0]
            with translate.Translator.open(path) as translator:
                translator.store.verify()  # Reads it into the page cache.
                for name, settings in [("defaults", {}), ("paper, n=512", {"preset": "paper", "n": 512})]:
                    ways = [texts], [[text] for text in texts[: LINES[domain][1]]]
                    yield path.name, name, *(measured(translator, groups, **settings) for groups in ways)

    report.table(["store", "settings", "in batches", "one at a time"], rows())


def configs(data: Corpora) -> None:
    """random weights, 29 tokens in and out, a synthetic store"""

    def rows() -> Iterator[tuple[Any, ...]]:
        for name in ("Marian-base", "FSMT-big"):
            model = synthetic.RandomModel(name, "cpu")
            with (
                tempfile.TemporaryDirectory() as folder,
                synthetic.store(Path(folder, "s"), model.module.config.d_model, 2000) as store,
            ):
                for size, count in [(32, 32), (1, 3)]:
                    sources = synthetic.sources(count)
                    settings = translate.Settings(batch_tokens=size * synthetic.LENGTH)
                    runs = (
                        functools.partial(peers.generate, model.module, size=size),
                        functools.partial(model.translate, store, settings=settings),
                    )
                    plain, ours = (
                        (run(sources[:1]), report.timed(functools.partial(run, sources))[1])[1] for run in runs
                    )
                    yield name, size, count / plain, count / ours, plain / ours

    report.table(["model", "batch", "generate, sentences/s", "ours with retrieval", "times"], rows())


if __name__ == "__main__":
    workloads = (
        agreement,
        batched,
        single,
        share,
        configs,
        building.build,
        building.workers,
        building.driver,
        commands.calls,
    )
    corpora.run(__doc__, {each.__name__: each for each in workloads})
