"""What happens to the process is not damage to the store: Ctrl-C, and limits on memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from unittest import mock

import lmdb
import numpy as np
import pytest

import kvstore
from kvstore.storage import environment
from kvstore.storage.verification import find_damage
from tests.support import faults

from .contents import DIM, fill


def test_a_store_opens_verifies_and_takes_commits_under_an_address_limit(store):
    fill(store, [1])
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)); import kvstore\n"
        "with kvstore.Store.open(sys.argv[1]) as store, store.writer() as writer: writer.delete('1')\n"
        "sys.exit(bool(kvstore.verify(sys.argv[1])))"
    )
    subprocess.run(
        [sys.executable, "-c", script, store.path], check=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    )
    assert len(store) == 0


def _put_many(path, first, count):
    with kvstore.Store.open(path) as store, store.writer() as writer:
        writer.put_many(map(str, range(first, first + count)), np.zeros((count, 1, DIM)), np.zeros((count, 1), int))


def test_a_small_map_grows_with_the_store_whoever_writes(tmp_path):
    with (
        mock.patch.multiple(environment, _AMPLE_MAP=0, _LEAST_MAP=32 << 10),
        kvstore.Store.create(tmp_path, DIM) as store,
    ):
        _put_many(tmp_path, 0, 2000)
        with store.snapshot() as view:
            child = faults.processes.Process(target=_put_many, args=(tmp_path, 2000, 30_000))
            child.start()
            child.join()
            with pytest.raises(kvstore.Error, match="close its snapshots") as refusal:
                len(store)
            assert not isinstance(refusal.value, kvstore.Corruption) and "7" in view
        assert len(store) == 32_000


@pytest.mark.parametrize("error", [lmdb.LockError, lmdb.DiskError, lmdb.Error])
def test_a_refusal_by_the_system_is_not_damage(store, error):
    store.close()
    with mock.patch("lmdb.open", side_effect=error("refused")), pytest.raises(kvstore.Error, match="ulimit"):
        find_damage(store.path)


@pytest.mark.parametrize("script", ["echo started; kill -KILL $$", "kill -SEGV $$"], ids=["killed", "cannot start"])
def test_a_check_that_is_cut_short_is_not_damage(store, tmp_path, script):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    with mock.patch("sys.executable", str(python)), pytest.raises(kvstore.Error, match="did not finish"):
        kvstore.verify(store.path)


def _interrupted_at(step, work):
    """Raise `KeyboardInterrupt` at the `step`th place in the locking code where Python could deliver it."""
    steps = count()

    def watch(frame, event, _):
        if Path(frame.f_code.co_filename).stem in _LOCKING and event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        work()
    except KeyboardInterrupt as error:
        return error  # Its traceback keeps every frame alive, as an interactive prompt does.
    finally:
        sys.setprofile(None)
    return None


_LOCKING = "catalog", "contextlib", "environment", "head", "locking", "transaction"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_point_leaves_no_lock_held(store):
    def commit():
        with store.writer(timeout=0) as writer:
            writer.set_metadata({"step": step})

    kept = []
    with ThreadPoolExecutor(1) as pool:
        for step in count():
            kept.append(_interrupted_at(step, commit))
            if kept[-1] is None and not any(kept[-9:]):  # A finaliser may swallow one.
                break
            commit() if step % 2 else pool.submit(commit).result(60)
    assert len(kept) > 100 and not find_damage(store.path)
