"""A sequence of commits whose contents follow from the step number, so that any state can be checked."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import kvstore

DIM, PER_STEP, WINDOW = 8, 12, 4


class Violation(AssertionError):
    """The store broke a guarantee."""


def require(holds, message):
    if not holds:
        raise Violation(message)


@contextmanager
def scaled_down():
    """Lower the thresholds, so that a few dozen sentences fill several segments and all three indexes."""
    with (
        mock.patch("kvstore.storage.builder.MAX_SENTENCES", 40),
        mock.patch("kvstore.index.sentences.EXACT_LIMIT", 16),
        mock.patch("kvstore.index.lexical.TAIL_LIMIT", 16),
        mock.patch("kvstore.index.tokens.TAIL_LIMIT", 50),
    ):
        yield


def sentence(number, step):
    rng = np.random.default_rng([number, step])
    length = 1 + number % 5
    return {
        "keys": rng.normal(size=(length, DIM)).astype(np.float16),
        "values": rng.integers(1000, size=length),
        "vector": rng.normal(size=4).astype(np.float16),
        "tags": [f"tag{number % 3}"],
        "text": {"source": f"word{number} of step{step}"},
    }


def expected(step):
    """Each step adds sentences, replaces one of the step before, and deletes those of WINDOW steps ago."""
    numbers = range(max(0, step - WINDOW) * PER_STEP, step * PER_STEP)
    return {n: min(step, n // PER_STEP + 1 + (n % PER_STEP == 0)) for n in numbers}


def advance(store):
    step = store.metadata["step"] + 1
    old, new = expected(step - 1), expected(step)
    with store.writer() as writer:
        for number in old.keys() - new.keys():
            writer.delete(str(number))
        for number in sorted(number for number in new if new[number] == step):
            writer.put(str(number), **sentence(number, step))
        writer.set_metadata({"step": step})


def prepare(path, steps):
    with kvstore.Store.create(path, DIM, metadata={"step": 0}) as store:
        store.attach("lexical", field="source")
        store.attach("tokens")
        for _ in range(steps):
            advance(store)


def check(view):
    """Compare a snapshot with the workload, and return its step."""
    step = view.metadata["step"]
    wanted = expected(step)
    require(sorted(map(int, view.ids())) == sorted(wanted), f"wrong ids at step {step}")
    require(str(step * PER_STEP) not in view, f"a sentence of step {step + 1} shows")
    for number, written in wanted.items():
        found, put = view.get(str(number)), sentence(number, written)
        same = all(np.array_equal(getattr(found, name), put[name]) for name in ("keys", "values", "vector"))
        require(same and found.text == put["text"] and [*found.tags] == put["tags"], f"wrong sentence {number}")
        answers = (
            view.nearest([put["vector"]], 1),
            view.nearest(texts=[f"word{number}"]),
            view.match("source", [put["text"]["source"]]),
        )
        require(all(answer == [[str(number)]] for answer in answers), f"wrong search for {number}")
    return step


def recover(path):
    """Reopen, check the contents, and check that the next writer removes leftovers."""
    with kvstore.Store.open(path) as store:
        with store.writer():
            pass
        on_disk = sum(file.stat().st_size for file in path.glob("*/**/*") if file.is_file())
        with store.snapshot() as view:
            require(on_disk == view.describe()["total_bytes"], "leftover files remain")
            return check(view)
