"""`knnmt serve` on loopback, with a copy of the `it` store. The clients share its cores."""

import contextlib
import itertools
import json
import random
import re
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

import kvstore
import translate
from tests.support.serving import KNNMT, Client, serving

from . import report
from .corpora import Corpora, run

CLIENTS, CUSTOMERS, KILLS, MIXED, DOCUMENT = 32, 100, 50, 20_000, 2000
_MARK = re.compile(r"(?:Kunde|customer)(\d+)q")  # In every tag, and in every translation that a customer stores.


@contextlib.contextmanager
def _copy(data: Corpora) -> Iterator[Path]:
    data.store("it")
    with tempfile.TemporaryDirectory(dir=data.stores) as folder:  # /tmp may be memory, where syncing is free.
        yield data.copy("it", Path(folder, "store"))


def _short(data: Corpora, count: int) -> list[str]:
    """The shortest unseen sentences."""
    lines = (pair.source for split in ("dev", "test") for pair in data.pairs("it", split, 2000))
    return sorted(dict.fromkeys(lines), key=len)[:count]


def _asked(port: int, lines: Iterable[str], clients: int) -> list[tuple[str, float]]:
    """Each line's translation and seconds, when so many clients each send one line at a time."""
    own = threading.local()

    def ask(line: str) -> tuple[str, float]:
        return report.timed(lambda: own.client.translate(line))

    with ThreadPoolExecutor(clients, initializer=lambda: setattr(own, "client", Client(port))) as pool:
        return list(pool.map(ask, lines))


def _spread(seconds: Iterable[float]) -> list[float]:
    return [float(value) for value in 1000 * np.percentile(list(seconds), [50, 99])]


def _command(store: Path, lines: Sequence[str]) -> tuple[list[str], float]:
    (file := store.with_name("lines.txt")).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    command = [*KNNMT, "translate", str(store), "-i", str(file), "--json"]
    done, seconds = report.timed(lambda: subprocess.run(command, capture_output=True, check=True))
    return [json.loads(line)["text"] for line in done.stdout.splitlines()], seconds


def throughput(data: Corpora) -> None:
    """1,000 test lines from 32 clients, beside the command on a file (less its start-up), and 200 from one client"""
    lines = data.test("it")[0]
    with _copy(data) as store, serving(store) as (_, port):
        start_up = min(_command(store, ["Open the file now."])[1] for _ in range(2))
        _asked(port, _short(data, 64), CLIENTS)
        rows: list[tuple[object, ...]] = []
        for _ in range(2):
            expected, seconds = _command(store, lines)
            rows.append(("the command", (rate := len(lines) / (seconds - start_up)), 1.0, "", "", ""))
            for clients, step in ((CLIENTS, 1), (1, 5)):
                found, seconds = report.timed(lambda c=clients, step=step: _asked(port, lines[::step], c))
                differing = sum(text != same for (text, _), same in zip(found, expected[::step], strict=True))
                own, spread = len(found) / seconds, _spread(each for _, each in found)
                rows.append((f"{clients} client(s)", own, own / rate, *spread, differing))
    report.table(["sender", "sentences/s", "of the command's", "p50 ms", "p99 ms", "unlike the command's"], rows)


