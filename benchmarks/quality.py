"""Translation quality beside speed for every system of the paper: t5-small, English to German, beam 5."""

import dataclasses
import functools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kvstore
import translate
from translate.formats import read_lines
from translate.metadata import Metadata
from translate.models.model import sentence_encoder
from translate.reports.evaluation import measure

from . import corpora, fast_knnmt, report
from .corpora import DOMAINS, Corpora

LINES = 300
LABSE = "sentence-transformers/LaBSE"
PAPER = {"preset": "paper"}
COLUMNS = "BLEU", "chrF", "tokens/s"


@functools.cache
def _measured(
    data: Corpora, store: Path, domain: str, lines: int = LINES, fast_knn: Path | None = None, **settings: Any
) -> tuple[float, float, int]:
    sources, references = data.test(domain, lines)
    with translate.Translator.open(store) as translator, translator.store.snapshot() as view:
        memory = translator.memory(view, **settings)
        memory = fast_knnmt.FastMemory(fast_knn, translator.model, memory) if fast_knn else memory
        translator.run(sources[:2], memory)
        result = measure(translator, memory, sources, references)
    return result["bleu"], result["chrf"], round(result["tokens_per_second"])


def _with_token_index(data: Corpora, path: Path) -> None:
    with kvstore.Store.open(shutil.copytree(data.store("medical"), path)) as store:
        store.attach("tokens")


def _with_labse(data: Corpora, path: Path) -> None:
    """What `build --encoder` gives, without a second pass through the translation model."""
    with (
        translate.Translator.open(data.store("medical")) as plain,
        kvstore.Store.open(data.float16("medical")) as exact,
    ):
        pairs, recipe = list(exact), dataclasses.replace(plain.model.recipe, encoder=LABSE)
        vectors = sentence_encoder(LABSE, plain.model.device).encode([pair.text["source"] for pair in pairs])
        store = kvstore.Store.create(path, exact.dim, plain.store.quantizer, Metadata(recipe).to_json())
        with store, store.writer() as writer:
            for pair, vector in zip(pairs, vectors, strict=True):
                writer.put(pair.id, pair.keys, pair.values, vector=vector, text=pair.text)


def _fast_knn(data: Corpora, path: Path) -> None:
    with translate.Translator.open(data.store("medical")) as plain:
        fast_knnmt.build(path, plain.model, data.float16("medical"), plain.store.quantizer)


def _variants(data: Corpora) -> list[Path]:
    makers = {"tokens": _with_token_index, "labse": _with_labse, "fast-knn": _fast_knn}
    return [data.kept(f"medical-{name}", functools.partial(make, data)) for name, make in makers.items()]


def stores(data: Corpora) -> None:
    """build every store that the other workloads need"""
    print(*_variants(data), *map(data.store, [*DOMAINS, "all"]), sep="\n")


def systems(data: Corpora) -> None:
    """every system on the first 300 medical test lines"""
    store, (indexed, labse, fast_knn) = data.store("medical"), _variants(data)
    runs: dict[str, tuple[Path, dict[str, Any]]] = {
        "base model": (store, {"weight": 0}),
        "full kNN-MT": (indexed, PAPER | {"retrieval": "full"}),
        "fast kNN-MT": (store, PAPER | {"fast_knn": fast_knn}),
        "subset, LaBSE": (labse, PAPER),
        "subset, AvgEnc": (store, PAPER),
        "subset, AvgEnc, no ADC": (store, PAPER | {"adc": False}),
        "defaults": (store, {}),
        "defaults, --fast": (store, {"fast": True}),
    }
    rows = [(name, *_measured(data, path, "medical", **settings)) for name, (path, settings) in runs.items()]
    report.table(["system", *COLUMNS], rows)
    _plot(rows, data.stores / "quality-speed.svg")


def merged(data: Corpora) -> None:
    """the first 300 test lines of each domain, on one store that holds all five"""
    rows = ((domain, *_measured(data, data.store("all"), domain)) for domain in DOMAINS)
    report.table(["test set", *COLUMNS], rows)


def lm(data: Corpora) -> None:
    """distilgpt2 with the last 300,000 words of lm/train.txt, tuned on valid, scored on test"""

    def make(path: Path) -> None:
        lines, words, text = list(read_lines(data.data / "lm/train.txt")), 0, data.stores / "lm-train.txt"
        first = next(i for i in reversed(range(len(lines))) if (words := words + len(lines[i].split())) >= 300_000)
        text.write_text("\n".join(lines[first:]), "utf-8")
        translate.LanguageModel.build(path, text, model="distilbert/distilgpt2").close()

    def rows(model: translate.LanguageModel) -> Iterator[tuple[Any, ...]]:
        for retrieval in ("hybrid", "full"):
            model.tune(read_lines(data.data / "lm/valid.txt"), retrieval=retrieval)
            result = model.perplexity(read_lines(data.data / "lm/test.txt"))
            yield retrieval, result["base"], result["knn"], f"{1 - result['knn'] / result['base']:.1%}"

    with translate.LanguageModel.open(data.kept("lm", make)) as model:
        print(f"{model.store.tokens:,} keys")
        report.table(["search", "base", "kNN-LM", "lower by"], rows(model))


def _plot(rows: list[tuple[Any, ...]], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 4.2), layout="constrained")
    for (name, bleu, _, speed), marker in zip(rows, "Xsv^<>o*", strict=True):
        axes.scatter(speed, bleu, label=name, marker=marker, s=80)
    axes.set(xlabel="tokens per second", ylabel="BLEU", title="t5-small on medical text", xlim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
    print(f"plot: {path}")


if __name__ == "__main__":
    corpora.run(__doc__, {each.__name__: each for each in (stores, systems, merged, lm)})
