"""One subset search on one thread, table and top-k included, beside FAISS and torch.gather."""

import faiss
import numpy as np
import torch

import kvstore

from . import report

KEYS, DIM, SUBSPACES, BEAMS, K = 15_000, 256, 64, 5, 16


def gather_search(codes: torch.Tensor, centroids: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    """ADC as research code writes it, for one sentence: (W, N, M) codes, as each beam has them, and (W, d) queries."""
    table = (queries.view(len(queries), len(centroids), 1, -1) - centroids).square().sum(3)  # (W, M, K)
    distances = table.gather(2, codes.mT.long()).sum(1)
    return distances.topk(k, largest=False).values


def main() -> None:
    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)
    rng = np.random.default_rng(0)
    keys, queries = (rng.standard_normal((n, DIM), np.float32) for n in (KEYS, BEAMS))
    quantizer = kvstore.Quantizer.train(keys[:4096], f"PQ{SUBSPACES}")
    codes = quantizer.encode(keys)
    subset = kvstore.Subset.gathered(codes, np.arange(KEYS), [KEYS], ["all"], [1], quantizer, "cpu")
    index = faiss.IndexPQ(DIM, SUBSPACES, 8)
    faiss.copy_array_to_vector(quantizer.centroids.ravel(), index.pq.centroids)
    index.is_trained = True
    index.add(keys)
    tensors = torch.tensor(quantizer.centroids), torch.tensor(queries)
    stored, ready = torch.tensor(codes).repeat(BEAMS, 1, 1), torch.tensor(codes.T.copy()).long().T.expand(BEAMS, -1, -1)
    peers = {
        "kvstore": lambda: subset.search(queries[None], K).distances[0],
        "FAISS IndexPQ": lambda: index.search(queries, K)[0],
        "torch.gather": lambda: gather_search(stored, *tensors, K),
        "torch.gather, on int64 codes transposed beforehand": lambda: gather_search(ready, *tensors, K),
    }
    for peer in peers.values():
        np.testing.assert_allclose(peer(), peers["kvstore"](), rtol=1e-4)
    repeats = 20
    times = report.race({name: lambda f=f: [f() for _ in range(repeats)] for name, f in peers.items()}, 15)
    print(report.header())
    print(f"one thread, {KEYS:,} keys, M={SUBSPACES}, {BEAMS} beams, k={K}, seed 0")
    ms, ours = 1e3 / repeats, times["kvstore"][0]
    rows = ((name, median * ms, spread * ms, median / ours) for name, (median, spread) in times.items())
    report.table(["search", "ms", "spread", "times ours"], rows)


if __name__ == "__main__":
    main()