def latency(data: Corpora) -> None:
    """one client beside the Python call, in turns; and short requests while one of 2,000 lines runs"""
    short, lines = _short(data, 100), data.test("it", 200)[0]
    document = [pair.source for domain in ("medical", "law") for pair in data.pairs(domain, "test", DOCUMENT // 2)]
    with _copy(data) as store, serving(store) as (_, port), translate.Translator.open(store) as translator:
        client = Client(port)
        ways = [lambda line: translator.translate([line]), client.translate]
        for way, line in itertools.product(ways, lines + short):  # Both remember words.
            way(line)
        python, served = np.array([[_after_rest(way, line) for way in ways] for line in lines]).T
        alone = {line: _after_rest(client.translate, line) for line in short}
        with ThreadPoolExecutor(1) as pool:
            long, beside = pool.submit(report.timed, lambda: Client(port).translate(document)), []
            for line in itertools.takewhile(lambda _: not long.done(), itertools.cycle(short)):
                beside.append((line, _after_rest(client.translate, line, rest=0.25)))
    rows = [("the Python call", python), ("one client", served), ("their difference", served - python)]
    rows += [("short, alone", alone.values()), ("short, beside the document", [each for _, each in beside])]
    report.table(["request", "p50 ms", "p99 ms"], ((name, *_spread(seconds)) for name, seconds in rows))
    ratios = np.percentile([seconds / alone[line] for line, seconds in beside], [50, 99, 100])
    print(
        "\nA sentence beside the document, in times its own time alone: p50 {:.1f}, p99 {:.1f}, most {:.1f}.".format(
            *ratios
        )
    )
    print(f"The document took {long.result()[1]:.0f} s, with {len(beside)} short requests meanwhile.")


def _after_rest(ask: Callable[[str], object], line: str, rest: float = 0.01) -> float:
    time.sleep(rest)  # The other process's threads stop spinning.
    return report.timed(lambda: ask(line))[1]


@contextlib.contextmanager
def _meanwhile(works: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Repeat each work on a thread of its own."""
    stop = threading.Event()

    def repeat(work: Callable[[], object]) -> None:
        while not stop.is_set():
            work()

    with ThreadPoolExecutor(max(1, len(works))) as pool:
        loops = [pool.submit(repeat, work) for work in works]
        try:
            yield
        finally:
            stop.set()
    for loop in loops:
        loop.result()


def corrections(data: Corpora) -> None:
    """200 corrections, each checked by the next request, while 0 or 32 clients translate without a pause"""
    sources, lines = _short(data, 50), itertools.cycle(data.test("it")[0])

    def correct(port: int, own: Sequence[str], label: str) -> list[tuple[float, bool]]:
        client, found = Client(port), []
        for number, source in enumerate([*own] * 4):
            wording = f"Die Fassung {number} von {label}."
            seconds = report.timed(lambda q=source, s=wording: client.ok("/suggest", q=q, s=s))[1]
            found.append((seconds, client.translate(source) == wording))
            time.sleep(0.1)
        return found

    def row(port: int, load: int, writers: int) -> tuple[object, ...]:
        done: list[str] = []
        works = [lambda c=client: done.append(c.translate(next(lines))) for client in map(Client, [port] * load)]
        with _meanwhile(works), ThreadPoolExecutor(writers) as pool:
            parts = pool.map(lambda at: correct(port, sources[at::writers], f"{load}/{writers}"), range(writers))
            found, seconds = report.timed(lambda: list(itertools.chain(*parts)))
        used = f"{sum(used for _, used in found)} of {len(found)}"
        return load, writers, *_spread(each for each, _ in found), used, len(done) / seconds

    with _copy(data) as store, serving(store) as (_, port):
        columns = ["translating clients", "correcting clients", "p50 ms", "p99 ms", "used at once", "sentences/s"]
        report.table(columns, (row(port, *case) for case in ((0, 1), (CLIENTS, 1), (CLIENTS, 4))))


def kills(data: Corpora) -> None:
    """`kill -9` at 50 random moments while four clients correct; the next server must have all that was acknowledged"""
    chance, numbers, wrong = random.Random(0), itertools.count(), 0
    acknowledged: list[tuple[str, str]] = []
    possible: dict[str, set[str]] = {}  # A source's last acknowledged wording, and any sent since.

    def correct(port: int, writer: int) -> None:
        with contextlib.suppress(OSError, HTTPException):
            client = Client(port)
            for number in numbers:
                source, wording = f"Open drawer {number % 40} of desk {writer}.", f"Öffne Fach {number}."
                possible.get(source, set()).add(wording)
                client.ok("/suggest", q=source, s=wording)
                acknowledged.append((source, wording))
                possible[source] = {wording}

    with _copy(data) as store:
        for turn in range(KILLS + 1):
            with serving(store) as (process, port), ThreadPoolExecutor(4) as pool:
                found = Client(port).translate(list(possible))
                wrong += sum(text not in own for text, own in zip(found, possible.values(), strict=True))
                writers = [pool.submit(correct, port, writer) for writer in range(4 * (turn < KILLS))]
                time.sleep(chance.uniform(0.05, 1.0))
                process.kill()
                for writer in writers:
                    writer.result()
        stored = {(pair.source, pair.target) for pair in translate.search(store, "Open drawer")}
        with kvstore.Store.open(store) as opened:
            row = KILLS, len(acknowledged), len(set(acknowledged) - stored), wrong, len(opened.verify())
    report.table(["kills", "acknowledged", "lost", "outdated answers", "damaged files"], [row])


class _Customer:
    """Knows what it has stored. All customers correct the same few sources, so that a leak would show."""

    def __init__(self, number: int, shared: dict[str, str], unseen: Sequence[str]) -> None:
        self.number, self.key, self._shared, self._unseen = number, f"key-of-customer-{number:04}", shared, unseen
        self._own: dict[str, str] = {}
        self._chance = random.Random(number)

    def request(self, client: Client) -> Counter[str]:
        client.key, kinds = self.key, {"stored": 70, "new": 10, "correct": 8, "refused": 7, "explain": 2.5, "remove": 2}
        (kind,) = self._chance.choices([*kinds, "search"], [*kinds.values(), 0.5])
        (status, answer), right = getattr(self, f"_{kind}")(client, self._chance.choice(list(self._shared)))
        leaks = {int(number) for number in _MARK.findall(json.dumps(answer))} - {self.number}
        return Counter({kind: 1, "5xx": status >= 500, "leaks": len(leaks), "wrong answers": not right})

    def _stored(self, client: Client, source: str) -> tuple[Any, bool]:
        reply = client.post("/translate", q=source)
        return reply, reply[1].get("translatedText") == (self._shared | self._own)[source]

    def _new(self, client: Client, source: str) -> tuple[Any, bool]:
        q = self._chance.choice([f"{source} again", self._chance.choice(self._unseen)])
        return (reply := client.post("/translate", q=[q], format=self._chance.choice(["text", "html"]))), reply[
            0
        ] == 200

    def _correct(self, client: Client, source: str) -> tuple[Any, bool]:
        self._own[source] = f"{self._shared[source]} Kunde{self.number}q {self._chance.randrange(3)}"
        return (reply := client.post("/suggest", q=source, s=self._own[source])), reply[0] == 200

    def _refused(self, client: Client, source: str) -> tuple[Any, bool]:
        fault, status = self._chance.choice([({"api_key": "wrong"}, 403), ({"target": "xx"}, 400), ({"q": 1}, 400)])
        return (reply := client.post("/translate", **{"q": source} | fault)), reply[0] == status

    def _explain(self, client: Client, source: str) -> tuple[Any, bool]:
        return (reply := client.post("/explain", q=f"{source} now", pairs=64)), reply[0] == 200

    def _remove(self, client: Client, source: str) -> tuple[Any, bool]:
        reply = client.post("/pairs/remove", q=source)
        return reply, reply[0] == (200 if self._own.pop(source, None) else 404)

    def _search(self, client: Client, source: str) -> tuple[Any, bool]:
        reply = client.post("/pairs/search", q=" Kunde", limit=1000)
        used = {p["source"]: p["target"] for p in reply[1].get("pairs", ()) if p["tags"] and not p["corrected"]}
        return reply, used == self._own


def _megabytes(process: subprocess.Popen[str]) -> list[int]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return [int(status[name].split()[0]) * 1024 // 10**6 for name in ("VmRSS", "RssAnon")]


def mixed(data: Corpora) -> None:
    """20,000 requests of every kind from 100 customers on 20 connections, while another process compacts"""
    pairs = [pair for pair in data.pairs("it", "train", 2000) if 3 <= len(pair.source.split()) <= 5][:12]
    counts, connections = Counter[str](), 20

    def compact() -> None:
        with kvstore.Store.open(store) as opened:
            opened.compact(timeout=None)
        counts["compactions"] += 1
        time.sleep(20)

    def visit(at: int) -> Counter[str]:
        client, own = Client(port), itertools.cycle(customers[at::connections])
        return sum((next(own).request(client) for _ in range(MIXED // connections // 10)), Counter())

    def tenth(number: int) -> tuple[object, ...]:
        with ThreadPoolExecutor(connections) as pool:
            found, seconds = report.timed(lambda: sum(pool.map(visit, range(connections)), Counter()))
        counts.update(found)
        return number * MIXED // 10, seconds, *(counts[name] for name in names), *_megabytes(process)

    with _copy(data) as store:
        shared: dict[str, str] = {}
        unseen = _short(data, 200)
        customers = [_Customer(number, shared, unseen) for number in range(CUSTOMERS)]
        entries = (f"[c{c.number}]\nkey = '{c.key}'\ntags = ['customer{c.number}q']\nwrite = true\n" for c in customers)
        (keys := store.with_name("keys.toml")).write_text("".join(entries))
        with serving(store, "--keys", keys) as (process, port), _meanwhile([compact]):
            shared |= {pair.source: Client(port, customers[0].key).translate(pair.source) for pair in pairs}
            names = "compactions", "5xx", "leaks", "wrong answers"
            report.table(["requests", "seconds", *names, "resident MB", "without files"], map(tenth, range(1, 11)))
            process.terminate()
            print(f"\n{dict(counts)}\nThe server's log: {process.communicate()[1]!r}")


if __name__ == "__main__":
    run(__doc__, {work.__name__: work for work in (throughput, latency, corrections, kills, mixed)})
