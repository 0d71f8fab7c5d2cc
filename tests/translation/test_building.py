import errno
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import kvstore
import translate
from translate.building import cluster, shards
from translate.formats import Pair
from translate.metadata import Metadata

from .conftest import LANGUAGES
from .tiny import PAIRS, UNSEEN

MANY = [(f"{a} {b}", f"{x} {y}") for (a, x), (b, y) in itertools.product(PAIRS[:40], PAIRS[40:60])]  # Four shards.


def contents(path):
    with kvstore.Store.open(path) as store:
        return [(s.id, s.values.tolist(), s.text | {"origin": None}, s.tags) for s in store]


def translations(path):
    with translate.Translator.open(path, device="cpu") as translator:
        return translator.translate(UNSEEN[:4], weight=0.5)


@pytest.fixture(scope="module")
def recipe(checkpoints):
    return {"model": checkpoints("t5"), "device": "cpu", **LANGUAGES}


@pytest.fixture(scope="module")
def whole(recipe, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "store"
    translate.build(path, MANY, **recipe)
    return path


def test_a_large_corpus_is_quantised_calibrated_and_kept_in_order(whole):
    assert [(text["source"], text["target"]) for _, _, text, _ in contents(whole)] == MANY
    with translate.Translator.open(whole, device="cpu") as translator:
        assert translator.store.quantizer.spec == "PCA48,PQ24" and Metadata.read(translator.store).calibration.scale > 1
        assert translator.translate(UNSEEN, adc=False, weight=0.5) == translator.translate(UNSEEN, weight=0.5)
    assert [path.name for path in whole.parent.iterdir()] == ["store"]


@pytest.mark.parametrize("quantizer", ["auto", "PQ8"])
def test_one_pair_just_works(tmp_path, recipe, quantizer):
    translate.build(tmp_path / "s", PAIRS[:1], quantizer=quantizer, **recipe)
    with translate.Translator.open(tmp_path / "s") as translator:
        assert translator.translate([PAIRS[0][0]], exact=False) == [PAIRS[0][1]]


def test_adding_replaces_by_id_and_recalibrates_on_doubling(store):
    translate.add(store, [Pair("unit", "A drone.", "Ein Drohn.")])
    translate.add(store, [*PAIRS[:3], Pair("unit", "A queen.", "Ein Weisel.")])
    with kvstore.Store.open(store) as opened:
        assert len(opened) == len(PAIRS) + 1 and Metadata.read(opened).calibration.sentences == len(PAIRS)
        assert opened.get("unit").text["target"] == "Ein Weisel."
        translate.add(store, MANY[:100])
        assert Metadata.read(opened).calibration.sentences == len(opened)


def test_rebuilding_keeps_ids_tags_and_order(store, checkpoints, tmp_path):
    translate.add(store, [Pair("unit", "A drone.", "Eine Drohne.")], tags=["north"])
    translate.rebuild(store, tmp_path / "new", model=checkpoints("marian"), quantizer="PQ8")
    assert [row[:1] + row[2:] for row in contents(tmp_path / "new")] == [row[:1] + row[2:] for row in contents(store)]
    with translate.Translator.open(tmp_path / "new") as translator:
        assert (translator.store.quantizer.spec, translator.model.recipe.prompt) == ("PQ8", ">>deu<< {source}")


def test_a_pair_too_long_for_the_model_is_split_or_reported(tmp_path, recipe, caplog):
    paragraph = tuple(" ".join(side) for side in zip(*PAIRS[:60], strict=True))
    partly = f"A hive. The {'hive ' * 600}ends.", f"Eine Beute. Die {'Beute ' * 60}endet."
    outcome = translate.build(tmp_path / "s", [paragraph, ("hive " * 600, "Beute"), partly], **recipe)
    assert (outcome.stored, outcome.too_long) == (1, 2) and "Left out 2 pair" in caplog.text
    assert contents(tmp_path / "s")[0][1].count(1) == 60  # An end token for each sentence.


def test_a_sentence_transformer_can_give_the_vectors(tmp_path, recipe):
    translate.build(tmp_path / "s", PAIRS, encoder="sentence-transformers/all-MiniLM-L6-v2", **recipe)
    with translate.Translator.open(tmp_path / "s") as translator:
        (sentence,) = translate.explain(translator, "Verify that you are online.", retrieval="vectors")["sentences"]
    assert sentence["pairs"][0]["source"] == "Check your internet connection."


@pytest.fixture
def interrupt(monkeypatch):
    """Make the third shard fail, once. Returns the shards that get written."""
    write, written = shards.write_shard, []

    def arm(error):
        errors = [error]

        def failing(model, shard, *rest):
            if len(written) == 2 and errors:
                raise errors.pop()
            written.append(shard.output.name)
            return write(model, shard, *rest)

        monkeypatch.setattr(shards, "write_shard", failing)
        return written

    return arm


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_build_resumes(tmp_path, recipe, whole, interrupt, error):
    written = interrupt(error)
    with pytest.raises(type(error)):
        translate.build(tmp_path / "s", MANY, **recipe)
    assert not (tmp_path / "s").exists()
    translate.build(tmp_path / "s", MANY, **recipe)
    assert len(written) == len(set(written)) == 4
    assert contents(tmp_path / "s") == contents(whole) and translations(tmp_path / "s") == translations(whole)


def test_an_interrupted_add_is_invisible_and_notices_changed_input(store, interrupt, caplog):
    before, written = contents(store), interrupt(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        translate.add(store, MANY)
    assert contents(store) == before
    changed = [(MANY[0][0], "Anders."), *MANY[1:]]
    translate.add(store, changed)
    assert len(written) == 2 + 4 and "discarded" in caplog.text
    assert [(text["source"], text["target"]) for _, _, text, _ in contents(store)] == PAIRS + changed


def finished_shards(path):
    return list(path.parent.glob(f"{path.name}.partial/work-*/shard-??????"))


def test_a_killed_build_resumes(tmp_path, recipe, whole, knnmt):
    for name, side in zip(("a.en", "a.de"), zip(*MANY, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(side), "utf-8")
    arguments = ["build", tmp_path / "s", "--source", tmp_path / "a.en", "--target", tmp_path / "a.de"]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in recipe.items()]
    with subprocess.Popen([sys.executable, "-c", "from kvstore_tools.knnmt import main; main()", *arguments]) as child:
        while child.poll() is None and not finished_shards(tmp_path / "s"):
            time.sleep(0.005)
        child.kill()
    assert "Resuming" in knnmt(*arguments).stderr
    assert contents(tmp_path / "s") == contents(whole)


def test_dask_workers_build_the_same_store_though_one_is_killed(tmp_path, recipe, whole):
    distributed = pytest.importorskip("distributed")
    with cluster.local_cluster(2, "cpu", tmp_path / "dask") as local, distributed.Client(local) as client:
        client.wait_for_workers(2)
        pids, ports = (client.run(os.getpid), client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.address))
        assert all(address.startswith("tcp://127.0.0.1:") for address in [ports, *pids])

        def kill():
            while not finished_shards(tmp_path / "s") and not (tmp_path / "s").exists():
                time.sleep(0.005)
            os.kill(min(pids.values()), signal.SIGKILL)

        threading.Thread(target=kill, daemon=True).start()
        translate.build(tmp_path / "s", MANY, scheduler=local.scheduler_address, **recipe)
        assert min(pids.values()) not in client.run(os.getpid).values()
    assert contents(tmp_path / "s") == contents(whole) and translations(tmp_path / "s") == translations(whole)
    with kvstore.Store.open(tmp_path / "s") as spread, kvstore.Store.open(whole) as single:
        assert np.mean([np.allclose(a.keys, b.keys, atol=1e-3) for a, b in zip(spread, single, strict=True)]) > 0.9
