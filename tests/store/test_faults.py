"""Short runs of the scenarios in tests/support/faults.py, and damage to chosen bytes."""

import os
import random
import shutil
import signal
from unittest import mock

import pytest

import kvstore
from kvstore.index import lexical
from kvstore.storage import files
from kvstore.storage.catalog import Records, digests
from kvstore.storage.verification import find_damage
from tests.support import faults, workload

from .contents import assert_holds, fill, put_all, sentence

STEPS = workload.WINDOW + 1
operations = pytest.mark.parametrize("operation", [workload.advance, kvstore.Store.compact])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "store"
    with workload.scaled_down(), mock.patch("os.fsync"):
        workload.prepare(path, STEPS)
    return path


@pytest.fixture
def copy(original):
    with faults.fresh_copy(original) as path:
        yield path


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1
    file.write_bytes(data)


@operations
def test_a_failed_step_leaves_the_old_or_the_new_commit(original, operation, scaled_down):
    assert faults.failed_steps(original, operation, stride=37).keys() == {"old", "new"}


@operations
def test_a_full_disk_leaves_the_old_commit(original, operation, scaled_down):
    assert faults.full_disk(original, operation, [64, 2048, 8192, 1 << 30]) == {"old": 3, "new": 1}


@operations
def test_a_commit_needs_no_unsynced_file(original, operation, scaled_down):
    assert faults.power_cuts(original, operation) == {"old": 1, "new": 1}


def test_a_lock_file_that_tantivy_makes_late_never_enters_a_commit(original, scaled_down):
    """Its reloading thread can be held up until a part is synced, and then creates the file."""
    with mock.patch.object(lexical, "_write", wraps=lexical._write) as write:

        def late(folder, real=files.checksums):
            for call in write.call_args_list:
                if call.args[3] and call.args[3].exists():
                    (call.args[3] / ".tantivy-meta.lock").touch()
            return real(folder)

        with mock.patch.object(files, "checksums", late):
            assert faults.power_cuts(original, kvstore.Store.compact) == {"old": 1, "new": 1}
    assert any(call.args[3] for call in write.call_args_list)


def test_the_power_cut_notices_a_missing_sync(original, scaled_down):
    with mock.patch("kvstore.storage.files.sync_tree"), pytest.raises((kvstore.Corruption, workload.Violation)):
        faults.power_cuts(original, workload.advance)


def test_killed_writers_lose_no_commit_and_disturb_no_reader(original, scaled_down):
    assert faults.kills(original, 4, seed=0, readers=1)["snapshots read"] > 0


def _die_between_committing_and_announcing(path):
    """LMDB writes a commit's header and then, still holding its mutex, the number that readers follow."""

    def commit(records, real=Records.commit):
        with (path / "catalog/lock.mdb").open("r+b", buffering=0) as lock:
            announced = lock.read(16)
            real(records)
            with store._head.catalog._environment.begin(write=True):
                os.pwrite(lock.fileno(), announced, 0)
                signal.raise_signal(signal.SIGKILL)

    with kvstore.Store.open(path) as store, mock.patch.object(Records, "commit", commit):
        fill(store, [2])


def test_the_next_writer_keeps_the_files_of_a_commit_that_was_never_announced(store):
    fill(store, [1])
    child = faults.processes.Process(target=_die_between_committing_and_announcing, args=(store.path,))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_holds(store, {1: 0})
    with store.writer():
        pass
    assert_holds(store, {1: 0, 2: 0})


def test_a_killed_creation_leaves_a_store_or_room_for_one(tmp_path):
    outcomes = faults.killed_creations(tmp_path)
    assert outcomes["created again"] > 5
    assert outcomes["opened"] > 0


def test_creating_never_overwrites_a_store_that_lost_its_catalog(copy):
    shutil.rmtree(copy / "catalog")
    with pytest.raises(kvstore.InvalidArgument, match="already exists"):
        kvstore.Store.create(copy, workload.DIM)
    assert list(copy.glob("segments/*"))


