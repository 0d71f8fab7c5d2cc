"""Crash safety and damage: failed steps, kill -9, a full disk, a power cut and damaged files.

Every scenario runs the same workload, and raises if a store holds anything but a whole commit. The tests run a few
trials of each, and benchmarks/crashes.py many.
"""

import errno
import io
import multiprocessing
import os
import random
import resource
import shutil
import signal
import stat
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np

import kvstore
from kvstore.storage.catalog import Records

from .workload import DIM, advance, check, recover, require, scaled_down

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["kvstore.search.gather", "faiss", "tantivy", "filelock", __name__])


@contextmanager
def fresh_copy(original, folder=None):
    with tempfile.TemporaryDirectory(dir=folder or original.parent) as temporary:
        yield Path(shutil.copytree(original, Path(temporary, "store")))


def attempt(path, operation, fault):
    """Run an operation under a fault: an error must leave the old commit, and success the new one."""
    with kvstore.Store.open(path) as store:
        before = store.describe()["generation"]
        try:
            with fault:
                operation(store)
            outcome = "new"
        except kvstore.WriteFailed:
            outcome = "old"
        require(store.describe()["generation"] == before + (outcome == "new"), f"not the {outcome} commit")
    recover(path)
    return outcome


def _io_error():
    raise OSError(errno.EIO, "injected failure")


@contextmanager
def failing_at(step, calls, fail=_io_error):
    """Make the `step`th of all writes, syncs, renames, removals and commits fail."""

    def wrap(function, applies):
        def wrapper(*args, **kwargs):
            if applies(*args, **kwargs) and next(calls) == step:
                fail()
            return function(*args, **kwargs)

        return wrapper

    def writes(file, mode="r", *_, **__):
        return "r" not in mode

    with ExitStack() as stack:
        for owner, name in [(io, "open"), (Records, "commit"), *((os, name) for name in _OS_STEPS)]:
            applies = writes if owner is io else lambda *_, **__: True
            stack.enter_context(mock.patch.object(owner, name, wrap(getattr(owner, name), applies)))
        yield


_OS_STEPS = ("fsync", "mkdir", "replace", "rename", "unlink", "rmdir")


def failed_steps(original, operation, stride=1):
    outcomes, calls = Counter(), count()
    with fresh_copy(original) as path:
        attempt(path, operation, failing_at(-1, calls))
    for step in range(0, next(calls), stride):
        with fresh_copy(original) as path:
            outcomes[attempt(path, operation, failing_at(step, count()))] += 1
    return outcomes


def _create_until(path, step):
    with mock.patch("os.fsync"), failing_at(step, count(), lambda: signal.raise_signal(signal.SIGKILL)):
        kvstore.Store.create(path, DIM)


def killed_creations(folder):
    """Kill `Store.create` at each step, and again as it takes over what the first kill left."""
    outcomes, steps = Counter(), count()
    while True:
        step = next(steps)
        path = folder / f"creation{step}"
        for _ in range(2):
            child = processes.Process(target=_create_until, args=(path, step))
            child.start()
            child.join()
            if not child.exitcode:
                return outcomes
            require(child.exitcode == -9, "the creator failed by itself")
            if (path / "catalog").exists():
                break
        try:
            store, outcome = kvstore.Store.open(path), "opened"
        except kvstore.NotFound:
            store, outcome = kvstore.Store.create(path, DIM), "created again"
        with store:
            require(not kvstore.storage.verification.find_damage(path), "a new store is damaged")
            require(len(list(path.glob("blobs/*"))) == 1, "leftover files remain")
        outcomes[outcome] += 1


