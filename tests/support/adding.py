"""Single adds to a translation store, in a crowd and under kill -9. Each scenario raises if one fails or is lost.

Processes are forked, so that none has to load the model.
"""

import multiprocessing
import random
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import kvstore
import translate
from kvstore.storage.verification import find_damage

from .workload import require

forked = multiprocessing.get_context("fork")
THREADS, PROCESSES = 8, 2
_WINDOW = 12  # Steps after which a pair is removed, so that checking a store costs the same throughout.


def pair(number, wording="Öffne"):
    return f"Open hive {number} and check the frames.", f"{wording} Beute {number} und prüfe die Rähmchen."


def held(path):
    with kvstore.Store.open(path) as store:
        return {(entry.text["source"], entry.text["target"], entry.tags) for entry in store.entries()}


def _add_each(path, model, numbers, seconds):
    for number in numbers:
        start = time.perf_counter()
        translate.add(path, [pair(number)], model=model)
        seconds[number] = time.perf_counter() - start


def crowd(path, model, adds, bulk):
    """Threads and processes make `adds` single adds beside compactions and one add of `bulk` pairs."""
    before, seconds, writers = held(path), forked.RawArray("d", adds), THREADS + PROCESSES
    shares = [(path, model, range(first, adds, writers), seconds) for first in range(writers)]
    processes = [forked.Process(target=_add_each, args=share, daemon=True) for share in shares[THREADS:]]
    for process in processes:
        process.start()
    compactions = 0
    with ThreadPoolExecutor(THREADS + 1) as pool, kvstore.Store.open(path) as store:
        futures = [pool.submit(_add_each, *share) for share in shares[:THREADS]]
        futures.append(pool.submit(translate.add, path, map(pair, range(adds, adds + bulk)), model=model))
        while not compactions or not all(future.done() for future in futures):
            start = time.perf_counter()
            store.compact(timeout=None)
            compactions += 1
            time.sleep(3 * (time.perf_counter() - start))
    for future in futures:
        future.result()
    for process in processes:
        process.join()
    require(not any(process.exitcode for process in processes), "an add failed in another process")
    require(held(path) == before | {(*pair(n), ()) for n in range(adds + bulk)}, "an add was lost")
    require(not find_damage(path) and not list(path.parent.glob("*.partial")), "damage or leftovers")
    return list(seconds), compactions


def _added(step):
    """Steps add a pair, correct it, add it under a tag, and remove those of `_WINDOW` steps ago."""
    number, kind = divmod(step, 4)
    return None if kind == 3 else (*pair(number, "Entriegle" if kind == 1 else "Öffne"), ("north",) * (kind == 2))


def _after(steps):
    return set(map(_added, range(max(0, steps // 4 * 4 - _WINDOW), steps))) - {None}


def _work_forever(path, model, done):
    for step in count(done.value):
        with kvstore.Store.open(path) as store:
            if step % 3 == 0 and not (path.with_name("backup") / "catalog").exists():
                store.backup(path.with_name("backup"))
            if step % 7 == 0:
                store.compact()
        if added := _added(step):
            translate.add(path, [added[:2]], tags=added[2], model=model)
        elif step >= _WINDOW:
            translate.remove(path, source=pair((step - _WINDOW) // 4)[0], all_tags=True)
        done.value = step + 1


def kills(path, model, number, seed, seconds=0.15):
    """Kill a process that adds, corrects, removes, compacts and backs up, `number` times within `seconds` each."""
    rng, outcomes, base, backup = random.Random(seed), Counter(), held(path), path.with_name("backup")
    done = forked.RawValue("q", 0)
    for _ in range(number):
        first = done.value
        worker = forked.Process(target=_work_forever, args=(path, model, done), daemon=True)
        worker.start()
        time.sleep(rng.uniform(0, seconds))
        worker.kill()
        worker.join()
        require(worker.exitcode == -9, "the worker failed by itself")
        with kvstore.Store.open(path) as store, store.writer():
            found = held(path)
        require(found in (base | _after(done.value), base | _after(done.value + 1)), "an acknowledged commit was lost")
        ahead = found != base | _after(done.value)
        done.value += ahead
        outcomes["new" if ahead else "old"] += 1
        require(not find_damage(path), "the store is damaged")
        if (backup / "catalog").exists():
            then = (base | _after(step) for step in range(first, done.value + 1))
            require(held(backup) in then and not find_damage(backup), "a backup holds no commit of its time")
            shutil.rmtree(backup)
            outcomes["backups finished"] += 1
        else:
            outcomes["backups cut short"] += backup.exists()
    return {**outcomes, "steps committed": done.value}
