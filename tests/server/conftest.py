import contextlib
import shutil
import threading
import time

import pytest

import translate
from tests.support.serving import Client
from tests.translation.conftest import _log_to_pytest, checkpoints, knnmt, original, store, translator  # noqa: F401
from translate.server import listening
from translate.server.keys import Customer, Keys
from translate.server.service import Service

KEYS = {name: f"the-key-of-{name}-0123" for name in ("north", "south", "reader", "editor")}
CUSTOMERS = f"""\
[north]
key = "{KEYS["north"]}"
tags = ["north"]
glossary = "north.tsv"
write = true
[south]
key = "{KEYS["south"]}"
tags = ["south"]
write = true
[reader]
key = "{KEYS["reader"]}"
[editor]
key = "{KEYS["editor"]}"
tags = []
write = true
"""


@contextlib.contextmanager
def running(stores, keys=None, hosts=()):
    """The port of a server on a thread of this process."""
    keys = keys or Keys(anyone=Customer(write=True))
    with listening.bound("127.0.0.1", 0, keys) as sock, Service(stores, keys, device="cpu") as service:
        server = listening.server(service, hosts)
        listening.listen(sock)
        port, thread = sock.getsockname()[1], threading.Thread(target=server.run, args=([sock],))
        thread.start()
        try:
            yield port
        finally:
            server.should_exit = True
            thread.join()


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("It never happened.")


@pytest.fixture(scope="module")
def served(original, tmp_path_factory):  # noqa: F811
    """A store that the tests of one module share."""
    return shutil.copytree(original, tmp_path_factory.mktemp("served") / "store")


@pytest.fixture(scope="module")
def port(served):
    with running([served]) as found:
        yield found


@pytest.fixture
def client(port):
    with contextlib.closing((opened := Client(port)).connection):
        yield opened


@pytest.fixture(scope="module")
def customers(served):
    """A client for each key."""
    served.with_name("north.tsv").write_text("en\tde\nzebra\tSteppenpferd\n")
    (keys := served.with_name("keys.toml")).write_bytes(CUSTOMERS.replace("\n", "\r\n").encode("utf-8-sig"))
    translate.add(served, [("Shared by two.", "Von zweien geteilt.")], tags=["north", "south"], device="cpu")
    with running([served], Keys.read(keys), ["mt.example.org"]) as found:
        yield {name: Client(found, key) for name, key in KEYS.items()}
