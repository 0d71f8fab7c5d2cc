"""The store as a researcher calls it: batches, filters, tensors, pickles and awkward keys."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch

import kvstore
from kvstore.search import reference

from .contents import DIM, assert_holds, fill, sentence


@pytest.fixture(params=["float16", "quantised", "indexed"])
def filled(request, tmp_path, quantizer, scaled_down):
    with kvstore.Store.create(tmp_path / "s", DIM, None if request.param == "float16" else quantizer) as store:
        if request.param == "indexed":
            store.attach("tokens")
        fill(store, range(90))
        yield store


def test_a_batch_put_equals_single_ones_and_is_all_or_nothing(store):
    puts = [sentence(number, 0) for number in range(6)]
    keys, values, vectors, tags, texts = ([put[name] for put in puts] for name in puts[0])
    with store.writer() as writer:
        writer.put_many(list("012"), list(map(torch.tensor, keys[:3])), values[:3], vectors[:3], tags[:3], texts[:3])
        packed = np.concatenate(keys[3:]), np.concatenate(values[3:]), torch.tensor(np.stack(vectors[3:]))
        writer.put_many(list("345"), *packed, tags[3:], texts[3:], lengths=list(map(len, keys[3:])))
        for bad in (
            {"values": [values[0], values[0]]},
            {"keys": keys[:3]},
            {"vectors": [np.zeros(4), np.zeros(5)]},
            {"tags": ["a", "b"]},
            {"keys": packed[0], "values": packed[1], "lengths": [1, 2]},
        ):
            with pytest.raises(kvstore.InvalidArgument):
                writer.put_many(**{"ids": ["0", "9"], "keys": keys[:2], "values": values[:2], **bad})
    assert_holds(store, dict.fromkeys(range(6), 0))


def test_search_filters_before_it_chooses(filled):
    queries = np.concatenate([filled.get(id).keys[:1] for id in ("1", "4", "8")])
    for options, lists in [
        ({"tags": ["tag1"]}, [range(1, 90, 3)] * 3),
        ({"tags": [None]}, [[]] * 3),
        ({"exclude": {"1", "4", "nobody"}}, [set(range(90)) - {1, 4}] * 3),
        ({"exclude": [["1"], [], ["8", "4"]]}, [set(range(90)) - gone for gone in ({1}, set(), {4, 8})]),
    ]:
        hits, expected = (
            filled.search(queries, 5, **options),
            filled.fetch([map(str, n) for n in lists]).search(queries, 5),
        )
        assert hits.values.shape == (3, 5) and hits.sentence_ids == expected.sentence_ids
        assert torch.equal(hits.positions, expected.positions)
    with pytest.raises(kvstore.InvalidArgument, match="one entry for each"):
        filled.search(queries, exclude=[[], []])


def test_more_probes_find_more(store, scaled_down):
    fill(store, range(120))
    queries = np.random.default_rng(0).normal(size=(20, DIM))
    exact = store.search(queries, 8).values
    store.attach("tokens")
    assert torch.equal(store.search(queries, 8, probes=99).values, exact)
    assert not torch.equal(store.search(queries, 8, probes=1).values, exact)


def test_autocast_and_lists_of_tensors_change_nothing(filled):
    queries = torch.randn(2, 3, DIM, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    subset = filled.fetch([["1", "2"], ["3"]])
    for search in (filled.search, subset.search, subset.decoded().search, lambda q: subset.search(q, backend="torch")):
        expected = search(queries.detach().float().numpy()).distances
        with torch.autocast("cpu"):
            assert torch.equal(search(queries).distances, expected)
        assert torch.equal(search([list(rows) for rows in queries]).distances, expected)
    assert filled.nearest(list(queries[0, :, :4])) == filled.nearest(queries[0, :, :4])


def test_select_takes_a_mask_and_refuses_what_is_neither(filled):
    subset, queries = filled.fetch([["1"], ["2"], ["3"]]), np.zeros((2, DIM))
    for mask in ([True, False, True], np.array([True, False, True]), torch.tensor([True, False, True])):
        assert subset.select(mask).search(queries, 1).sentence_ids == [["1"], ["3"]]
    for bad in ([True, False], [0.5], [3], [[0]]):
        with pytest.raises(kvstore.InvalidArgument, match="select takes"):
            subset.select(bad)


@pytest.mark.parametrize("signs", [[1], [1, 0, -1]], ids=["all keys", "some keys"])
def test_float16_search_is_exact_when_dimensions_have_a_large_offset(tmp_path, signs):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1530, 64))
    points[:, :4] += 3000 * rng.choice(signs, (len(points), 1))
    keys, queries = points[30:].astype(np.float16), points[:30].astype(np.float32)
    distances, rows = reference.search(keys, queries, 10)
    with kvstore.Store.create(tmp_path, 64) as store:
        with store.writer() as writer:
            writer.put("all", keys, np.arange(len(keys)))
        for hits in (store.search(queries, 10), store.fetch([["all"]]).search(queries, 10)):
            np.testing.assert_array_equal(hits.values, rows)
            np.testing.assert_allclose(hits.distances, distances, rtol=1e-4)


def test_a_scan_reads_every_float16_exactly(tmp_path):
    numbers = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    numbers = numbers[np.isfinite(numbers)]
    with kvstore.Store.create(tmp_path, 1) as store:
        with store.writer() as writer:
            writer.put("all", numbers[:, None], np.arange(len(numbers)))
        with mock.patch("kvstore.search.products._LARGE_PRODUCT", 0):
            hits = store.search([[1]], len(numbers))
    np.testing.assert_allclose(hits.distances[0], np.square(numbers.astype(float) - 1)[hits.values[0]], rtol=2e-7)


def test_a_scan_skips_damage_to_deleted_sentences_only(store):
    fill(store, range(10))
    store.search(np.zeros((1, DIM)))
    (codes,) = store.path.glob("segments/*/codes/c.0.0")
    with codes.open("r+b") as file:
        file.write(b"\x01\x02\x03")
    with pytest.raises(kvstore.Corruption, match="row 0"):
        store.search(np.zeros((1, DIM)))
    with store.writer() as writer:
        writer.delete("0")
    with mock.patch("kvstore.search.tiles._RESIDENT_BYTES", 0):
        assert set(store.search(np.zeros((1, DIM)), 99).sentence_ids[0]) == {*map(str, range(1, 10)), None}


def test_a_store_pickles_as_its_path_and_hits_as_data(store):
    fill(store, range(300))
    queries = np.zeros((1, 2, DIM))
    for hits in (store.search(queries, 3), store.fetch([list(store.ids())]).search(queries, 3)):
        data = pickle.dumps(hits)
        assert len(data) < 3000
        copy = pickle.loads(pickle.dumps(pickle.loads(data)))
        assert copy.sentence_ids == hits.sentence_ids and torch.equal(copy.distances, hits.distances)
    data = pickle.dumps(store)
    fill(store, [300])
    assert len(data) < 300 and len(pickle.loads(data)) == 301
    with pytest.raises(kvstore.InvalidArgument, match="pass its store"):
        pickle.dumps(store.snapshot())


def test_a_part_of_a_snapshot_acts_as_if_the_rest_were_deleted(store):
    fill(store, range(9))
    with store.snapshot() as view:
        with view.only(["tag0", "tag1"], without=["3", "nobody"]) as part:
            assert_holds(part, dict.fromkeys([0, 1, 4, 6, 7], 0))
            assert [entry.id for entry in part.entries(["7", "3", "2", "0"])] == ["7", "0"]
        part = view.only(["tag2"])
        assert len(view) == 9 and part.tags() == ["tag2"]
    with pytest.raises(kvstore.InvalidArgument, match="closed"):
        len(part)


@pytest.mark.parametrize("limit", [4096, 0], ids=["own index", "shared index"])
def test_other_tags_do_not_weigh_in_bm25(store, scaled_down, limit):
    def put(texts, tags):
        with store.writer() as writer:
            for number, text in enumerate(texts):
                writer.put(f"{text}{number}{''.join(tags)}", np.zeros((1, DIM)), [0], tags=tags, text={"source": text})

    store.attach("lexical", field="source")
    put(["red", "red", "fox"], [])
    put(["fox"] * 40, ["other"])
    with mock.patch("kvstore.index.lexical.OWN_INDEX_LIMIT", limit):
        assert store.nearest(texts=["red fox"], n=1, tags=[None]) == [["fox2"]]
        assert store.nearest(texts=["red fox"], n=1) == [["red0"]]


def test_merging_unites_the_tags_of_equal_sentences(store, tmp_path):
    others = [kvstore.Store.create(tmp_path / name, DIM) for name in "bc"]
    for each, tag in zip([store, *others], "abc", strict=True):
        with each.writer() as writer:
            writer.put("same", **sentence(1, 0) | {"tags": [tag]})
            writer.put("differs", **sentence(1, ord(tag)) | {"tags": [tag]})
    store.merge(*others)
    expected = {"same": ("a", "b", "c"), "differs": ("a",), "differs|b": ("b",), "differs|c": ("c",)}
    assert {entry.id: entry.tags for entry in store.entries()} == expected


@pytest.mark.parametrize(("first", "second"), [((), ("b",)), (("b",), ())])
def test_merging_takes_no_sentence_from_its_owner(store, tmp_path, first, second):
    other, beside = kvstore.Store.create(tmp_path / "other", DIM), f"x|{''.join(second)}"
    with store.writer() as writer, other.writer() as others:
        writer.put("x", **sentence(1, 0) | {"tags": first})
        others.put("x", **sentence(1, 0) | {"tags": second})
        others.put(beside, **sentence(2, 0) | {"tags": second})
    for _ in range(2):
        store.merge(other)
        expected = [("x", first), (beside + beside[1:], second), (beside, second)]
        assert [(entry.id, entry.tags) for entry in store.entries()] == expected
