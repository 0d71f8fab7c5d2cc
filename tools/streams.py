"""Input that is translated as it arrives, JSON Lines, and output files that appear whole."""

import json
import os
import queue
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

WINDOW = 2048  # Lines sorted by length together.
_PAUSE = 0.02  # Seconds without input after which a pipe's lines so far are translated.


def arrivals(lines: Iterator[str]) -> Iterator[list[str]]:
    """Group the lines that are already waiting, so that a file gets full batches and a dialogue prompt replies."""
    waiting: queue.Queue[str | Exception | None] = queue.Queue(WINDOW)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    group: list[str] = []
    while True:
        try:
            item = waiting.get(timeout=_PAUSE if group else None)
        except queue.Empty:
            yield group
            group = []
            continue
        if isinstance(item, Exception):
            raise item
        if item is not None:
            group.append(item)
        if group and (item is None or len(group) == WINDOW):
            yield group
            group = []
        if item is None:
            return


def standard_input() -> IO[bytes]:
    """A reader of our own: Python aborts at exit if a thread is still blocked on `sys.stdin`."""
    return os.fdopen(os.dup(sys.stdin.fileno()), "rb")


def json_line(record: Mapping[str, Any]) -> bytes:
    line = json.dumps(record, ensure_ascii=False)
    for separator in "\x85\u2028\u2029":  # Some readers end a line at these.
        line = line.replace(separator, f"\\u{ord(separator):04x}")
    return f"{line}\n".encode()


def write_json_lines(records: Iterable[Mapping[str, Any]], path: Path | None = None) -> None:
    """Write a line of UTF-8 JSON per record to `output(path)`."""
    with output(path) as stream:
        for record in records:
            stream.write(json_line(record))
        stream.flush()


@contextmanager
def output(path: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, or a file that replaces `path` only if the block succeeds."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    else:
        with replacing(path) as draft, draft.open("wb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path that is durably renamed to `path` if the block succeeds."""
    import kvstore

    path = path.resolve()
    if not path.parent.is_dir():
        raise click.ClickException(f"The folder {path.parent} does not exist; create it first.")
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        yield Path(folder, path.name)
        kvstore.publish(Path(folder, path.name), path)
