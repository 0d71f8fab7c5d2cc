"""A translation store among several writers, replaced while it is open, and growing."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import kvstore
import translate
from tests.support import adding
from translate.building import sampling, shards
from translate.decoding import admission
from translate.metadata import Metadata
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model

from .conftest import LANGUAGES
from .tiny import PAIRS, UNSEEN

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def small_shards():
    with (
        mock.patch("translate.building.adding.SMALLEST_SHARD", 4),
        mock.patch("translate.building.staging.SMALLEST_SHARD", 4),
    ):
        yield


def test_a_crowd_of_writers_loses_no_add(translator, store):
    seconds, compactions = adding.crowd(store, translator.model, adds=30, bulk=10)
    assert len(seconds) == 30 and compactions > 0


def test_killed_adds_lose_no_commit(translator, store):
    translate.add(store, [adding.pair("one")], model=translator.model)
    outcomes = adding.kills(store, translator.model, 6, seed=0)
    assert outcomes.get("old", 0) + outcomes.get("new", 0) == 6


def test_large_adds_take_turns_even_where_an_older_release_jammed(translator, store, tmp_path):
    (tmp_path / "store.partial").mkdir()
    (tmp_path / "store.partial/lock").touch()
    batches = [[adding.pair(f"{batch} {n}") for n in range(5)] for batch in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pairs: translate.add(store, pairs, model=translator.model), batches))
    assert len(translator.store) == len(PAIRS) + 40 and not (tmp_path / "store.partial").exists()


def test_an_interrupted_add_keeps_its_shards_through_other_adds(translator, store):
    pairs, write = [adding.pair(n) for n in range(12)], shards.write_shard

    def twice(model, shard, *rest):
        if shard.output.name.endswith("2"):
            raise KeyboardInterrupt
        return write(model, shard, *rest)

    with mock.patch.object(shards, "write_shard", twice), pytest.raises(KeyboardInterrupt):
        translate.add(store, pairs, model=translator.model)
    translate.add(store, [pairs[0], adding.pair(5, "Entriegle")], model=translator.model)
    translator.store.compact(sampling.train_quantizer(translator.store.sample_keys(999), "PQ8"))
    with mock.patch.object(shards, "write_shard", wraps=write) as written:
        outcome = translate.add(store, pairs, model=translator.model)
    assert (written.call_count, outcome.stored, outcome.unchanged) == (1, 11, 1)
    assert translator.translate([source for source, _ in pairs]) == [target for _, target in pairs]


def test_add_refuses_a_model_that_is_not_the_stores(translator, store, checkpoints):
    own = translator.model.checkpoint
    for model in (
        Model.new(Checkpoint.load(checkpoints("t5", 1), "cpu"), "en", "de"),
        Model.new(own, "en", "fr"),
        Model.new(own, "en", "de", raw=True),
    ):
        with pytest.raises(translate.ModelError):
            translate.add(store, [adding.pair(1)], model=model)
    assert len(translator.store) == len(PAIRS)


def test_an_open_translator_follows_its_path_but_not_to_another_model(translator, store, checkpoints, tmp_path):
    def move_in(name, seed):
        translate.build(tmp_path / name, [(PAIRS[0][0], name)], model=checkpoints("t5", seed), **LANGUAGES)
        shutil.rmtree(store)
        (tmp_path / name).rename(store)

    assert translator.translate([PAIRS[0][0]]) == [PAIRS[0][1]]
    move_in("same", 0)
    assert translator.translate([PAIRS[0][0]]) == ["same"]
    move_in("other", 1)
    with pytest.raises(translate.ModelError, match="not the model"):
        translator.translate([PAIRS[0][0]])


@pytest.mark.parametrize(("wanted", "spec"), [("auto", "PCA48,PQ24"), ("none", None)])
def test_a_store_is_quantised_once_it_has_grown(checkpoints, tmp_path, wanted, spec):
    path = tmp_path / "s"
    translate.build(path, PAIRS[:20], model=checkpoints("t5"), quantizer=wanted, **LANGUAGES)
    with translate.Translator.open(path) as translator:
        store, before = translator.store, Metadata.read(translator.store).calibration
        with mock.patch.object(sampling, "_ENOUGH_KEYS", store.tokens + 1):
            translate.add(path, PAIRS[20:23], tags="north", model=translator.model)
            assert store.quantizer is None  # That would have changed what others get.
            translate.add(path, PAIRS[23:24], model=translator.model)
        assert (store.quantizer and store.quantizer.spec) == spec
        assert (Metadata.read(store).calibration != before) == bool(spec)
        assert translator.translate([PAIRS[23][0]], exact=False) == [PAIRS[23][1]]


def test_a_store_that_is_left_unquantised_says_so_once(checkpoints, tmp_path, caplog):
    translate.build(tmp_path / "s", PAIRS[:20], model=checkpoints("t5"), tags=["north"], **LANGUAGES)
    with translate.Translator.open(tmp_path / "s") as translator:
        with mock.patch.object(sampling, "_ENOUGH_KEYS", translator.store.tokens + 1):
            for pair in PAIRS[20:23]:
                translate.add(tmp_path / "s", [pair], tags="south", model=translator.model)
        assert translator.store.quantizer is None and caplog.text.count("--quantizer PCA48,PQ24") == 1


def test_a_batch_is_bounded_by_the_memory_of_its_subsets(translator):
    expected, sizes, gathered = translator.translate(UNSEEN, beam=1), [], kvstore.Subset.gathered

    def watched(codes, *rest):
        sizes.append(3 * codes.nbytes)  # As float16 and as float32.
        return gathered(codes, *rest)

    limit = 2 * 6 * translator.store.dim * translator.store.tokens
    with (
        mock.patch.dict(admission._SUBSET_BYTES, {True: limit}),
        mock.patch.object(kvstore.Subset, "gathered", watched),
    ):
        assert translator.translate(UNSEEN, beam=1) == expected
    assert max(sizes) <= limit < sum(sizes)


FORKING = """
import os, signal, sys, numpy as np, torch, faiss, translate
torch.set_num_threads(2), faiss.omp_set_num_threads(2)
translator = translate.Translator.open(sys.argv[1], device="cpu")
keys = np.random.default_rng(0).normal(size=(999, translator.store.dim)).astype("f")

def work():
    faiss.knn(keys, keys, 1), torch.ones(1 << 20).exp()
    return translator.store.search(keys[None]).values.tolist(), translator.translate(["Open the hive."], beam=1)

expected = work()
if not os.fork():
    signal.alarm(60)
    os._exit(work() != expected)
sys.exit(os.wait()[1] != 0)
"""


def test_a_forked_child_works_after_its_parent_has_used_two_threads(store):
    subprocess.run([sys.executable, "-c", FORKING, store], check=True)
