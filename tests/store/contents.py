"""Sentences that follow from their numbers, so that every stored row can be checked."""

import numpy as np

from tests.support.workload import DIM, sentence

__all__ = ["DIM", "assert_holds", "fill", "put_all", "sentence"]


def put_all(writer, numbers, step=0):
    for number in numbers:
        writer.put(str(number), **sentence(number, step))


def fill(store, numbers, step=0):
    with store.writer() as writer:
        put_all(writer, numbers, step)


def assert_holds(store, steps):
    """`steps` maps each sentence's number to the step that last put it, in write order."""
    assert [found.id for found in store] == list(store.ids()) == list(map(str, steps))
    assert len(store) == len(steps)
    assert store.tokens == sum(1 + number % 5 for number in steps)
    for number, step in steps.items():
        found, put = store.get(str(number)), sentence(number, step)
        keys = store.quantizer.decode(store.quantizer.encode(put["keys"])) if store.quantizer else put["keys"]
        np.testing.assert_array_equal(found.keys, keys)
        np.testing.assert_array_equal(found.values, put["values"])
        np.testing.assert_array_equal(found.vector, put["vector"])
        assert (list(found.tags), found.text) == (put["tags"], put["text"])
