"""Every search backend answers to the one plain reference."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import kvstore
from kvstore.search import reference

PLACES = [("numba", "cpu"), ("torch", "cpu"), ("decoded", "cpu")]
if os.environ.get("TRITON_INTERPRET") == "1":
    PLACES = [("triton", "cpu")]
elif torch.cuda.is_available():
    PLACES += [("triton", "cuda"), ("torch", "cuda"), ("decoded", "cuda")]
everywhere = pytest.mark.parametrize(("backend", "device"), PLACES)


def case(seed, lengths, subspaces, width, size=2, distinct=256):
    """Small whole numbers keep float32 exact, so that ties are real and their order can be checked."""
    rng = np.random.default_rng(seed)
    quantizer = kvstore.Quantizer("PQ", rng.integers(-4, 5, (subspaces, 256, size)).astype(np.float32))
    codes = rng.integers(0, distinct, (sum(lengths), subspaces), np.uint8)
    return quantizer, codes, rng.integers(-4, 5, (len(lengths), width, subspaces * size)).astype(np.float32)


def subset_of(quantizer, codes, lengths, device="cpu"):
    """One sentence to a subset, or none; each key's value is its row."""
    filled = [length for length in lengths if length]
    ids, counts = [f"s{i}" for i in range(len(filled))], [int(length > 0) for length in lengths]
    return kvstore.Subset.gathered(codes, np.arange(len(codes)), filled, ids, counts, quantizer, device)


def check(backend, device, lengths, k, **sizes):
    quantizer, codes, queries = case(sum(lengths) + k, lengths, **sizes)
    subset = subset_of(quantizer, codes, lengths, device)
    hits = subset.decoded().search(queries, k) if backend == "decoded" else subset.search(queries, k, backend)
    assert hits.distances.shape == hits.values.shape == (len(lengths), sizes["width"], k)
    for b, start in enumerate(np.cumsum(lengths) - lengths):
        distances, rows = reference.search(quantizer.decode(codes[start : start + lengths[b]]), queries[b], k)
        np.testing.assert_array_equal(hits.distances[b].cpu(), distances)
        np.testing.assert_array_equal(hits.values[b].cpu(), np.where(rows < 0, -1, rows + start))
        np.testing.assert_array_equal(hits.positions[b], rows)


@everywhere
@pytest.mark.parametrize(
    ("lengths", "k", "sizes"),
    [
        ([70, 0, 3, 29], 16, {"subspaces": 64, "width": 5}),
        ([0, 0], 4, {"subspaces": 8, "width": 2}),
        ([5], 40, {"subspaces": 1, "width": 1}),
        ([300, 20], 7, {"subspaces": 3, "width": 9, "distinct": 2}),
        ([17000, 1], 3, {"subspaces": 6, "width": 2, "size": 3}),
        ([1100], 1050, {"subspaces": 5, "width": 1}),
        ([4], 2, {"subspaces": 4, "width": 0}),
    ],
    ids=["ragged", "all empty", "k above size", "ties", "several tiles", "k above a block", "no queries"],
)
def test_matches_the_reference(backend, device, lengths, k, sizes):
    check(backend, device, lengths, k, **sizes)


@everywhere
@settings(max_examples=8 if PLACES[0][0] == "triton" else 30, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=1, max_size=3), st.integers(1, 12), st.integers(1, 13), st.integers(1, 18))
def test_any_shape_matches_the_reference(backend, device, lengths, k, subspaces, width):
    check(backend, device, lengths, k, subspaces=subspaces, width=width)
