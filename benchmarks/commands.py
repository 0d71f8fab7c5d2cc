"""Every command and public call, on a small and a large input."""

import functools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import translate

from . import report
from .building import write_pairs
from .corpora import MODEL, Corpora

LANGUAGES = "--source-lang=en", "--target-lang=de"
SENTENCE = "Could not open the configuration file %s for writing."


def _command(program: str, *arguments: Any, input: str = "") -> Callable[[], object]:
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    return functools.partial(subprocess.run, command, input=input.encode(), check=True, capture_output=True)


def _steps(data: Corpora, folder: Path, large: bool) -> Iterator[tuple[str, Callable[[], object]]]:
    store, lines = folder / "store", 100 if large else 1
    knnmt, kvstore = functools.partial(_command, "knnmt"), functools.partial(_command, "kvstore")
    new, test = (write_pairs(folder, split, data.pairs("it", split, lines)) for split in ("dev", "test"))
    train = write_pairs(folder, "train", data.pairs("it", "train", 1000 if large else 80))
    yield "knnmt --help", knnmt("--help")
    yield ("knnmt build (80, 1,000 pairs)", knnmt("build", store, f"--model={MODEL['model']}", *LANGUAGES, *train))
    yield "knnmt rebuild (80, 1,000 pairs)", knnmt("rebuild", store, folder / "rebuilt")
    if large:
        shutil.rmtree(store)
        shutil.copytree(data.store("it"), store)
    yield "knnmt translate, one line", knnmt("translate", store, input=SENTENCE)
    yield "knnmt translate (1, 100 lines)", knnmt("translate", store, "-i", folder / "test.en")
    yield "knnmt evaluate (1, 100 lines)", knnmt("evaluate", store, *test)
    yield "knnmt explain", knnmt("explain", store, SENTENCE)
    yield "knnmt add (1, 100 pairs)", knnmt("add", store, *new)
    yield "knnmt tune", knnmt("tune", store)
    (folder / "m.tsv").write_text("".join(f"Line {n}\tZeile {n}\n" for n in range(100_000 if large else 80)))
    yield "knnmt pairs (80, 100,000 units)", knnmt("pairs", folder / "m.tsv", *LANGUAGES)
    yield "Translator.open", lambda: translate.Translator.open(store).close()
    with translate.Translator.open(store) as translator:
        yield "Translator.translate, first call", lambda: translator.translate([SENTENCE])
        yield "Translator.translate, second call", lambda: translator.translate([SENTENCE])
        yield "translate.explain", lambda: translate.explain(translator, SENTENCE)
        yield ("translate.add, one pair", lambda: translate.add(store, [(SENTENCE, "Nein.")], model=translator.model))
        id = next(translator.store.ids())
    for words in (
        ["inspect"],
        ["verify"],
        ["get", id],
        ["export"],
        ["delete", id],
        ["compact"],
        ["index", "sentences"],
    ):
        yield f"kvstore {words[0]}", kvstore(words[0], store, *words[1:])
    yield "kvstore merge", kvstore("merge", store, shutil.copytree(store, folder / "twin"))
    text, lm = folder / "train.en", folder / "lm"
    yield (
        "knnmt lm build (80, 1,000 lines)",
        knnmt("lm", "build", lm, "--model=distilbert/distilgpt2", "--text", text),
    )
    yield "knnmt lm perplexity (1, 100 lines)", knnmt("lm", "perplexity", lm, "--text", folder / "test.en")
    yield "knnmt lm generate, 50 tokens", knnmt("lm", "generate", lm, "Could not open")


def start(data: Corpora) -> None:
    """one line through `knnmt translate` on the `it` store, beside the imports that nothing can avoid"""
    knnmt, peaks = [Path(sys.executable).with_name("knnmt"), "translate", data.store("it")], {}
    jobs = {
        "import torch, numba, faiss": ([sys.executable, "-c", "import torch, numba, faiss"], ""),
        "a new sentence": (knnmt, SENTENCE),
        "an exact match": (knnmt, next(data.pairs("it", "train", 1)).source),
    }

    def run(name: str) -> None:
        # A small process comes between, because a child's peak starts from its parent's size.
        script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
        command = [sys.executable, "-S", "-c", script, *jobs[name][0]]
        done = subprocess.run(command, input=jobs[name][1], text=True, capture_output=True, check=True)
        *output, peak = done.stdout.splitlines()
        if bool(output) != bool(jobs[name][1]):
            raise RuntimeError(done.stderr)
        peaks[name] = int(peak) * 1024 // 10**6

    times = report.race({name: functools.partial(run, name) for name in jobs}, 5)
    least = times["import torch, numba, faiss"][0]
    rows = ((name, *times[name], times[name][0] / least, peaks[name]) for name in jobs)
    report.table(["command", "seconds", "spread", "times the imports", "peak MB"], rows)


def calls(data: Corpora) -> None:
    """seconds, start-up included for commands, on a store of 80 pairs and one of 50,000"""
    times: dict[str, list[float]] = {}
    for large in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            for name, work in _steps(data, Path(folder), large):
                times.setdefault(name, []).append(report.timed(work)[1])
    report.table(["call", "small", "large"], ((name, *seconds) for name, seconds in times.items()))
