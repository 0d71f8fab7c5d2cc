"""Backup and repair."""

import json
import random
import shutil
from itertools import count
from unittest import mock

import pytest
from click.testing import CliRunner
from kvstore_tools.store import main

import kvstore
from kvstore.storage import backup, creation
from kvstore.storage.catalog import Records
from kvstore.storage.verification import find_damage
from tests.support import faults, workload

from .contents import assert_holds, fill, sentence
from .test_faults import flip
from .test_format import CONTENTS, RELEASED


@pytest.fixture
def busy(tmp_path, scaled_down):
    workload.prepare(tmp_path / "busy", workload.WINDOW + 1)
    with kvstore.Store.open(tmp_path / "busy") as store:
        yield store


def assert_repaired(path, steps, **options):
    report = kvstore.repair(path, new := path.with_name("repaired"), **options)
    with kvstore.Store.open(new) as store:
        assert_holds(store, steps)
    assert not find_damage(new) and report.saved == len(steps)
    shutil.rmtree(new)
    return report


@pytest.mark.parametrize(("owner", "name", "later"), [(backup, "_contents", 1), (creation, "claimed", 0)])
def test_a_backup_is_one_commit_whenever_a_compaction_falls(busy, tmp_path, owner, name, later):
    real, step, calls = getattr(owner, name), busy.metadata["step"], count()

    def disturbed(*args):
        if next(calls) == 0:
            workload.advance(busy)
            busy.compact()
        return real(*args)

    with mock.patch.object(owner, name, disturbed):
        busy.backup(tmp_path / "copy")
    shutil.rmtree(busy.path)
    assert faults.check_backup(tmp_path / "copy") == step + later
    shutil.rmtree(tmp_path / "copy/catalog")
    assert kvstore.repair(tmp_path / "copy", tmp_path / "new").complete


def test_a_backup_overwrites_nothing_and_copies_no_damage(store, tmp_path):
    fill(store, range(3))
    store.backup(tmp_path / "copy")
    for taken in (tmp_path / "copy", store.path, store.path / "blobs/copy"):
        for write in (store.backup, lambda new: kvstore.repair(store.path, new)):
            with pytest.raises(kvstore.InvalidArgument):
                write(taken)
    flip(next(store.path.glob("segments/*/codes/c.0.0")), 0)
    with pytest.raises(kvstore.Corruption), kvstore.Store.open(store.path) as again:
        again.backup(tmp_path / "second")
    assert not (tmp_path / "second").exists() and not find_damage(tmp_path / "copy")


def test_repair_recovers_every_live_sentence_from_any_damage_to_the_catalog(busy):
    assert faults.repairs(busy.path, len(faults.CATALOG_DAMAGE), seed=0).keys() == set(faults.CATALOG_DAMAGE)


def test_repair_follows_a_deletion_but_not_one_that_failed(store):
    fill(store, range(3))
    with store.writer() as writer:
        writer.delete("0")
    failing = mock.patch.object(Records, "commit", side_effect=OSError("full"))
    with failing, pytest.raises(kvstore.WriteFailed), store.writer() as writer:
        writer.delete("1")
    shutil.rmtree(store.path / "catalog")
    (store.path / "generation").unlink()
    assert assert_repaired(store.path, {1: 0, 2: 0}).complete


def test_repair_never_falls_back_on_an_older_commit(store):
    fill(store, range(3))
    with store.writer() as writer:
        writer.delete("0")
    flip(store.path / "recovery.0", 20)
    assert [damage.path for damage in find_damage(store.path)] == ["recovery.0"]
    assert assert_repaired(store.path, {1: 0, 2: 0}).complete  # From the remains of the catalog.
    for lost in ("catalog/data.mdb", "generation"):
        (store.path / lost).unlink()
        with pytest.raises(kvstore.Corruption, match="--with-deleted"):
            kvstore.repair(store.path, store.path.with_name("new"))
    assert not assert_repaired(store.path, {0: 0, 1: 0, 2: 0}, with_deleted=True).complete


@pytest.mark.parametrize(("written", "damaged"), [(False, "manifest"), (True, "manifest"), (False, "copy")])
def test_repair_does_not_trust_a_generation_that_lags(store, written, damaged):
    fill(store, range(3))
    lagging = (store.path / "generation").read_bytes()
    with store.writer() as writer:
        writer.delete("0")
    (store.path / "generation").write_bytes(lagging)
    if written:
        with store.writer():
            pass
    store.close()
    if damaged == "copy":
        flip(store.path / "recovery.0", 20)
    else:
        database = store.path / "catalog/data.mdb"
        database.write_bytes(database.read_bytes().replace(b'"generation": 2', b'"generation": #'))
    assert assert_repaired(store.path, {1: 0, 2: 0}).complete == (written or damaged == "copy")


def test_a_released_store_is_repaired_from_its_remains_and_gains_a_copy_when_written(tmp_path):
    path = shutil.copytree(RELEASED, tmp_path / "headless")
    written = shutil.copytree(path, tmp_path / "written")
    with (path / "catalog/data.mdb").open("r+b") as file:
        file.write(random.Random(0).randbytes(8192))
    assert find_damage(path) and assert_repaired(path, CONTENTS).complete
    with kvstore.Store.open(written) as store, store.writer():
        pass
    shutil.rmtree(written / "catalog")
    assert assert_repaired(written, CONTENTS).complete


def test_the_commands_say_what_could_not_be_saved(store, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    fill(store, range(10))
    fill(store, [10, 11])
    assert "Copied 12" in run("backup", store.path, tmp_path / "copy").stderr
    assert "Nothing was lost" in run("repair", tmp_path / "copy", tmp_path / "whole").stdout
    large, small = sorted(store.path.glob("segments/*/codes/c.0.0"), key=lambda file: -file.stat().st_size)
    flip(large, large.read_bytes().index(sentence(6, 0)["keys"].tobytes()))
    shutil.rmtree(small.parents[1])
    shutil.rmtree(store.path / "catalog")
    report = json.loads(run("repair", store.path, tmp_path / "new", "--json").stdout)
    assert report == {"saved": 9, "lost_ids": ["6"], "unnamed": 2, "problems": []}
    assert "Sentences lost: 3\n  6\n" in run("repair", store.path, tmp_path / "again").stdout
    assert_repaired(store.path, {n: 0 for n in range(10) if n != 6})
    assert "no store" in run("repair", tmp_path / "typo", tmp_path / "none").stderr