def test_a_swallowed_write_failure_is_never_committed(store, scaled_down):
    with mock.patch("kvstore.writer._ENCODE_BYTES", 1), pytest.raises(kvstore.WriteFailed, match="earlier"):  # noqa: SIM117
        with store.writer() as writer, faults.file_size_limit(64), pytest.raises(kvstore.WriteFailed):
            put_all(writer, range(50))
    assert len(store) == 0


@pytest.mark.parametrize("how", ["flip", "truncate", "remove"])
def test_damage_to_any_kind_of_file_is_named_and_found(copy, how, scaled_down):
    rng, kinds = random.Random(0), {}
    for file in sorted(copy.glob("[bis]*/**/*")):
        if file.is_file():
            kinds[file.parent.name if file.name.startswith("c.") else file.suffix, len(file.parts)] = file
    assert len(kinds) > 15
    for file in kinds.values():
        sound = file.read_bytes()
        faults.spoil(file, how, rng)
        faults.read_damaged(copy, STEPS)
        assert [damage.path for damage in find_damage(copy)] == [file.relative_to(copy).as_posix()]
        file.write_bytes(sound)


@pytest.mark.parametrize("offset", [0, 15, 16, 27], ids=["key start", "key end", "serial", "checksum"])
def test_a_damaged_id_record_is_not_mistaken_for_absence(store, offset):
    fill(store, range(300))
    store.close()
    data = store.path / "catalog/data.mdb"
    flip(data, data.read_bytes().rindex(digests(["7"])[0]) + offset)
    with kvstore.Store.open(store.path) as damaged, pytest.raises(kvstore.Corruption):
        damaged.get("7")
    assert find_damage(store.path)[0].path == "catalog/data.mdb"


@pytest.mark.parametrize("size", [None, 0, 100, 8192])
def test_a_missing_or_truncated_catalog_is_not_an_empty_store(copy, size):
    data = copy / "catalog/data.mdb"
    data.unlink() if size is None else data.write_bytes(data.read_bytes()[:size])
    with pytest.raises(kvstore.Corruption):
        kvstore.Store.open(copy)


def test_a_catalog_that_fell_back_to_an_older_commit_is_refused(store):
    older = (store.path / "catalog/data.mdb").read_bytes()
    fill(store, [1])
    store.close()
    (store.path / "catalog/data.mdb").write_bytes(older)
    with pytest.raises(kvstore.Corruption, match="lost commit"):
        kvstore.Store.open(store.path)


def test_verify_names_the_damaged_sentence_and_deleting_it_mends_the_store(store):
    fill(store, range(10))
    (codes,) = store.path.glob("segments/*/codes/c.0.0")
    flip(codes, codes.read_bytes().index(sentence(6, 0)["keys"].tobytes()))
    assert [damage.sentence_ids for damage in store.verify()] == [("6",)]
    assert len(store.fetch([["5", "7"]])) == 1
    for read in (lambda: store.fetch([["5", "6"]]), lambda: store.search([[[0] * store.dim]])):
        with pytest.raises(kvstore.Corruption, match="row 6"):
            read()
    with store.writer() as writer:
        writer.delete("6")
    store.compact()
    assert find_damage(store.path) == []
    assert_holds(store, {number: 0 for number in range(10) if number != 6})


def test_damaged_offsets_never_lead_a_fetch_outside_its_file(store):
    fill(store, range(3))
    (table,) = store.path.glob("segments/*/sentences/c.0.0")
    flip(table, 24 + 3)
    for id in "01":
        with pytest.raises(kvstore.Corruption):
            store.fetch([[id]])


def test_verify_survives_a_process_that_the_catalog_kills(copy, tmp_path):
    aborting = tmp_path / "python"
    aborting.write_text("#!/bin/sh\necho started\nkill -ABRT $$\n")
    aborting.chmod(0o755)
    with mock.patch("sys.executable", str(aborting)):
        assert [damage.path for damage in kvstore.verify(copy)] == ["catalog/data.mdb"]


def test_a_damaged_index_can_be_built_again(copy, scaled_down):
    for file in copy.glob("indexes/*/*"):
        file.unlink()
    with kvstore.Store.open(copy) as store:
        with pytest.raises(kvstore.Corruption):
            workload.check(store)
        for name, settings in store.indexes.items():
            store.attach(name, **settings)
        assert workload.check(store) == STEPS
