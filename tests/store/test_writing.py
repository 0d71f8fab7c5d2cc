import os
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import tantivy
import torch
from numcodecs import zstd

import kvstore

from .contents import DIM, assert_holds, fill, put_all, sentence


def file_bytes(path):
    return b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "bad",
    [
        {"id": ""},
        {"id": 3},
        {"id": "\ud800"},
        {"keys": np.full((2, DIM), np.nan)},
        {"keys": np.full((2, DIM), 1e6)},
        {"keys": np.zeros((2, DIM + 1))},
        {"keys": np.zeros((0, DIM)), "values": np.zeros(0, int)},
        {"values": [1]},
        {"values": [1.5, 2]},
        {"values": [-1, 2]},
        {"values": [1 << 31, 2]},
        {"vector": np.zeros(5)},
        {"vector": np.zeros((1, 4))},
        {"tags": "one"},
        {"tags": [1]},
        {"text": "plain"},
        {"text": {"source": None}},
    ],
)
def test_a_bad_put_is_refused_and_has_no_effect(store, bad):
    with store.writer() as writer:
        put_all(writer, [0])
        with pytest.raises(kvstore.InvalidArgument):
            writer.put(**{"id": "1", **sentence(1, 0), **bad})
    assert_holds(store, {0: 0})


def test_put_copies_its_arguments_and_takes_tensors(tmp_path, quantizer):
    keys = torch.ones(2, DIM)
    with kvstore.Store.create(tmp_path / "s", dim=DIM, quantizer=quantizer) as store:
        with store.writer() as writer:
            writer.put("日本\0" * 999, keys, torch.tensor([1, 2]))
            keys *= -1
        found = store.get("日本\0" * 999)
        np.testing.assert_array_equal(found.keys, quantizer.decode(quantizer.encode(-keys)))
        assert (found.vector, found.tags, found.text) == (None, (), {})


def test_values_of_both_widths_are_fetched_together(store):
    for id, values in {"narrow": [65535, 0], "wide": [(1 << 31) - 1, 65536]}.items():
        with store.writer() as writer:
            writer.put(id, np.zeros((2, DIM)), values)
    hits = store.fetch([["wide", "narrow"], ["narrow"]]).search(np.zeros((2, 1, DIM)), 4)
    assert hits.values.tolist() == [[[(1 << 31) - 1, 65536, 65535, 0]], [[65535, 0, -1, -1]]]


def test_an_exception_discards_the_commit_and_its_files(store, scaled_down):
    with mock.patch("kvstore.writer._ENCODE_BYTES", 1), pytest.raises(KeyError), store.writer() as writer:
        put_all(writer, range(50))
        assert list(store.path.glob("segments/*"))
        raise KeyError
    assert len(store) == 0
    assert not list(store.path.glob("segments/*"))
    with pytest.raises(kvstore.InvalidArgument, match="finished"):
        writer.delete("1")


def test_unknown_things_are_named(store, tmp_path):
    for call in (
        lambda: store.get("nobody"),
        lambda: store.fetch([["nobody"]]),
        lambda: store.detach("nobody"),
        lambda: kvstore.Store.open(tmp_path / "nobody"),
        lambda: kvstore.verify(tmp_path / "nobody"),
    ):
        with pytest.raises(kvstore.NotFound, match="nobody"):
            call()


def test_create_refuses_and_leaves_nothing(store, tmp_path, quantizer):
    new = tmp_path / "a" / "b"
    for path, options in [
        (store.path, {"dim": DIM}),
        (new, {"dim": 0}),
        (new, {"dim": DIM + 1, "quantizer": quantizer}),
        (new, {"dim": DIM, "metadata": {"set": {1}}}),
    ]:
        with pytest.raises(kvstore.InvalidArgument):
            kvstore.Store.create(path, **options)
    with mock.patch("os.fsync", side_effect=OSError("full")), pytest.raises(kvstore.WriteFailed):
        kvstore.Store.create(new, dim=DIM)
    assert list(tmp_path.iterdir()) == [store.path]


def test_small_segments_merge_and_keep_write_order(store):
    for number in range(20):
        fill(store, [number])
    assert len(list(store.path.glob("segments/*"))) < 8
    assert_holds(store, dict.fromkeys(range(20), 0))


