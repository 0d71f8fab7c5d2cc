"""Where the default's time goes, on one thread."""

import contextlib
import functools
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import kvstore
import translate
from translate.checking.ladder import Case, Ladder
from translate.decoding.scheduling import Order, Task
from translate.retrieval.memory import Memory
from translate.retrieval.subsets import Subsets

from . import report
from .corpora import Corpora

_PARTS = {"choosing": (Memory, "choose"), "fetching": (Memory, "fetch"), "mixing": (Subsets, "consult")}


def _padded(data: Corpora, path: Path) -> None:
    """The `it` store and, up to 1M, sentences made by joining halves of two stored ones."""
    with kvstore.Store.open(shutil.copytree(data.store("it"), path)) as store:
        real, rng = list(store), random.Random(0)
        words = [sentence.text["source"].split() for sentence in real]
        with store.writer() as writer:
            for number in range(1_000_000 - len(real)):
                a, b = rng.randrange(len(real)), rng.randrange(len(real))
                source = " ".join(words[a][: len(words[a]) // 2] + words[b][len(words[b]) // 2 :])
                text, vector = real[a].text | {"source": source}, (real[a].vector + real[b].vector) / 2
                writer.put(f"pad {number}", real[a].keys, real[a].values, vector=vector, text=text)


def _first_attempt(ladder: Ladder, case: Case) -> Task[Case]:
    first = yield Order(case.piece, ladder.memory)
    case.attempts = [ladder._attempt(case, first, first.hypotheses[0])]
    return case


@contextlib.contextmanager
def _clock(spent: Counter[str]) -> Iterator[None]:
    def timing(part: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent[part] += time.perf_counter() - start
            return result

        return timed

    with contextlib.ExitStack() as stack:
        for part, (owner, name) in _PARTS.items():
            stack.enter_context(mock.patch.object(owner, name, timing(part, getattr(owner, name))))
        yield


def _seconds(path: Path, data: Corpora, domain: str, spent: Counter[str]) -> float:
    with translate.Translator.open(path) as translator:
        translator.store.verify()  # Reads it into the page cache.
        translator.translate([pair.source for pair in data.pairs(domain, "dev", 20)])
        with _clock(spent):
            return report.timed(lambda: translator.translate(data.test(domain, 500)[0]))[1]


def share(data: Corpora) -> None:
    """500 test lines; the checks' time is what goes when every first attempt is accepted"""

    def rows() -> Iterator[tuple[str, ...]]:
        padded = data.kept("it-1M", functools.partial(_padded, data))
        for domain, path in [("it", data.store("it")), ("medical", data.store("medical")), ("it", padded)]:
            whole, spent = _seconds(path, data, domain, Counter()), Counter[str]()
            with mock.patch.object(Ladder, "_task", _first_attempt):
                spent["checks"] = whole - _seconds(path, data, domain, spent)
            yield (
                path.name,
                *(f"{seconds / whole:.0%}" for seconds in [*map(spent.get, [*_PARTS, "checks"]), spent.total()]),
            )

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    report.table(["store", *_PARTS, "checks", "together"], rows())
    torch.set_num_threads(threads)
