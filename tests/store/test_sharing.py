"""One writer and many readers, across handles, threads and processes."""

import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import kvstore
from kvstore.storage import creation, verification
from tests.support import workload

from .contents import DIM, assert_holds, fill, put_all


def test_a_second_writer_is_told_or_waits(store):
    with kvstore.Store.open(store.path) as other, ThreadPoolExecutor(1) as pool:
        with store.writer() as writer:
            put_all(writer, [1])
            with pytest.raises(kvstore.Busy):
                other.compact(timeout=0)
            waiting = pool.submit(fill, other, [2])
            assert len(other) == 0
        waiting.result()
    assert_holds(store, {1: 0, 2: 0})


def test_a_snapshot_outlives_compaction_and_its_store(tmp_path, scaled_down):
    workload.prepare(tmp_path / "s", 3)
    with kvstore.Store.open(tmp_path / "s") as store:
        view = store.snapshot()
        with store.writer() as writer:
            for id in store.ids():
                writer.delete(id)
        store.compact()
    assert not list(tmp_path.glob("s/[si]*/*"))
    assert workload.check(view) == 3
    view.close()
    for closed in (view, store):
        with pytest.raises(kvstore.InvalidArgument, match="closed"):
            len(closed)


def test_a_reader_retries_when_files_vanish_as_it_opens_them(store):
    fill(store, [1, 2])
    fill(store, [2], step=1)
    real, compactions = kvstore.storage.head.Version, [store.compact]

    def late(*args):
        if compactions:
            compactions.pop()()
        return real(*args)

    with mock.patch("kvstore.storage.head.Version", late), kvstore.Store.open(store.path) as reader:
        view = reader.snapshot()
    assert_holds(view, {1: 0, 2: 1})


def test_threads_share_a_store_and_a_snapshot(tmp_path, scaled_down):
    workload.prepare(tmp_path / "s", 2)
    with kvstore.Store.open(tmp_path / "s") as store, store.snapshot() as shared, ThreadPoolExecutor(3) as pool:
        old = [pool.submit(workload.check, shared) for _ in range(3)]
        latest = [pool.submit(lambda: workload.check(store.snapshot())) for _ in range(6)]
        workload.advance(store)
        store.compact()
        assert [future.result() for future in old] == [2, 2, 2]
        assert {future.result() for future in latest} <= {2, 3}


def _add(path):
    with kvstore.Store.open(path) as store:
        fill(store, [2])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_open_store_sees_another_process_commit(store, method):
    fill(store, [1])
    with store.snapshot() as before:
        child = multiprocessing.get_context(method).Process(target=_add, args=(store.path,), daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
        assert_holds(store, {1: 0, 2: 0})
        for number in range(3, 6):  # Would reuse the snapshot's pages, had the child released them.
            fill(store, [number])
        assert_holds(before, {1: 0})


def test_a_read_only_store_opens_and_stays_untouched(tmp_path, scaled_down):
    def listing():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    workload.prepare(tmp_path / "s", 3)
    (tmp_path / "s/catalog/lock.mdb").unlink()
    before = listing()
    with mock.patch("os.access", return_value=False):  # Permissions do not bind root, which may run the tests.
        store = kvstore.Store.open(tmp_path / "s")
    with store:
        assert workload.check(store) == 3
        with pytest.raises(kvstore.WriteFailed, match="read-only"):
            store.compact()
    assert listing() == before


def _replace(store, numbers):
    shutil.move(store.path, store.path.with_name(f"old{numbers}"))
    with kvstore.Store.create(store.path, dim=DIM) as new:
        fill(new, numbers)


def test_a_handle_follows_the_store_that_is_moved_into_its_path(store):
    fill(store, [0])
    with store.snapshot() as before:
        _replace(store, [1])
        assert_holds(store, {1: 0})
        fill(store, [2])
        assert_holds(before, {0: 0})
    with pytest.raises(kvstore.WriteFailed, match="replaced"), store.writer() as writer:
        put_all(writer, [3])
        _replace(store, [4])
    assert_holds(store, {4: 0})
    assert not verification.find_damage(store.path)


def test_a_writer_that_gives_up_waiting_holds_nothing(store):
    with store.writer(), pytest.raises(kvstore.Busy):
        store.compact(timeout=0.01)
    store.compact(timeout=60)


def test_segments_hold_no_file_descriptors(store, scaled_down):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    fill(store, range(200))
    store.fetch([list(store.ids())])
    assert len(os.listdir("/dev/fd")) < before + 8  # noqa: PTH208


def test_verify_ignores_files_that_a_compaction_is_removing(store):
    fill(store, [1, 2])
    fill(store, [2], step=1)
    real = verification._check_files

    def late(version):
        with mock.patch("kvstore.storage.files.remove"):
            store.compact()
        (version.segments[0].folder / "codes/zarr.json").unlink()  # The removal has only begun.
        return real(version)

    with mock.patch.object(verification, "_check_files", late):
        assert verification.find_damage(store.path) == []


def test_a_store_that_is_being_created_is_not_taken_over(tmp_path):
    def late(*args, real=creation.complete):
        with pytest.raises(kvstore.InvalidArgument, match="already exists"):
            kvstore.Store.create(tmp_path / "s", DIM + 1)
        real(*args)

    with mock.patch("kvstore.storage.creation.complete", late), kvstore.Store.create(tmp_path / "s", DIM) as store:
        assert (store.dim, store.metadata) == (DIM, {})
