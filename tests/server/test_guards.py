import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

import kvstore
import translate
from tests.support.serving import Client
from tests.translation import tiny
from translate.decoding.admission import Admission
from translate.decoding.scheduling import Agenda
from translate.server import lanes, listening, refusals
from translate.server.desk import Desk

from .conftest import running, until

SOURCE, TARGET = tiny.PAIRS[0]
DOCUMENT = [f"{first} {second}".replace(".", "") for first in tiny.UNSEEN[:6] for second in tiny.UNSEEN[:5]]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://example.org"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"host": "example.org", "origin": "http://example.org", "sec-fetch-site": "same-origin"},
        {"host": "localhost.example.org"},
    ],
    ids=str,
)
def test_another_site_can_neither_read_nor_write(client, headers):
    form = urlencode({"q": SOURCE, "s": "Fremd.", "source": "en", "target": "de"})
    for method, route in (("POST", "/suggest"), ("POST", "/pairs/search"), ("GET", "/languages")):
        client.connection.request(method, route, form, headers)
        assert client.reply()[0] == 403
    assert client.translate(SOURCE) == TARGET


def test_its_own_page_and_allowed_names_pass(customers):
    client = customers["reader"]
    for host in (f"localhost:{client.port}", "[::1]", "MT.example.org"):
        client.connection.request("GET", "/health", headers={"host": host, "origin": f"https://{host}"})
        assert client.reply() == (200, {"status": "ok"})


def test_a_large_body_is_refused_unread_or_as_it_arrives(port):
    announced, chunked = Client(port), Client(port)
    announced.connection.request("POST", "/translate", headers={"content-length": str(refusals.BODY_BYTES + 1)})
    chunked.connection.request("POST", "/translate", iter([b" " * refusals.BODY_BYTES, b" "]))
    assert announced.reply()[0] == chunked.reply()[0] == 413


@pytest.mark.parametrize(("limit", "value"), [("REQUESTS", 1), ("HELD_BYTES", 10_000)])
def test_a_full_queue_refuses_until_it_has_room(client, monkeypatch, limit, value):
    entered, go, padding = threading.Event(), threading.Event(), " " * (refusals.SMALL_BYTES + 6000)
    monkeypatch.setattr(refusals, limit, value)
    monkeypatch.setattr(Desk, "search", lambda *_: entered.set() or (go.wait() and []))
    (first := Client(client.port)).send("/pairs/search", padding=padding)
    entered.wait()
    status = client.post("/translate", q=SOURCE, padding=padding)[0]
    go.set()
    assert (status, first.reply()[0]) == (429, 200)
    assert client.translate(SOURCE, padding=padding) == TARGET


def test_a_sentence_passes_a_document_whose_client_then_leaves_at_no_cost(served, monkeypatch):
    go, calls, read, add, admit = threading.Event(), [], [], Agenda.add, Admission.__init__
    monkeypatch.setattr(lanes.Lanes, "give_way", lambda _: go.wait())
    with running([served]) as port:
        monkeypatch.setattr(Agenda, "add", lambda self, tasks: calls.append(add(self, tasks)) or calls[-1])
        monkeypatch.setattr(Admission, "__init__", lambda self, orders: read.extend(orders) or admit(self, orders))
        try:
            (long := Client(port)).send("/translate", q=DOCUMENT)
            until(lambda: calls)
            assert Client(port).translate("Short words")
            long.connection.close()
            until(calls[0].ended.is_set)
        finally:
            go.set()
    assert {order.piece.text for order in read} == {"Short words"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host=0.0.0.0"], "give --keys"),
        (["--allow-host=mt.example.org"], "needs --keys"),
        (["--keys=keys.toml", "--tag=a"], "leave out --tag"),
        (["--keys=missing.toml"], "missing.toml"),
        (["--port=0", "--beam=0", "--device=cpu"], "beam must be"),
    ],
)
def test_the_command_refuses_what_is_unsafe_or_wrong(knnmt, served, options, cause):
    knnmt("serve", served, *options, fails=cause)


def test_the_command_names_a_port_that_is_taken(knnmt, served, port):
    knnmt("serve", served, f"--port={port}", fails="Choose another")


def test_sigterm_finishes_what_was_accepted(knnmt, store, monkeypatch):
    def refuses(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port))

    def visit(port):
        with kvstore.Store.open(store) as opened, opened.writer():
            try:
                (client := Client(port)).send("/suggest", q=SOURCE, s="Zuletzt.")
                assert Client(port).translate(SOURCE) == TARGET  # So the correction has been read, too.
            finally:
                os.kill(os.getpid(), signal.SIGTERM)
            until(lambda: refuses(port))
        return client.reply()

    def listen(sock):
        url = real(sock)
        visits.append(pool.submit(visit, sock.getsockname()[1]))
        return url

    visits, real = [], listening.listen
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    monkeypatch.setattr(listening, "listen", listen)
    for setting in ("gc.freeze", "sys.setswitchinterval"):
        monkeypatch.setattr(setting, lambda *_: None)
    try:
        with ThreadPoolExecutor(1) as pool:
            said = knnmt("serve", store, "--port=0", "--device=cpu").stderr
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert visits[0].result() == (200, {"success": True})
    assert said.startswith("Serving en to de at http://127.0.0.1:")
    assert translate.search(store, "Zuletzt.")
