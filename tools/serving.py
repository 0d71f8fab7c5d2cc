"""The `knnmt serve` command."""

import ctypes
import gc
import importlib.util
import logging
import platform
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options
from .console import say

if TYPE_CHECKING:
    from translate.server.keys import Keys

_SWITCH_SECONDS = 0.0005  # A lane needs the interpreter back after every kernel, and would wait 5 ms each time.
_M_ARENA_MAX, _ARENAS = -8, 4  # glibc gives threads heaps of their own, and each keeps the most that it ever held.


@click.command()
@click.argument("stores", metavar="STORE...", type=options.PATH, nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs --keys.")
@click.option("--port", type=click.IntRange(0, 65535), default=5000, help="0 takes a free one.")
@click.option("--keys", "keys_file", type=options.PATH, help="A TOML file of API keys, with their tags and glossaries.")
@click.option("--allow-host", "names", metavar="NAME", multiple=True, help="Answer to this host name too. Repeatable.")
@click.option("--read-only", is_flag=True, help="Refuse corrections.")
@options.decoding
def serve(
    stores: tuple[Path, ...],
    host: str,
    port: int,
    keys_file: Path | None,
    names: tuple[str, ...],
    read_only: bool,
    glossary: Path | None,
    tags: tuple[str, ...],
    all_tags: bool,
    **settings: Any,
) -> None:
    """Answer LibreTranslate's API, and learn from each correction."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise click.ClickException(
            "The server needs the `serve` extra; in the project's folder: pip install '.[serve]'"
        )
    if names and not keys_file:
        raise click.UsageError("--allow-host lets other machines in, so it needs --keys.")
    if any(set(name) & set(":/*") for name in names):
        raise click.UsageError("--allow-host takes a bare name, such as mt.example.org.")
    keys = _keys(keys_file, glossary, tags, all_tags, read_only)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _ARENAS)
    from translate.server import listening
    from translate.server.service import Service

    with listening.bound(host, port, keys) as sock, Service(stores, keys, **settings) as service:
        server = listening.server(service, [host, *names])
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes what it cannot parse.
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection would otherwise stop every request to walk the libraries' objects.
        for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises the signal again when it has finished.
            signal.signal(number, server.handle_exit)
        pairs = ", ".join(" to ".join(desk.languages) for desk in service.desks)
        say(f"Serving {pairs} at {listening.listen(sock)}")
        server.run([sock])


def _keys(path: Path | None, glossary: Path | None, tags: tuple[str, ...], all_tags: bool, read_only: bool) -> "Keys":
    from translate.server.keys import Customer, Keys
    from translate.settings import checked_tags

    if path and (tags or all_tags):
        raise click.UsageError("With --keys, each key's tags come from that file; leave out --tag and --all-tags.")
    if path:
        return Keys.read(path, glossary, read_only)
    write = not (read_only or all_tags)  # Among all tags' wordings, a correction need not win.
    return Keys(anyone=Customer(checked_tags(tags, all_tags), glossary, write, all_tags))
