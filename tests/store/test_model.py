"""The store against a dictionary, under random sequences of operations."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import kvstore

from .contents import DIM, assert_holds, put_all, sentence

numbers = st.integers(0, 59)
changes = st.one_of(
    st.tuples(st.just("put"), st.lists(numbers, min_size=1, max_size=3)),
    st.tuples(st.just("put"), st.builds(lambda start: range(start, start + 22), numbers)),
    st.tuples(st.just("delete"), numbers),
    st.tuples(st.just("delete_tag"), st.integers(0, 2)),
)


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
            assert_holds(*self.old)
            self.old[0].close()
            self.store.close()
            self.folder.cleanup()

    @rule(batch=st.lists(changes, min_size=1, max_size=4), keep_snapshot=st.booleans())
    def commit(self, batch, keep_snapshot):
        with self.store.writer() as writer:
            for kind, argument in batch:
                self.step += 1
                if kind == "put":
                    put_all(writer, argument, self.step)
                    for number in argument:
                        self.model.pop(number, None)
                        self.model[number] = self.step
                elif kind == "delete":
                    writer.delete(str(argument))
                    self.model.pop(argument, None)
                else:
                    writer.delete_tag(f"tag{argument}")
                    self.model = {n: step for n, step in self.model.items() if n % 3 != argument}
        if keep_snapshot:
            self.old = (self.store.snapshot(), dict(self.model))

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
        assert_holds(self.store, self.model)
        assert [n for n in range(82) if str(n) in self.store] == sorted(self.model)

    @invariant()
    def searches_agree(self):
        if not self.model:
            return
        puts = {str(number): sentence(number, step) for number, step in self.model.items()}
        query = np.random.default_rng(self.step).normal(size=DIM)
        tagged = [id for id in puts if puts[id]["tags"] != ["tag0"]]
        tagged.sort(key=lambda id: np.square(puts[id]["vector"] - query[:4]).sum())
        assert self.store.nearest([query[:4]], 5, tags=["tag1", "tag2"]) == [tagged[:5]]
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
        max_examples=10,
        stateful_step_count=12,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=chosen)
