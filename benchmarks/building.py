"""Workloads on building: against a plain loop, over workers, and the driver's memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch

import kvstore
import translate
from translate.building import teaching
from translate.decoding import batches
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model
from translate.networks.generic import KeyHook

from . import report
from .corpora import MODEL, Corpora

PAIRS = 5000


def _plain_build(pairs: Sequence[tuple[str, str]]) -> None:
    """Teacher-force batches of 16 in file order with labels, then train and fill an IVFPQ index."""
    checkpoint = Checkpoint.load(MODEL["model"], "cpu")
    hook, keys = KeyHook(checkpoint.module, checkpoint.fingerprint.key_layer), []
    for batch in batches.chunks(pairs, 16):
        sources = [f"translate English to German: {source}" for source, _ in batch]
        inputs = checkpoint.tokenizer(
            sources, text_target=[target for _, target in batch], padding=True, return_tensors="pt"
        )
        checkpoint.module(**inputs)
        keys.append(hook.keys[inputs.labels != checkpoint.tokenizer.pad_token_id].numpy())
    matrix = np.concatenate(keys)
    index = faiss.index_factory(matrix.shape[1], "IVF1024,PQ64np")
    index.train(matrix)
    index.add(matrix)


def _needed_flops(pairs: Sequence[tuple[str, str]]) -> float:
    """Of the linear layers up to the key, with no padding."""
    model = Model.new(Checkpoint.load(MODEL["model"], "cpu"), "en", "de")
    lessons, config = teaching.lessons(model, pairs), model.checkpoint.config
    attention, dense, layers = 4 * config.d_model**2, 2 * config.d_model * config.d_ff, config.num_layers
    source = layers * (1.5 * attention + dense) * sum(len(lesson.source.tokens) for lesson in lessons)
    target = (layers * (1.5 * attention + dense) - dense) * sum(len(lesson.values) for lesson in lessons)
    return 2 * (source + target)


def build(data: Corpora) -> None:
    """5,000 `it` pairs, loading, quantizer, indexes and calibration included"""
    pairs = [(pair.source, pair.target) for pair in data.pairs("it", "train", PAIRS)]
    with tempfile.TemporaryDirectory() as folder:
        translate.build(Path(folder, "warm"), pairs[:20], **MODEL)
        ours = report.timed(lambda: translate.build(Path(folder, "store"), pairs, **MODEL))[1]
    plain, square = report.timed(lambda: _plain_build(pairs))[1], torch.randn(2048, 2048)
    rate = 2 * 2048**3 / report.race({"mm": lambda: square @ square}, 9)["mm"][0]
    achieved = _needed_flops(pairs) / ours
    report.table(["build", "seconds", "times ours"], [("ours", ours, 1.0), ("plain loop", plain, plain / ours)])
    print(
        f"\n{achieved / 1e9:.0f} GFLOP/s of needed arithmetic; torch.mm reaches {rate / 1e9:.0f}: {achieved / rate:.0%}"
    )


def write_pairs(folder: Path, name: str, pairs: Iterable[Any]) -> list[str]:
    """Save pairs as two files, and return the options that name them."""
    sides = zip(*((pair.source, pair.target) for pair in pairs), strict=True)
    for end, side in zip(("en", "de"), sides, strict=True):
        (folder / f"{name}.{end}").write_text("\n".join(side) + "\n", "utf-8")
    return [f"--source={folder / name}.en", f"--target={folder / name}.de"]


def _build_command(path: Path, inputs: list[str], model: str, workers: int | None, threads: int) -> float:
    """Run `knnmt build`, and return the driver's own peak memory in MB."""
    script = "from kvstore_tools.knnmt import main; import resource\ntry: main()\n"
    script += "finally: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)"
    options = [f"--model={model}", "--source-lang=en", "--target-lang=de", *inputs]
    options += [f"--workers={workers}"] if workers else []
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, "-c", script, "build", str(path), *options]
    return float(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def command(data: Corpora) -> None:
    """`knnmt build` on 20,000 `it` pairs, start-up and fitting included"""
    with tempfile.TemporaryDirectory() as name:
        inputs = write_pairs(Path(name), "train", data.pairs("it", "train", 4 * PAIRS))
        threads = torch.get_num_threads()
        peak, seconds = report.timed(lambda: _build_command(Path(name, "s"), inputs, MODEL["model"], None, threads))
    print(f"{seconds:.1f} s, {peak:.0f} MB")


def workers(data: Corpora) -> None:
    """`knnmt build --workers N` on 20,000 `it` pairs, a thread to a worker, start-up included"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = write_pairs(folder, "train", data.pairs("it", "train", 4 * PAIRS))
        times = [
            report.timed(lambda n=n: _build_command(folder / str(n), inputs, MODEL["model"], n, n))[1] for n in (1, 2)
        ]
        with kvstore.Store.open(folder / "1") as one, kvstore.Store.open(folder / "2") as two:
            same = all(a.id == b.id and np.array_equal(a.values, b.values) for a, b in zip(one, two, strict=True))
    report.table(["workers", "seconds", "times one"], [(n, t, times[0] / t) for n, t in enumerate(times, 1)])
    print(f"\nthe same ids and values: {same}")


def driver(data: Corpora) -> None:
    """the driver's peak resident memory, with two workers and a tiny random T5"""
    import transformers

    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        config = transformers.T5Config(
            d_model=64, d_kv=16, d_ff=64, num_layers=1, num_heads=4, decoder_start_token_id=0
        )
        transformers.T5ForConditionalGeneration(config).save_pretrained(folder / "tiny")
        transformers.AutoTokenizer.from_pretrained(MODEL["model"]).save_pretrained(folder / "tiny")
        for count in (10_000, 100_000):
            inputs = write_pairs(folder, "train", data.pairs("it", "train", count))
            peak = _build_command(folder / str(count), inputs, str(folder / "tiny"), 2, 2)
            with kvstore.Store.open(folder / str(count)) as store:
                rows.append((f"{count:,}", f"{store.tokens:,}", round(peak)))
    report.table(["pairs", "tokens", "peak MB"], rows)
