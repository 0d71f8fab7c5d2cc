"""Search and decoding on a GPU: a random-weight Transformer-big, 29 tokens a sentence, beam 5."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kvstore
import translate

from . import peers, report, synthetic
from .adc import BEAMS, K, gather_search


def _race(runs: Mapping[str, Callable[[], object]], device: str, rounds: int) -> dict[str, tuple[float, float]]:
    wait = torch.get_device_module(device).synchronize
    return report.race({name: lambda run=run: (run(), wait()) for name, run in runs.items()}, rounds)


def _search(store: kvstore.Store, device: str, sentences: int, n: int) -> Iterator[tuple[Any, ...]]:
    rng, quantizer = np.random.default_rng(0), store.quantizer
    ids = np.array(list(store.ids()))
    subset = store.fetch([rng.choice(ids, n, replace=False).tolist() for _ in range(sentences)], device)
    queries, centroids = (
        torch.randn(sentences, BEAMS, store.dim, device=device),
        quantizer.tensors(subset.device)["centroids"],
    )
    # The two peers get random codes and keys of the subsets' shape, ready in their own best layouts.
    codes = torch.randint(256, (sentences, quantizer.code_size, n * synthetic.LENGTH), device=device).mT
    keys = torch.randn(
        sentences, n * synthetic.LENGTH, 256, device=device, dtype=torch.half if device == "cuda" else None
    )
    norms = torch.rand_like(keys[..., 0])[:, None]
    project = functools.partial(quantizer.project_tensor, queries)
    runs = {
        "kvstore": lambda: subset.search(queries, K),
        "kvstore, torch backend": lambda: subset.search(queries, K, "torch"),
        "torch.gather per sentence": lambda: [
            gather_search(c.expand(BEAMS, -1, -1), centroids, q, K) for c, q in zip(codes, project(), strict=True)
        ],
        "decoded once, multiplied": lambda: torch.baddbmm(norms, project().to(keys.dtype), keys.mT, alpha=-2).topk(
            K, largest=False
        ),
    }
    times = _race(runs, device, 10)
    for name, (median, spread) in times.items():
        yield sentences, name, 1e3 * median, 1e3 * spread, median / times["kvstore"][0]


def _decode(translator: translate.Translator, size: int, count: int) -> Iterator[tuple[Any, ...]]:
    pieces, module = synthetic.pieces(translator.model, count), translator.model.checkpoint.module
    ours = functools.partial(synthetic.decode, translator, pieces, batch_tokens=size * synthetic.LENGTH)
    runs = {
        "generate": lambda: peers.generate(module, [piece.source for piece in pieces], size),
        "ours, no retrieval": lambda: ours(weight=0),
        "ours, defaults": ours,
        "ours, the paper's n=512": lambda: ours(preset="paper", n=512),
    }
    times = {name: median for name, (median, _) in _race(runs, module.device.type, 2).items()}
    for name, seconds in times.items():
        speed = round(count * synthetic.LENGTH / seconds)
        yield size, name, speed, times["generate"] / seconds, f"{times['ours, no retrieval'] / seconds:.0%}"


def _agreement(translator: translate.Translator, count: int) -> str:
    """In float32, where only the order of sums differs."""
    pieces = synthetic.pieces(translator.model, count)
    with translate.Translator.open(translator.store.path, device="cpu") as on_cpu:
        ours, theirs = (synthetic.decode(each, pieces, precision="float32") for each in (translator, on_cpu))
    return f"{sum(map(list.__eq__, ours, theirs))} of {count} outputs equal the CPU's, in float32"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes on the CPU, to try the script itself")
    parser.add_argument("--probe", action="store_true", help="only check that there is a GPU")
    arguments = parser.parse_args()
    if not arguments.dry_run and not torch.cuda.is_available():
        parser.exit(1, "torch sees no CUDA device here. Use --dry-run to try the script on the CPU.\n")
    if arguments.probe:
        return
    device, name, batch, n = (
        ("cpu", "tiny", 4, 16) if arguments.dry_run else ("cuda", "Transformer-big", 12_000 // synthetic.LENGTH, 512)
    )
    print(report.header(), "dry run on the CPU" if arguments.dry_run else torch.cuda.get_device_name(), sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        synthetic.save(name, model := Path(folder, "model"))
        synthetic.build(Path(folder, "store"), model, 40 * n, device)
        with translate.Translator.open(Path(folder, "store"), device=device) as translator:
            rows = (row for size in (batch, 1) for row in _search(translator.store, device, size, n))
            report.table(["sentences", "search", "ms", "spread", "times ours"], rows)
            rows = (row for size, count in ((batch, 4 * batch), (1, 8)) for row in _decode(translator, size, count))
            report.table(["batch", "decoder", "tokens/s", "times generate", "of ours without retrieval"], rows)
            print("", _agreement(translator, 8), sep="\n")


if __name__ == "__main__":
    main()
