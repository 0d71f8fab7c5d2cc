"""The store at scale: writing, opening, fetching, compacting, many small commits and sentence retrieval."""

import os
import resource
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import click
import numpy as np

import kvstore

from . import report

LENGTH, CODE_SIZE, DIM, FETCHED = 29, 64, 64, 512


def bits_as_codes(quantizer, keys, device=None):
    """Stands in for `encode`, so that the figures are the store's and not the encoder's."""
    return keys.view(np.uint8)[:, 1::4].copy()


def quantizer():
    sample = np.random.default_rng(0).normal(size=(1024, DIM))
    return kvstore.Quantizer.train(sample, f"PQ{CODE_SIZE}")


def sentence_id(number):
    return f"corpus:{number}"


def timed(function, *args, **kwargs):
    return report.timed(lambda: function(*args, **kwargs))[1]


def spread(seconds):
    low, median, high = np.percentile(seconds, [25, 50, 75]) * 1e3
    return f"{median:.2f} ms ({low:.2f}-{high:.2f})"


@contextmanager
def measured(name):
    """Print a block's time, and the process's peak anonymous memory (on Linux) while it runs."""
    done, peak = threading.Event(), [0]

    def watch():
        while not done.wait(0.02) and Path("/proc/self/status").exists():
            status = Path("/proc/self/status").read_text()
            peak[0] = max(peak[0], int(status.split("RssAnon:")[1].split()[0]))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    yield
    done.set()
    print(f"  {name:<24}{time.perf_counter() - start:.1f} s, peak {peak[0] * 1024 / 1e9:.2f} GB anonymous")


def write(path, sentences, commits, vocabulary):
    rng = np.random.default_rng(0)
    keys = rng.normal(size=(4096, LENGTH, DIM)).astype(np.float32)
    values = rng.integers(vocabulary, size=(4096, LENGTH))
    with kvstore.Store.create(path, DIM, quantizer()) as store:
        for numbers in np.array_split(np.arange(sentences), commits):
            with store.writer() as writer:
                for number in numbers.tolist():
                    writer.put(sentence_id(number), keys[number % 4096], values[number % 4096])


def evict(path):
    for file in path.rglob("*"):
        if file.is_file():
            with file.open("rb") as opened:
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def random_fetch(store, rng, rows=None):
    """Seconds to fetch random sentences, and to gather the same rows of `rows` in RAM."""
    numbers = rng.integers(len(store), size=FETCHED)
    ids = [[sentence_id(number) for number in numbers.tolist()]]
    wanted = (numbers[:, None] * LENGTH + np.arange(LENGTH)).ravel()
    return timed(store.fetch, ids), rows is not None and timed(rows.take, wanted, axis=0)


