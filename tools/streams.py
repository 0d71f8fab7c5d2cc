"""Input that is translated as it arrives, JSON Lines, and where output goes."""

import json
import os
import queue
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any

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


def output(path: Path | None) -> AbstractContextManager[IO[bytes]]:
    """Standard output, or `path` as `translate.formats.written` writes it."""
    if path is None:
        return nullcontext(sys.stdout.buffer)
    from translate.formats import written

    return written(path)
