"""The store against a dictionary, under random sequences of operations."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import kvstore
from kvstore.storage.verification import find_damage

from .contents import DIM, sentence

numbers = st.integers(0, 59)
tags = st.sampled_from("abc")
tag_sets = st.frozensets(tags, max_size=2)
batches = st.lists(numbers, min_size=1, max_size=3) | st.builds(lambda start: range(start, start + 22), numbers)
changes = st.one_of(
    st.tuples(st.just("put"), batches, tag_sets),
    st.tuples(st.just("delete"), numbers, st.none()),
    st.tuples(st.just("delete_tag"), tags, st.none() | batches),
)


def assert_agrees(store, model):
    """`model` has each id's step and tags, in write order."""
    assert list(store.ids()) == list(model) and len(store) == len(model)
    assert store.tokens == sum(1 + int(id) % 5 for id in model)
    assert store.tags() == sorted(set().union(*(own for _, own in model.values())))
    for id, (step, own) in model.items():
        found, put = store.get(id), sentence(int(id), step)
        assert all(np.array_equal(getattr(found, name), put[name]) for name in ("keys", "values", "vector"))
        assert (found.tags, found.text) == (tuple(sorted(own)), put["text"])


class Machine(RuleBasedStateMachine):
    @initialize()
    def create(self):
        self.folder = tempfile.TemporaryDirectory()
        self.store = kvstore.Store.create(Path(self.folder.name, "store"), dim=DIM)
        self.store.attach("lexical", field="source")
        self.store.attach("tokens")
        self.model, self.step = {}, 0
        self.old = (self.store.snapshot(), {})

    def teardown(self):
        if hasattr(self, "store"):
            assert_agrees(*self.old)
            self.old[0].close()
            self.store.close()
            self.folder.cleanup()

    def put(self, writer, id, step, own):
        writer.put(id, **sentence(int(id), step) | {"tags": own})
        self.model.pop(id, None)
        self.model[id] = step, own

    @rule(batch=st.lists(changes, min_size=1, max_size=4), keep_snapshot=st.booleans())
    def commit(self, batch, keep_snapshot):
        with self.store.writer() as writer:
            for kind, first, second in batch:
                self.step += 1
                if kind == "put":
                    for number in first:
                        self.put(writer, str(number), self.step, second)
                elif kind == "delete":
                    writer.delete(str(first))
                    self.model.pop(str(first), None)
                else:
                    writer.delete_tag(first, ids := second and list(map(str, second)))
                    for id, (step, own) in list(self.model.items()):
                        if first in own and id in (ids or self.model):
                            self.model[id] = step, own - {first}
                            if own == {first}:
                                del self.model[id]
        if keep_snapshot:
            self.old = (self.store.snapshot(), dict(self.model))

    @rule(batch=batches, own=tag_sets)
    def merge(self, batch, own):
        """Every other sentence that the store has comes with the same contents, and so may share its tags."""
        self.step, beside = self.step + 1, []
        with kvstore.Store.create(self.spare(), DIM) as other:
            with other.writer() as writer:
                for id in dict.fromkeys(map(str, batch)):
                    step, held = self.model.get(id, (self.step, own))
                    same = int(id) % 2
                    writer.put(id, **sentence(int(id), step if same else self.step) | {"tags": own})
                    if held == own or (same and held and own):
                        self.model.pop(id, None)
                        self.model[id] = step if same else self.step, own | held
                    else:
                        beside.append(f"{id}|{'|'.join(sorted(own))}")
            self.store.merge(other)
        with self.store.writer() as writer:
            for id in beside:
                assert self.store.get(id).tags == tuple(sorted(own))
                writer.delete(id)

    def spare(self):
        return Path(tempfile.mkdtemp(dir=self.folder.name))

    def carry_on_with(self, path):
        """The open handle must follow."""
        assert not find_damage(path)
        self.store.path.rename(self.spare())
        path.rename(self.store.path)

    @rule()
    def back_up(self):
        self.store.backup(copy := self.spare())
        self.carry_on_with(copy)

    @rule()
    def repair(self):
        shutil.rmtree(self.store.path / "catalog")
        new = self.spare()
        assert kvstore.repair(self.store.path, new).complete
        self.carry_on_with(new)

    @rule()
    def compact(self):
        self.store.compact()
        assert self.store.describe()["dead_share"] == 0

    @rule()
    def reopen(self):
        self.store.close()
        self.store = kvstore.Store.open(self.store.path)

    @invariant()
    def contents_agree(self):
        assert_agrees(self.store, self.model)
        assert [n for n in range(82) if str(n) in self.store] == sorted(map(int, self.model))

    @invariant()
    def searches_agree(self):
        if not self.model:
            return
        puts = {id: sentence(int(id), step) for id, (step, _) in self.model.items()}
        query = np.random.default_rng(self.step).normal(size=DIM)
        tagged = [id for id in puts if "a" in (self.model[id][1] or "a")]
        tagged.sort(key=lambda id: np.square(puts[id]["vector"] - query[:4]).sum())
        assert self.store.nearest([query[:4]], 5, tags=["a", None]) == [tagged[:5]]
        everything = self.store.search([query], self.store.tokens, tags=["a", None]).sentence_ids[0]
        assert set(everything) - {None} == set(tagged)
        assert set(self.store.nearest(texts=["of"], n=99, tags=["a", None])[0]) == set(tagged)
        words = [f"word{number}" for number in range(0, 82, 9)]
        assert self.store.nearest(texts=words) == [[word[4:]] * (word[4:] in puts) for word in words]
        tokens = sorted(
            (np.square(key - query).sum(), id, value)
            for id, put in puts.items()
            for key, value in zip(put["keys"], put["values"], strict=True)
        )[:3]
        for hits in (self.store.search([[query]], 3), self.store.fetch([list(puts)]).search([[query]], 3)):
            found = zip(hits.sentence_ids[0][0], hits.values[0, 0].tolist(), strict=True)
            assert [pair for pair in found if pair[0]] == [token[1:] for token in tokens]


def test_store_behaves_like_a_dictionary(scaled_down):
    chosen = settings(
        max_examples=8,
        stateful_step_count=14,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=chosen)
