from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import torch

import kvstore

from .contents import DIM, fill, sentence


def put_texts(store, texts, tags=()):
    with store.writer() as writer:
        for id, text in texts.items():
            writer.put(id, np.zeros((1, DIM)), [0], tags=tags, text={"source": text, "target": "Ziel"})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough vectors for a real IVF part and an exact tail, of which every seventh is deleted."""
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(5300, 12)) @ rng.normal(size=(12, 67))).astype(np.float16)
    with kvstore.Store.create(tmp_path_factory.mktemp("large") / "s", dim=1) as store:
        for numbers in (range(5200), range(5200, 5300)):
            with store.writer() as writer:
                for n in numbers:
                    writer.put(str(n), [[0]], [0], vectors[n], tags=["rare" if n % 50 == 0 else "common"])
        with store.writer() as writer:
            for n in range(0, 5300, 7):
                writer.delete(str(n))
            writer.put("no vector", [[0]], [0])
        assert store.describe()["indexes"]["sentences"]["parts"] == 1
        yield store, vectors.astype(np.float32)


@pytest.mark.parametrize("tag", [None, "common", "rare"])
def test_the_approximate_index_finds_the_nearest_that_qualify(large, tag):
    store, vectors = large
    live = np.array([n for n in range(5300) if n % 7 and tag in (None, "rare" if n % 50 == 0 else "common")])
    queries, tags = vectors[5190:5210] + 0.1, tag and [tag]
    with mock.patch("kvstore.index.sentences._MIN_SCAN", 2000):
        found = store.nearest(queries, 32, tags=tags)
    recalls = []
    for query, ids in zip(queries, found, strict=True):
        exact = live[np.square(vectors[live] - query).sum(1).argsort()].astype(str).tolist()
        assert len(ids) == 32
        assert ids == sorted(ids, key=exact.index)
        recalls.append(len(set(ids) & set(exact[:32])) / 32)
    assert np.mean(recalls) >= (1 if tag == "rare" else 0.9)
    assert [store.nearest([query], 32, tags=tags)[0] for query in queries] == found


def test_asking_for_more_than_there_is_returns_everything(large):
    store, vectors = large
    assert len(set(store.nearest(vectors[:1], 10**9)[0])) == len(store) - 1


def test_the_older_sentence_wins_a_tie(store):
    with store.writer() as writer:
        for n in range(9):
            writer.put(str(n), np.zeros((1, DIM)), [0], vector=[n == 1, 0.0], text={"source": "same"})
    store.attach("lexical", field="source")
    assert store.nearest([[0, 0]], 3) == [["0", "2", "3"]]
    assert store.nearest(texts=["same"], n=3) == [["0", "1", "2"]]


def test_hybrid_takes_turns_after_excluding(store):
    with store.writer() as writer:
        for n, text in enumerate(["x", "x", "red", "x", "red fox", "red fox runs"]):
            writer.put(str(n), np.zeros((1, DIM)), [0], vector=[n], text={"source": text})
    store.attach("lexical", field="source")
    found = store.nearest([[0], [0], [9]], 4, ["red fox runs"] * 3, exclude=[[], ["5", "unknown"], []])
    assert found == [["5", "0", "4", "1"], ["4", "0", "2", "1"], ["5", "4", "2", "3"]]


@pytest.mark.parametrize("filler", [0, 20], ids=["tail", "part"])
def test_bm25_reads_any_script_and_no_query_syntax(store, filler, scaled_down):
    store.attach("lexical", field="source")
    texts = {
        "ja": "東京都に行きます。",
        "zh": "我们喜欢学习中文",
        "de": "Die STRASSE",
        "hi": "नमस्ते दुनिया",
        "en": "NOT that",
    }
    put_texts(store, {**texts, **{f"f{n}": "filler" for n in range(filler)}})
    queries = ["東京へ", "学习", "straße", "दुनिया", 'source:(NOT "*^~ [', "Ziel", "", "?!"]
    assert store.nearest(texts=queries) == [["ja"], ["zh"], ["de"], ["hi"], ["en"], [], [], []]


def test_bm25_weighs_terms_by_the_whole_store(store, scaled_down):
    store.attach("lexical", field="source")
    put_texts(store, {str(n): "common" for n in range(20)})
    put_texts(store, {"c": "common", "r1": "rare", "r2": "rare", "r3": "rare"})
    assert store.nearest(texts=["common rare"], n=3) == [["r1", "r2", "r3"]]


def test_bm25_filters_first_and_falls_back_on_common_terms(store, scaled_down):
    store.attach("lexical", field="source")
    put_texts(store, {str(n): "a b c the" for n in range(20)}, tags=["many"])
    put_texts(store, {"last": "the"}, tags=["few"])
    with mock.patch("kvstore.index.lexical._POSTINGS", 5):
        assert store.nearest(texts=["a b c the"], n=1, tags=["few", "unused"]) == [["last"]]
    with store.writer() as writer:
        for n in range(19):
            writer.delete(str(n))
    assert store.nearest(texts=["a"], n=1) == [["19"]]


def test_match_is_exact_live_and_newest_first(store):
    put_texts(store, {"a": "Save", "b": "save", "c": "Save", "gone": "Save"}, tags=["ui"])
    put_texts(store, {"a": "Save", "gone": "Other", "empty": ""})
    assert store.match("source", ["Save", "Save ", "", "Ziel"]) == [["a", "c"], [], ["empty"], []]
    assert store.match("source", ["Save"], tags=["ui"]) == [["c"]]
    assert (store.tags(), list(store.ids(["ui"]))) == (["ui"], ["b", "c"])


def test_bad_queries_are_refused(store):
    assert store.nearest(np.zeros((2, 4))) == [[], []]
    assert store.search(np.zeros((2, 3, DIM)), 4).values.tolist() == [[[-1] * 4] * 3] * 2
    fill(store, [1])
    for call in (
        lambda: store.nearest(),
        lambda: store.nearest(np.zeros(4)),
        lambda: store.nearest(np.zeros((1, 5))),
        lambda: store.nearest(np.full((1, 4), np.nan)),
        lambda: store.nearest(np.zeros((1, 4)), n=0),
        lambda: store.nearest(np.zeros((1, 4)), tags="tag1"),
        lambda: store.nearest(np.zeros((1, 4)), exclude=[[], []]),
        lambda: store.fetch(["1"]),
        lambda: store.search(np.zeros(DIM)),
        lambda: store.match("source", "text"),
        lambda: store.attach("lexical"),
        lambda: store.attach("graph"),
    ):
        with pytest.raises(kvstore.InvalidArgument):
            call()
    with pytest.raises(kvstore.NotFound, match="lexical"):
        store.nearest(texts=["word1"])


@pytest.mark.parametrize("spec", [None, "PQ4", "PCA4,PQ2"])
def test_full_search_equals_a_subset_of_everything(tmp_path, spec, scaled_down):
    rng = np.random.default_rng(1)
    quantizer = spec and kvstore.Quantizer.train(rng.normal(size=(300, DIM)), spec)
    queries = rng.normal(size=(2, 3, DIM))
    with kvstore.Store.create(tmp_path / "s", dim=DIM, quantizer=quantizer) as store:
        fill(store, range(90))
        for indexed in (False, True):
            if indexed:
                store.attach("tokens")
                fill(store, range(5), step=1)
            with mock.patch("kvstore.search.scan._PIECE_BYTES", 8):
                hits = store.search(queries, 7)
            expected = store.fetch([list(store.ids())] * 2).search(queries, 7)
            torch.testing.assert_close(hits.distances, expected.distances, atol=1e-4, rtol=1e-4)
            assert torch.equal(hits.values, expected.values)
            assert torch.equal(hits.positions, expected.positions)
            assert hits.sentence_ids == expected.sentence_ids
        assert store.describe()["indexes"]["tokens"]["parts"] == 1


def test_a_gpu_index_is_filtered_afterwards(store, scaled_down):
    """FAISS's flat CPU index stands in for the GPU's, which likewise is given no selector."""
    import faiss

    fill(store, range(40))
    queries = [sentence(n, 0)["vector"] for n in range(3)]
    expected = store.nearest(queries, 5, tags=["tag0", "tag1"])
    on_gpu = mock.Mock(side_effect=lambda resources, dim, config: faiss.IndexFlatL2(dim))
    stand_ins = {"GpuIndexFlatL2": on_gpu, "GpuIndexFlatConfig": mock.Mock(), "StandardGpuResources": mock.Mock()}
    with (
        mock.patch("torch.cuda.is_initialized", lambda: True),
        mock.patch.multiple(faiss, create=True, get_num_gpus=lambda: 1, **stand_ins),
        kvstore.Store.open(store.path) as again,
    ):
        assert again.nearest(queries, 5, tags=["tag0", "tag1"]) == expected
    on_gpu.assert_called_once()


def part_names(store):
    return {name: [part.name for part in index.parts] for name, index in store._current().manifest.indexes.items()}


@pytest.fixture
def in_parts(store, scaled_down):
    """Sentences 0 to 59, in three parts of each index."""
    with ExitStack() as stack:
        for kind in kvstore.index.KINDS.values():
            stack.enter_context(mock.patch.object(kind, "capacity", return_value=20))
        store.attach("lexical", field="source")
        store.attach("tokens")
        fill(store, range(60))
        yield store


@pytest.mark.parametrize("deleted", [1, 19, 20])
@pytest.mark.parametrize("part", [0, 1, 2])
def test_compaction_rebuilds_only_the_parts_with_dead_sentences(in_parts, part, deleted):
    store, dead = in_parts, range(20 * part, 20 * part + deleted)
    before = part_names(store)
    with store.writer() as writer:
        for n in dead:
            writer.delete(str(n))
    store.compact()
    for name, parts in part_names(store).items():
        assert set(before[name]) - set(parts) == {before[name][part]}
        assert len(parts) == 2 + (deleted < 20)
    live = [str(n) for n in range(60) if n not in dead]
    puts = [sentence(int(id), 0) for id in live]
    assert store.nearest([put["vector"] for put in puts], 1) == [[id] for id in live]
    assert store.nearest(texts=[f"word{id}" for id in live]) == [[id] for id in live]
    assert store.search([[put["keys"][0] for put in puts]], 1).sentence_ids == [[[id] for id in live]]


def test_merging_small_segments_rebuilds_no_part(in_parts):
    before = part_names(in_parts)
    for n in range(60, 69):
        fill(in_parts, [n])
    assert in_parts.describe()["segments"] < 2 + 9
    assert part_names(in_parts) == before


def test_filters_are_made_once_however_many_token_parts_there_are(store, scaled_down):
    store.attach("tokens")
    with mock.patch("kvstore.index.tokens.capacity", return_value=2):
        fill(store, range(80))
    with store.writer() as writer:
        for n in range(0, 80, 2):
            writer.delete(str(n))
    with mock.patch("kvstore.index.ivf.selector", wraps=kvstore.index.ivf.selector) as selector:
        for _ in range(2):
            store.search(np.zeros((1, 1, DIM)))
    assert selector.call_count == 40