def at_size(folder, tokens, commits, vocabulary):
    path, sentences, rng = folder / str(tokens), tokens // LENGTH, np.random.default_rng(1)
    print(f"\n{sentences * LENGTH:,} tokens in {sentences:,} sentences, {commits} commits", flush=True)
    with measured("write"), mock.patch.object(kvstore.Quantizer, "encode", bits_as_codes):
        write(path, sentences, commits, vocabulary)
    print(f"  {'open':<24}{spread([timed(lambda: kvstore.Store.open(path).close()) for _ in range(9)])}")
    disk = sum(file.stat().st_blocks * 512 for file in [path, *path.rglob("*")])
    print(f"  {'disk':<24}{disk / (sentences * LENGTH):.2f} bytes a token, with {vocabulary:,} token ids")
    kvstore.Subset  # noqa: B018 - Loads torch outside the timings.
    if hasattr(os, "posix_fadvise"):
        evict(path)
        with kvstore.Store.open(path) as store:
            store.fetch([])
            cold = [random_fetch(store, rng)[0] for _ in range(6)]
        print(f"  {'fetch, cold cache':<24}first {cold[0] * 1e3:.0f} ms, next five {spread(cold[1:])}")
    with kvstore.Store.open(path) as store:
        store.verify()  # Reads every file into the page cache.
        rows = np.ones((sentences * LENGTH, CODE_SIZE), np.uint8)
        for _ in range(max(50, 2 * sentences // 10_000)):  # Maps most pages into this process.
            random_fetch(store, rng)
        reads = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        fetch, gather = zip(*[random_fetch(store, rng, rows) for _ in range(200)], strict=True)
        del rows
        if reads := resource.getrusage(resource.RUSAGE_SELF).ru_inblock - reads:
            print(f"  The system dropped cached pages: {reads / 2048:.0f} MB were read again. Try --folder /dev/shm.")
        print(f"  {'fetch, warm':<24}{spread(fetch)}")
        print(f"  {'NumPy gather in RAM':<24}{spread(gather)}: {np.median(fetch) / np.median(gather):.1f} times")
        with store.writer() as writer:
            for number in range(0, sentences, 10):
                writer.delete(sentence_id(number))
        with measured("compact, a tenth dead"):
            store.compact()
    return np.median(fetch)


def small_commits(folder, total):
    print(f"\n{total:,} commits of one sentence; fetches of 64")
    rng, commits, costs = np.random.default_rng(0), [], []
    with kvstore.Store.create(folder / "small", DIM, quantizer()) as store:

        def commit(number):
            with store.writer() as writer:
                writer.put(sentence_id(number), rng.normal(size=(LENGTH, DIM)), np.arange(LENGTH))

        for number in range(total + 50):
            commits.append(timed(commit, number))
            if number - 49 in (100, total):
                lists = [[sentence_id(n) for n in rng.integers(number, size=64)] for _ in range(200)]
                fetches = [timed(store.fetch, [ids]) for ids in lists]
                costs.append(np.array([np.mean(commits[-50:]), np.median(fetches)]))
                print(
                    f"  after {number - 49:<7,} commit {costs[-1][0] * 1e3:.1f} ms (mean of 50), "
                    f"fetch {spread(fetches)}, {store.describe()['segments']} segments",
                    flush=True,
                )
    print("  ratio         commit {:.2f}, fetch {:.2f}".format(*costs[-1] / costs[0]))


def retrieval(path, queries=200):
    """Recall and speed on a real store. Each query is a stored sentence, kept from finding itself."""
    with kvstore.Store.open(path) as store:
        print(f"\n{len(store):,} sentence vectors of {path.name}; the nearest 64")
        ids = [sentence.id for sentence in store if sentence.vector is not None]
        vectors = np.array([sentence.vector for sentence in store if sentence.vector is not None])
        picks = np.random.default_rng(0).choice(len(ids), min(queries, len(ids)), replace=False)
        place, recalls = {id: at for at, id in enumerate(ids)}, []
        norms = np.einsum("nd,nd->n", vectors, vectors)
        for pick in picks:
            (found,) = store.nearest(vectors[[pick]], 64, exclude=[[ids[pick]]])
            distances = norms - 2 * vectors @ vectors[pick]
            distances[pick] = np.inf
            # Equal sentences tie, so count a hit by its distance.
            recalls.append(np.mean(distances[[place[id] for id in found]] <= np.sort(distances)[len(found) - 1]))
        print(f"  {'recall':<24}{np.mean(recalls):.1%} (worst query {min(recalls):.0%})")
        field = store.indexes.get("lexical", {}).get("field")
        for name in ["vectors", "hybrid"][: 1 + bool(field)]:
            seconds = []
            for sentence in (store.get(ids[pick]) for pick in picks):
                texts = [sentence.text.get(field, "")] if name == "hybrid" else None
                seconds.append(timed(lambda: store.fetch(store.nearest([sentence.vector], 64, texts))))  # noqa: B023
            print(f"  {name + ' + fetch':<24}{spread(seconds[1:])} a query")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["scale", "commits", "retrieval"]))
@click.option("--tokens", multiple=True, default=[10_000_000, 100_000_000], show_default=True)
@click.option("--batches", default=4, show_default=True, help="How many commits write each large store.")
@click.option("--vocabulary", default=32128, show_default=True, help="Above 65,536, a value takes four bytes.")
@click.option("--commits", type=click.IntRange(101), default=5000, show_default=True)
@click.option("--vectors", type=click.Path(exists=True, path_type=Path), help="A store with real vectors.")
@click.option("--folder", type=Path, help="Where to put the stores; it needs 160 bytes a token.")
def main(parts, tokens, batches, vocabulary, commits, vectors, folder):
    """Run the named PARTS, by default all. Times are medians, with quartiles."""
    if "retrieval" in parts and not vectors:
        raise click.UsageError("retrieval needs --vectors STORE.")
    parts = parts or ("scale", "commits", "retrieval")
    print(report.header())
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        if "scale" in parts:
            fetches = [at_size(Path(temporary), size, batches, vocabulary) for size in tokens]
            print(f"\nWarm fetch, last size over first: {fetches[-1] / fetches[0]:.2f}")
        if "commits" in parts:
            small_commits(Path(temporary), commits)
    if "retrieval" in parts and vectors:
        retrieval(vectors)


if __name__ == "__main__":
    main()
