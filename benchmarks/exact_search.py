"""Exact search of a whole float16 store, against `faiss.knn` on the same keys as float32 in RAM."""

import ctypes
import tempfile
from pathlib import Path

import click
import faiss
import numpy as np
import torch

import kvstore

from . import report

# Sentences, tokens in each, dimensions, queries and k.
WORKLOADS = {"wide": (2200, 30, 4096, 1000, 1024), "many": (300_000, 1, 512, 100, 16)}


def _resident(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def peak_growth(work):
    """The result, and how far the resident set rose meanwhile, mapped files included. Linux only."""
    ctypes.CDLL(None).malloc_trim(0)  # Memory that was freed but kept would hide some of it.
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    return work(), _resident("VmHWM") - before


@click.command()
@click.argument("workload", type=click.Choice(list(WORKLOADS)))
@click.option("--dim", type=int, help="[default: the workload's]")
@click.option("--queries", "count", type=int, help="[default: the workload's]")
@click.option("--rounds", default=2, show_default=True)
@click.option("--folder", type=Path, help="Where to put the store.")
def main(workload, dim, count, rounds, folder):
    sentences, length, own_dim, own_count, k = WORKLOADS[workload]
    dim, count, rng = dim or own_dim, count or own_count, np.random.default_rng(0)
    keys = rng.standard_normal((sentences * length, dim), np.float32).astype(np.float16).astype(np.float32)
    queries = rng.standard_normal((count, dim), np.float32)
    print(report.header())
    print(
        f"{len(keys):,} keys of {dim} in {sentences:,} sentences, {count} queries, k={k}, "
        f"{torch.get_num_threads()} threads"
    )
    with tempfile.TemporaryDirectory(dir=folder) as temporary, kvstore.Store.create(temporary, dim) as store:
        with store.writer() as writer:
            writer.put_many(map(str, range(sentences)), keys, np.arange(len(keys)), lengths=[length] * sentences)
        store.search(queries[:1], k)  # Loads the kernels.
        hits, growth = peak_growth(lambda: store.search(queries, k))
        found = {}
        times = report.race(
            {
                "ours": lambda: store.search(queries, k),
                "faiss": lambda: found.update(rows=faiss.knn(queries, keys, k)[1]),
            },
            rounds,
        )
    recall = np.mean([np.isin(a, b).mean() for a, b in zip(hits.values.numpy(), found["rows"], strict=True)])
    for name, (median, deviation) in times.items():
        print(f"  {name:<8}{median:.3f} s ± {deviation:.3f}")
    result = hits.distances.nbytes + hits.values.nbytes
    print(f"  {times['ours'][0] / times['faiss'][0]:.2f} times; {recall:.2%} of the same neighbours")
    print(f"  {(growth - result) / 1e6:.0f} MB of memory beyond the result's {result / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