@contextmanager
def file_size_limit(size):
    """The kernel refuses to write past `size` in any file, also for LMDB, tantivy and FAISS."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextmanager
def free_space(folder, size):
    with tempfile.TemporaryFile(dir=folder) as ballast:
        os.posix_fallocate(ballast.fileno(), 0, max(1, shutil.disk_usage(folder).free - size))
        yield


def full_disk(original, operation, sizes, small_disk=None):
    outcomes = Counter()
    for size in sizes:
        with fresh_copy(original, small_disk) as path:
            fault = free_space(small_disk, size) if small_disk else file_size_limit(size)
            outcomes[attempt(path, operation, fault)] += 1
    return outcomes


def power_cuts(original, operation):
    """Cut the power just before and just after the commit: only synced files and folder entries survive."""
    with fresh_copy(original) as path:
        durable = {}  # Names in a folder, or None for a file; the path guards against reused inode numbers.

        def record(item):
            durable[item] = {child.name for child in item.iterdir()} if item.is_dir() else None

        def fsync(descriptor):
            inode = os.fstat(descriptor)[stat.ST_INO]
            record(next(item for item in [path, *path.rglob("*")] if item.stat().st_ino == inode))

        def survivors(item, target):
            if item.is_file():
                return target.write_bytes(item.read_bytes() if item in durable else b"")
            target.mkdir()
            for name in durable.get(item, set()) - {"lock.mdb"}:
                if (item / name).exists():
                    survivors(item / name, target / name)
            return None

        def commit(records, real=Records.commit):
            survivors(path, path.with_name("before"))
            real(records)  # LMDB syncs its own file.
            survivors(path, path.with_name("after"))

        for item in [path, *path.rglob("*")]:
            record(item)
        with kvstore.Store.open(path) as store:
            old = store.metadata["step"]
            with mock.patch("os.fsync", fsync), mock.patch.object(Records, "commit", commit):
                operation(store)
            new = store.metadata["step"]
        require(recover(path.with_name("before")) == old, "not the old commit")
        require(recover(path.with_name("after")) == new, "not the new commit")
        require(not kvstore.storage.verification.find_damage(path.with_name("after")), "an unsynced file is needed")
    return Counter(old=1, new=1)


def check_backup(path):
    """The step that a backup holds, or None if it was never finished."""
    try:
        copy = kvstore.Store.open(path)
    except kvstore.NotFound:
        return None
    with copy:
        require(not kvstore.storage.verification.find_damage(path), "a backup is damaged")
        return check(copy)


def _write_forever(path, acknowledged, started):
    with scaled_down(), kvstore.Store.open(path) as store:
        store._current().gather(np.empty(0, np.int64))  # Loads the kernel, so that kills land in real work.
        started.send(None)
        while True:
            if store.metadata["step"] % 3 == 0:
                store.compact()
            if store.metadata["step"] % 3 == 1 and not (path.with_name("backup") / "catalog").exists():
                store.backup(path.with_name("backup"))  # Over whatever a killed one left.
            advance(store)
            acknowledged.value = store.metadata["step"]


def _read_until(path, stop, reads):
    with scaled_down(), kvstore.Store.open(path) as store:
        last = 0
        while not stop.value or not reads.value:
            with store.snapshot() as view:
                time.sleep(0.1)  # Let the snapshot grow old before it loads anything.
                step = check(view)
            require(step >= last, "a reader went back in time")
            last = step
            reads.value += 1


def kills(original, number, seed, readers=2):
    rng, outcomes = random.Random(seed), Counter()
    with fresh_copy(original) as path:
        acknowledged, stop = processes.RawValue("q", recover(path)), processes.RawValue("b")
        reads = [processes.RawValue("q") for _ in range(readers)]
        reading = [processes.Process(target=_read_until, args=(path, stop, n), daemon=True) for n in reads]
        for reader in reading:
            reader.start()
        for _ in range(number):
            first = acknowledged.value
            waiting, started = processes.Pipe(duplex=False)
            writer = processes.Process(target=_write_forever, args=(path, acknowledged, started), daemon=True)
            writer.start()
            started.close()
            waiting.recv()
            time.sleep(rng.uniform(0, 0.3))
            writer.kill()
            writer.join()
            require(writer.exitcode == -9, "the writer failed by itself")
            step = recover(path)
            require(step - acknowledged.value in (0, 1), "an acknowledged commit was lost")
            outcomes["old" if step == acknowledged.value else "new"] += 1
            if (copied := check_backup(path.with_name("backup"))) is not None:
                require(step >= copied >= first, "a backup holds a commit of another time")
                shutil.rmtree(path.with_name("backup"))
                outcomes["backups"] += 1
            acknowledged.value = step
        stop.value = 1
        for reader in reading:
            reader.join()
        require(not any(reader.exitcode for reader in reading), "a reader failed")
        require(not kvstore.verify(path), "verify finds damage")
    return {**outcomes, "steps committed": acknowledged.value, "snapshots read": sum(n.value for n in reads)}


def spoil(file, how, rng):
    data = bytearray(file.read_bytes())
    file.unlink()
    if how == "flip" and data:
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    if how != "remove":
        file.write_bytes(data[: rng.randrange(len(data) or 1)] if how == "truncate" else data)


def read_damaged(path, step):
    """Raise unless the store gives the right answers or a named error."""
    with suppress(kvstore.Corruption), kvstore.Store.open(path) as store:
        require(check(store) == step, "an older commit shows")
        return "right answer"
    return "named error"


_EXIT_CODES = {"right answer": 10, "named error": 11, "LMDB hid an id": 12}


def _read_damaged_in_child(path, step):
    with scaled_down(), suppress(kvstore.NotFound):
        os._exit(_EXIT_CODES[read_damaged(path, step)])
    os._exit(_EXIT_CODES["LMDB hid an id"])


def damage(original, trials, seed):
    """Spoil one file at a time: in turn any file, and LMDB's."""
    rng, outcomes = random.Random(seed), Counter()
    names = sorted(file.relative_to(original) for file in original.rglob("*") if file.is_file())
    with kvstore.Store.open(original) as store:
        step = store.metadata["step"]
    for trial in range(trials):
        name = Path("catalog/data.mdb") if trial % 2 else rng.choice(names)
        how = rng.choice(["flip"] * 6 + ["truncate", "remove"])
        with fresh_copy(original) as path:
            spoil(path / name, how, rng)
            child = processes.Process(target=_read_damaged_in_child, args=(path, step))
            child.start()
            child.join()
            named = {code: outcome for outcome, code in _EXIT_CODES.items()}
            outcome = "LMDB aborted" if child.exitcode < 0 else named.get(child.exitcode, "wrong answer")
            in_page = name.name == "data.mdb" and how == "flip" and outcome.startswith("LMDB")
            require(in_page or outcome in ("right answer", "named error"), f"{how} of {name}: {outcome}")
            if outcome != "right answer":
                find = kvstore.verify if in_page else kvstore.storage.verification.find_damage
                require(find(path), f"{how} of {name}: verify finds nothing")
            outcomes[outcome] += 1
    return outcomes


