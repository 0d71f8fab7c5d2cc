"""docs/format.md, held to a store that is checked in. `python -m tests.store.test_format` writes it anew."""

import base64
import json
import shutil
import zlib
from pathlib import Path
from unittest import mock

import lmdb
import numpy as np
import pytest
import xxhash
import zarr
from numcodecs import zstd

import kvstore
from tests.support.workload import scaled_down

from .contents import DIM, assert_holds, fill, sentence

RELEASED = Path(__file__).parent / "format-1"  # By 0.1.0, and never written anew.
CHECKED_IN = RELEASED.with_name("format-1-recovery")
CONTENTS = {**{n: 0 for n in range(20) if n not in (3, 5)}, 5: 1, 20: 1}


def write_example(path):
    quantizer = kvstore.Quantizer.train(np.random.default_rng(0).normal(size=(300, DIM)), "PCA4,PQ2")
    with scaled_down(), kvstore.Store.create(path, DIM, quantizer, {"made by": "tests"}) as store:
        fill(store, range(20))
        with store.writer() as writer:
            writer.delete("3")
        store.compact()
        store.attach("lexical", field="source")
        store.attach("tokens")
        fill(store, [5, 20], step=1)
    for lock in [*path.rglob("*.lock"), path / "catalog/lock.mdb"]:
        lock.unlink()


@pytest.fixture(params=["released", "checked in", "new"])
def example(request, tmp_path):
    if request.param == "new":
        write_example(tmp_path / "s")
    else:
        shutil.copytree(RELEASED if request.param == "released" else CHECKED_IN, tmp_path / "s")
    return tmp_path / "s"


def test_the_store_opens_answers_and_takes_commits(example):
    with kvstore.Store.open(example) as store:
        assert_holds(store, CONTENTS)
        assert store.metadata == {"made by": "tests"}
        assert store.nearest([sentence(7, 0)["vector"]], 2, texts=["word8"]) == [["8", "7"]]
        assert store.match("source", ["word5 of step1"]) == [["5"]]
        assert store.search(store.get("9").keys[None, :1], 1).sentence_ids == [[["9"]]]
        fill(store, [21])
    assert kvstore.storage.verification.find_damage(example) == []


def test_plain_zarr_and_lmdb_can_read_it(example):
    with lmdb.open(str(example / "catalog"), readonly=True, lock=False) as database, database.begin() as txn:
        records = dict(txn.cursor())
    assert records[b"manifest"][:8] == xxhash.xxh3_64_digest(b"manifest" + records[b"manifest"][8:])
    manifest = json.loads(records[b"manifest"][8:])
    quantizer = np.load(example / "blobs" / manifest["quantizer"]["name"])
    found = {}
    for entry in manifest["segments"]:
        group = zarr.open_group(example / "segments" / entry["name"], mode="r")
        table = group["sentences"][:]
        order = group["order"][:] if "order" in group else range(entry["sentences"])
        dead = zlib.decompress(records[b"dead/" + entry["name"].encode()][8:]) if entry["dead_sentences"] else b""
        for row in range(entry["sentences"]):
            if int.from_bytes(dead, "little") >> row & 1:
                continue
            id = group["ids"][table[row, 1] : table[row + 1, 1]].tobytes()
            codes, values = (group[name][table[row, 0] : table[row + 1, 0]] for name in ("codes", "values"))
            assert table[row, 3] == xxhash.xxh3_64_intdigest(codes, xxhash.xxh3_64_intdigest(values)) % 2**32
            assert int.from_bytes(records[xxhash.xxh3_128_digest(id)][:8], "little") == entry["base"] + order[row]
            start, stop, _ = group["text_blocks"][row // 32]
            text = json.loads(zstd.decompress(group["text"][start:stop]))[row % 32]
            tags = json.loads(zstd.decompress(group["tags"][:]))[table[row, 2]]
            projected = quantizer["centroids"][np.arange(codes.shape[1]), codes].reshape(len(codes), -1)
            keys = projected @ quantizer["matrix"].T + quantizer["mean"]
            found[id.decode()] = (values.tolist(), group["vectors"][row].tolist(), tuple(tags), text), keys
    with kvstore.Store.open(example) as store:
        assert list(found) == list(store.ids())
        for stored in store:
            assert found[stored.id][0] == (stored.values.tolist(), stored.vector.tolist(), stored.tags, stored.text)
            np.testing.assert_allclose(found[stored.id][1], stored.keys, atol=1e-5)


def test_the_recovery_file_repeats_the_catalog():
    with lmdb.open(str(CHECKED_IN / "catalog"), readonly=True, lock=False) as database, database.begin() as txn:
        records = {key: value[8:] for key, value in txn.cursor()}
    data = (CHECKED_IN / f"recovery.{json.loads(records[b'manifest'])['generation'] % 2}").read_bytes()
    manifest, deletions = data[8:].split(b"\n")
    assert data[:8] == xxhash.xxh3_64_digest(b"recovery" + data[8:]) and manifest == records[b"manifest"]
    ((name, bits),) = json.loads(deletions).items()
    assert base64.b64decode(bits) == records[f"dead/{name}".encode()]


def test_another_format_is_refused(tmp_path):
    with mock.patch("kvstore.storage.manifest.FORMAT", 2):
        kvstore.Store.create(tmp_path / "s", dim=DIM).close()
    with pytest.raises(kvstore.UnsupportedFormat, match="has format 2; this release reads format 1"):
        kvstore.Store.open(tmp_path / "s")


if __name__ == "__main__":
    shutil.rmtree(CHECKED_IN, ignore_errors=True)
    write_example(CHECKED_IN)
