"""Output files, which appear whole and are compressed as their names say."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import kvstore
from translate.errors import InputError

from .files import OPENERS, FilePath

_MOST_LINKS = 40  # As the kernel follows.


def _descriptor(path: Path) -> int | None:
    """Which of this process's open files a name such as /dev/stdout stands for."""
    for _ in range(_MOST_LINKS):
        path = path.parent.resolve() / path.name
        if found := re.fullmatch(rf"(?:/dev|/proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d+)", str(path)):
            return int(found[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def written(path: FilePath) -> Iterator[IO[bytes]]:
    """Standard output for "-", a device or open file as it stands, or a file that replaces `path` on success."""
    with ExitStack() as stack:
        stream = stack.enter_context(_raw(Path(path)))
        opener = OPENERS.get(Path(path).suffix.lower())
        yield stack.enter_context(opener(stream, "wb")) if opener else stream


@contextmanager
def _raw(path: Path) -> Iterator[IO[bytes]]:
    descriptor = 1 if str(path) == "-" else _descriptor(path)
    if descriptor == 1:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif descriptor is not None:  # To open it by name would empty the file that it was redirected to.
        with os.fdopen(descriptor, "wb", closefd=False) as stream:
            yield stream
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
    path = path.resolve()
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist; create it first.")
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        yield Path(folder, path.name)
        kvstore.publish(Path(folder, path.name), path)