def test_compaction_erases_every_trace(store, scaled_down):
    def places_of_the_word():
        texts = [zstd.decompress(file.read_bytes()) for file in store.path.glob("segments/*/text/c.0")]
        parts = [tantivy.Index.open(str(meta.parent)) for meta in store.path.glob("indexes/*/meta.json")]
        return b"".join(texts).count(b"secret") + sum(p.searcher().doc_freq("text", "secret") for p in parts)

    secret = {**sentence(99, 0), "text": {"source": "secret"}}
    store.attach("lexical", field="source")
    store.attach("tokens")
    with store.writer() as writer:
        writer.put("private-id", **secret)
        put_all(writer, range(30))
        writer.set_metadata({"prompt": "old prompt"})
    traces = [b"private-id", secret["keys"][0].tobytes(), secret["vector"].tobytes()]
    assert all(trace in file_bytes(store.path) for trace in traces)
    assert places_of_the_word() == 2
    with store.writer() as writer:
        writer.delete("private-id")
        writer.set_metadata({})
    store.compact()
    assert not any(trace in file_bytes(store.path) for trace in [*traces, b"old prompt"])
    assert places_of_the_word() == 0
    assert_holds(store, dict.fromkeys(range(30), 0))


def test_compaction_quantises_a_float16_store_once(store, quantizer, scaled_down):
    store.attach("tokens")
    fill(store, range(50))
    store.compact(quantizer)
    assert store.quantizer.fingerprint == quantizer.fingerprint
    assert_holds(store, dict.fromkeys(range(50), 0))
    assert store.search(store.get("7").keys[None, :1], 1).distances.item() < 1e-5
    with pytest.raises(kvstore.InvalidArgument, match="already"):
        store.compact(quantizer)


def test_merge_joins_stores_of_one_quantizer_only(store, tmp_path, quantizer):
    fill(store, [0, 1])
    with (
        kvstore.Store.create(tmp_path / "other", dim=DIM) as other,
        kvstore.Store.create(tmp_path / "coded", dim=DIM, quantizer=quantizer) as coded,
    ):
        fill(other, [1, 2, 3], step=1)
        with other.writer() as writer:
            writer.delete("3")
        for refused in (coded, store):
            with pytest.raises(kvstore.InvalidArgument):
                store.merge(other, refused)
        assert len(store) == 2
        store.merge(other)
    assert_holds(store, {0: 0, 1: 1, 2: 1})


def test_adopted_segments_count_as_puts_in_call_order(tmp_path, quantizer, scaled_down):
    for name, numbers, step in [("large", range(45), 1), ("small", [3, 50], 2), ("empty", [], 0)]:
        with mock.patch("lmdb.open", side_effect=AssertionError):  # noqa: SIM117
            with kvstore.SegmentWriter(tmp_path / name, dim=DIM, quantizer=quantizer) as shard:
                put_all(shard, numbers, step)
                assert not (tmp_path / name).exists()
    before = file_bytes(tmp_path / "large")
    with kvstore.Store.create(tmp_path / "s", dim=DIM, quantizer=quantizer) as store:
        with store.writer() as writer:
            put_all(writer, [60, 0])
            writer.delete("50")
            for name in ("large", "small", "empty"):
                writer.adopt(tmp_path / name)
            writer.delete("1")
        assert file_bytes(tmp_path / "large") == before
        shutil.rmtree(tmp_path / "large")
        assert_holds(store, {60: 0, **{n: 1 for n in range(45) if n not in (1, 3)}, 3: 2, 50: 2})


def test_adopt_refuses_foreign_unfinished_and_damaged_folders(store, tmp_path, quantizer):
    for name, options in {"coded": {"quantizer": quantizer}, "damaged": {}}.items():
        with kvstore.SegmentWriter(tmp_path / name, dim=DIM, **options) as shard:
            put_all(shard, [1])
    next(tmp_path.glob("damaged/*/values/c.0")).write_bytes(b"1234")
    errors = {"coded": kvstore.InvalidArgument, "absent": kvstore.NotFound, "damaged": kvstore.Corruption}
    for name, error in errors.items():
        with pytest.raises(error), store.writer() as writer:
            writer.adopt(tmp_path / name)
    assert len(store) == 0


def test_a_segment_writer_clears_what_a_killed_one_left(tmp_path):
    (tmp_path / ".shard.partial" / "junk").mkdir(parents=True)
    with pytest.raises(KeyError), kvstore.SegmentWriter(tmp_path / "shard", dim=DIM):
        raise KeyError
    assert not (tmp_path / "shard").exists()
    with kvstore.SegmentWriter(tmp_path / "shard", dim=DIM) as shard:
        put_all(shard, [1])
    assert os.listdir(tmp_path) == ["shard"]  # noqa: PTH208
    assert not list(tmp_path.rglob("junk"))


def test_importing_and_reading_load_no_heavy_library(store):
    fill(store, [1])
    script = (
        "import sys, kvstore; store = kvstore.Store.open(sys.argv[1]); store.get('1'); store.describe();"
        "print(*{'torch', 'faiss', 'numba', 'zarr', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, store.path]).strip() == b""
