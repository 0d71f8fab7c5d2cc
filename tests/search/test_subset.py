import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kvstore
from kvstore.search import reference
from kvstore.search import subset as module

from .test_backends import case, subset_of


@pytest.mark.parametrize("quantized", [True, False])
def test_hits_name_their_sentence_and_position(tmp_path, keys, quantizer, quantized):
    with kvstore.Store.create(tmp_path / "s", 24, quantizer if quantized else None) as store:
        with store.writer() as writer:
            for i in range(10):
                writer.put(f"s{i}", keys[7 * i : 7 * i + 7], np.arange(7) + 7 * i)
        subset = store.fetch([["s2", "s5"], [], ["s9"]])
        stored = np.concatenate([store.get(id).keys for id in ("s2", "s5")])
    queries = torch.tensor(keys[[38, 15, 0, 0, 69, 63]]).view(3, 2, 24)
    hits = subset.search(queries, k=8)
    assert hits.values[:, :, 0].tolist() == [[38, 15], [-1, -1], [69, 63]]
    assert [[row[0] for row in rows] for rows in hits.sentence_ids] == [["s5", "s2"], [None, None], ["s9", "s9"]]
    assert hits.positions[:, :, 0].tolist() == [[3, 1], [-1, -1], [6, 0]]
    assert hits.distances[2, :, 7].isinf().all()
    project = quantizer.project if quantized else np.asarray
    np.testing.assert_allclose(
        hits.distances[0], reference.search(project(stored), project(queries[0]), 8)[0], atol=1e-3
    )


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_ragged_queries_equal_one_at_a_time(backend):
    lengths, within = [9, 0, 3000, 40, 700], [0, 0, 1, 2, *[3] * 11, 4, 4]
    quantizer, codes, queries = case(0, lengths, 20, 4)
    subset, queries = subset_of(quantizer, codes, lengths), queries.reshape(-1, queries.shape[2])[: len(within)]
    for sift in (False, True):
        found = subset.search(queries, 12, backend, within=within, sift=sift)
        for at, own in enumerate(within):
            alone = subset.search(queries[at : at + 1], 12, backend, within=[own], sift=sift)
            assert torch.equal(found.rows[at], alone.rows[0])
    exact = torch.cat([subset.select([own]).search(queries[at][None], 12).rows for at, own in enumerate(within)])
    assert torch.equal(subset.search(queries, 12, backend, within=within).rows, exact)
    assert subset.search(queries[:0], 12, backend, within=[]).rows.shape == (0, 12)
    with pytest.raises(kvstore.InvalidArgument, match="ascending"):
        subset.search(queries[:2], within=[1, 0])


def test_sifting_finds_a_key_that_is_near():
    quantizer, codes, _ = case(0, [5000], 20, 1)
    rows = np.arange(0, 5000, 250)
    found = subset_of(quantizer, codes, [5000]).search(quantizer.decode(codes[rows]), 4, within=0 * rows, sift=True)
    assert found.distances[:, 0].max() < 1e-3 and found.distances.isfinite().all()


def test_select_reorders_and_repeats_subsets():
    quantizer, codes, queries = case(0, [9, 30, 4], 4, 3)
    subset = subset_of(quantizer, codes, [9, 30, 4])
    picked = subset.select([2, 0, 2]).search(queries[[2, 0, 2]], 5)
    assert torch.equal(picked.values, subset.search(queries, 5).values[[2, 0, 2]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q: {"queries": q[0, 0]}, "shape"),
        (lambda q: {"queries": q[:, :, :3]}, "shape"),
        (lambda q: {"queries": q * np.nan}, "NaN"),
        (lambda q: {"queries": q, "k": 0}, "k must"),
        (lambda q: {"queries": q, "backend": "triton"}, "cannot run"),
    ],
)
def test_bad_searches_are_refused(change, message):
    quantizer, codes, queries = case(0, [9], 4, 3)
    with pytest.raises(kvstore.InvalidArgument, match=message):
        subset_of(quantizer, codes, [9]).search(**change(queries))


def test_threads_and_forked_children_can_search():
    quantizer, codes, queries = case(0, [900] * 4, 8, 5)
    subset = subset_of(quantizer, codes, [900] * 4)
    expected = subset.search(queries).values
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: torch.equal(subset.search(queries).values, expected), range(40)))
    child = multiprocessing.get_context("fork").Process(target=subset.search, args=(queries,))
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_one_staged_transfer_keeps_every_array():
    arrays = [np.arange(3), np.empty(0, np.int64), np.arange(10, dtype=np.float16).reshape(2, 5)]
    for moved, array in zip(module._staged(arrays, torch.device("cpu")), arrays, strict=True):
        np.testing.assert_array_equal(moved, array, strict=True)
