"""Opening files, compressed or not, and reading them line by line."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from translate.errors import InputError

MAX_LINE_BYTES = 1 << 20

FilePath = str | os.PathLike[str]

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def plain_name(path: FilePath) -> str:
    """The file's name without a compression suffix."""
    path = Path(path)
    return path.stem if path.suffix.lower() in OPENERS else path.name


def origin(path: FilePath) -> str:
    """How a store records where pairs came from: the absolute path, compressed or not, on one line."""
    name = str(Path(path).absolute().parent.resolve() / plain_name(path))
    return name.encode(errors="backslashreplace").decode().replace("\n", "\\n").replace("\t", "\\t")


def suffix(path: FilePath) -> str:
    """The suffix that names the file's format, such as ".tmx" for "a.TMX.gz"."""
    return Path(plain_name(path)).suffix.lower()


@contextmanager
def opened(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a file for reading, decompressing it if its suffix says so. Failures become `InputError`."""
    try:
        with OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def raw_lines(stream: IO[bytes], name: object) -> Iterator[tuple[int, bytes]]:
    """Numbered lines with their endings. An over-long one is refused before it is read in full."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 2), b""), 1):
        if len(line) > MAX_LINE_BYTES and len(line.removesuffix(b"\n").removesuffix(b"\r")) > MAX_LINE_BYTES:
            raise InputError(f"{name}, line {number}: longer than the limit of 1 MiB; split the line.")
        if number == 1 and not line.endswith(b"\n") and b"\r" in line[:-1] and b"\0" not in line:
            raise InputError(f"{name}: lines end in a carriage return alone; save it with LF or CRLF.")
        yield number, line


def decode(line: bytes, name: object, number: int, encoding: str = "UTF-8") -> str:
    """One line as text, without its ending or a byte order mark."""
    try:
        text = line.removeprefix(codecs.BOM_UTF8).decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}, line {number}: byte {error.object[error.start]:#04x} is not {encoding}; "
            f"save the file in the {encoding} encoding."
        ) from error
    if "\0" in text:
        raise InputError(f"{name}, line {number}: holds a NUL byte; save it as text in the UTF-8 encoding.")
    return text.removesuffix("\n").removesuffix("\r")


def read_lines(source: FilePath | IO[bytes]) -> Iterator[str]:
    """Yield the lines of a UTF-8 file or binary stream as they arrive. Only a line feed ends a line."""
    if isinstance(source, str | os.PathLike):
        with opened(source) as stream:
            yield from _lines(stream, source)
    else:
        yield from _lines(source, getattr(source, "name", "input"))


def _lines(stream: IO[bytes], name: object) -> Iterator[str]:
    for number, line in raw_lines(stream, name):
        if line != codecs.BOM_UTF8:
            yield decode(line, name, number)
