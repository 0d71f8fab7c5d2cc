import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import translate
from tests.translation import tiny
from translate.decoding import engine
from translate.decoding.admission import Admission
from translate.decoding.engine import Engine
from translate.decoding.scheduling import CHORE, Agenda, Chore
from translate.retrieval.memory import Memory

from .conftest import until

TEXTS = ["Delete the hive", "Rename"]


def together(calls, lanes=1):
    """Each call's future, after all have waited for the same batch."""
    start = threading.Event()

    def call(work):
        with engine.using(shared):
            return work()

    with contextlib.closing(Engine(lanes, pause=start.wait)) as shared, ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call, work) for work in calls]
        until(lambda: len(shared._agenda._calls) + sum(future.done() for future in futures) == len(calls))
        start.set()
    return futures


def test_calls_that_share_a_batch_equal_calls_alone_and_keep_to_their_tags(translator, store, monkeypatch):
    for tag in "ab":
        pairs = [(f"{text} Yes", f"Nur für {tag}.") for text in TEXTS]
        translate.add(store, pairs, tags=[tag], model=translator.model)
    settings = [{}, {"tags": ["a"]}, {"tags": ["b"]}, {"tags": ["b", "a"], "glossary": {"hive": "hive"}}]
    alone = [translator.results(TEXTS, **own) for own in settings]
    batches, real = [], Admission.__init__
    monkeypatch.setattr(Admission, "__init__", lambda self, orders: batches.append(orders) or real(self, orders))
    shared = [
        f.result() for f in together([lambda own=own: translator.results(TEXTS, **own) for own in settings], lanes=2)
    ]
    assert shared == alone
    assert max(len({order.memory.settings.tags for order in orders}) for orders in batches) > 1
    assert [own[0].nearest.target for own in shared[1:3]] == ["Nur für a.", "Nur für b."]
    assert not any(result.nearest.target.startswith("Nur für") for result in shared[0])


def test_a_failing_call_and_a_cancelled_one_leave_the_others_whole(translator, monkeypatch):
    expected, real = translator.results(TEXTS), Memory.choose

    def choose(self, texts, *rest):
        if "Poison" in texts:
            raise ZeroDivisionError
        return real(self, texts, *rest)

    def leave(*_):
        raise ConnectionError

    monkeypatch.setattr(Memory, "choose", choose)
    failing, cancelled, sound = together(
        [
            lambda: translator.results(["Poison"]),
            lambda: translator.results(tiny.UNSEEN, progress=leave),
            lambda: translator.results(TEXTS),
        ]
    )
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert isinstance(cancelled.exception(), ConnectionError)
    assert sound.result() == expected


def test_a_large_call_is_served_however_many_small_ones_come():
    def task(kind):
        yield Chore(len, None, 1)
        yield Chore(kind, None, 1)

    def add(kind, count):
        call = agenda.add([task(kind) for _ in range(count)])
        while tickets := agenda.take(0, lambda *_: 100):
            for ticket in tickets:
                agenda.answer(ticket, None)
        return call

    agenda, served = Agenda(), []
    large = add(min, 5)
    for _ in range(20):
        add(max, 1)
        served.append(agenda.take(CHORE, lambda *_: 100)[0].call)
    assert served[0] is not large
    assert large in served