CATALOG_DAMAGE = "flip", "truncate", "remove", "remove folder", "garble", "zero a page", "older"


def spoil_catalog(path, how, rng, older):
    data = path / "catalog/data.mdb"
    size = data.stat().st_size
    if how == "remove folder":
        shutil.rmtree(data.parent)
    elif how in ("older", "garble"):
        data.write_bytes(older if how == "older" else rng.randbytes(size))
    elif how == "zero a page":
        with data.open("r+b") as file:
            os.pwrite(file.fileno(), bytes(4096), rng.randrange(size // 4096) * 4096)
    else:
        for _ in range(rng.randint(1, 200) if how == "flip" else 1):
            spoil(data, how, rng)


def repairs(original, trials, seed):
    """Move a store on, damage the catalog of a copy, and repair that. Its segments mostly hold deleted rows too."""
    rng, outcomes = random.Random(seed), Counter()
    with fresh_copy(original) as live, kvstore.Store.open(live) as store:
        for trial in range(trials):
            older, how = (live / "catalog/data.mdb").read_bytes(), CATALOG_DAMAGE[trial % len(CATALOG_DAMAGE)]
            advance(store)
            if rng.random() < 0.2:
                store.compact()
            with fresh_copy(live) as path:
                spoil_catalog(path, how, rng, older)
                report = kvstore.repair(path, new := path.with_name("new"))
                require(report.complete and report.saved == len(store), f"{how}: {report}")
                require(check_backup(new) == store.metadata["step"], f"{how}: an older commit was repaired")
            outcomes[how] += 1
    return outcomes
