"""Opening files, compressed or not, and reading them as text."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import webencodings

from translate.errors import InputError

MAX_LINE_BYTES = 1 << 20
MAX_DOCUMENT_MIB = 256  # Of a file that is read whole.
UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_CHUNK = 1 << 16
_NAME_IT = "name the file's encoding, as in --encoding windows-1252, or save it in UTF-8"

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


def _too_long(name: object, number: int) -> InputError:
    return InputError(f"{name}, line {number}: longer than the limit of 1 MiB; split the line.")


def check_line_ends(first: str, name: object) -> None:
    if not first.endswith("\n") and "\r" in first[:-1] and "\0" not in first:
        raise InputError(f"{name}: lines end in a carriage return alone; save it with LF or CRLF.")


def raw_lines(stream: IO[bytes], name: object) -> Iterator[tuple[int, bytes]]:
    """Numbered lines with their endings. An over-long one is refused before it is read in full."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES + 2), b""), 1):
        if len(line) > MAX_LINE_BYTES and len(line.removesuffix(b"\n").removesuffix(b"\r")) > MAX_LINE_BYTES:
            raise _too_long(name, number)
        if number == 1:
            check_line_ends(line.decode("latin-1"), name)
        yield number, line


def encoding_named(label: str | None) -> webencodings.Encoding:
    """By the names that browsers know. UTF-8 if none is given."""
    found = webencodings.lookup(label or "utf-8") or webencodings.lookup((label or "").replace("-", ""))
    if found is None or found.name == "replacement":
        raise InputError(f"Unknown encoding {label!r}; use a name such as utf-8, utf-16, windows-1252 or shift_jis.")
    return found


def undecodable(error: UnicodeDecodeError, name: object, number: int, remedy: str = _NAME_IT) -> InputError:
    """`number` is the line on which the bytes that were being decoded begin."""
    number += error.object.count(b"\n", 0, error.start)
    encoding = "the encoding that it was read in" if error.encoding == "charmap" else error.encoding.upper()
    return InputError(f"{name}, line {number}: byte {error.object[error.start]:#04x} is not {encoding}; {remedy}.")


def without_nul(text: str, name: object, number: int) -> str:
    if "\0" in text:
        number += text.count("\n", 0, text.index("\0"))
        raise InputError(f"{name}, line {number}: holds a NUL byte; if it is text in UTF-16, give --encoding utf-16.")
    return text


class Text(NamedTuple):
    """A whole file, which can be written again as it was encoded."""

    text: str
    name: object
    encoding: webencodings.Encoding
    has_mark: bool

    @property
    def is_unicode(self) -> bool:
        return bool(self.encoding.name.startswith("utf"))

    def encoded(self, text: str, errors: str = "strict") -> bytes:
        try:
            return bytes(webencodings.encode("\ufeff" * self.has_mark + text, self.encoding, errors))
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.name}: its encoding {self.encoding.name} cannot hold {error.object[error.start]!r}; "
                "save it in UTF-8 first."
            ) from error


def read_whole(path: FilePath) -> bytes:
    with opened(path) as stream:
        data = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), MAX_DOCUMENT_MIB + 1))
    if len(data) > MAX_DOCUMENT_MIB << 20:
        raise InputError(f"{path} is larger than the limit of {MAX_DOCUMENT_MIB} MiB; split it.")
    return data


def read_text(path: FilePath, encoding: str | None = None) -> Text:
    data = read_whole(path)
    try:
        text, used = webencodings.decode(data, encoding_named(encoding), "strict")
    except UnicodeDecodeError as error:
        raise undecodable(error, path, 1) from error
    return Text(without_nul(text, path, 1), path, used, data.startswith((codecs.BOM_UTF8, *UTF16_MARKS)))


def read_lines(source: FilePath | IO[bytes], encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a file or binary stream as they arrive. Only a line feed ends a line.

    A byte order mark decides the encoding; without one it is `encoding`, or UTF-8.
    """
    if isinstance(source, str | os.PathLike):
        with opened(source) as stream:
            yield from _lines(stream, source, encoding)
    else:
        yield from _lines(source, getattr(source, "name", "input"), encoding)


def _lines(stream: IO[bytes], name: object, encoding: str | None) -> Iterator[str]:
    decoder = webencodings.IncrementalDecoder(encoding_named(encoding), "strict")
    read, number, rest, chunk = getattr(stream, "read1", stream.read), 1, "", b"?"
    while chunk:
        chunk = read(_CHUNK)
        try:  # It would wait for three bytes to tell a mark, which a first line in a pipe need not have.
            text = decoder.decode(
                chunk, final=not chunk or (number == 1 and chunk[1:] in (b"", b"\n") and chunk[-1:] == b"\n")
            )
        except UnicodeDecodeError as error:
            raise undecodable(error, name, number) from error
        *lines, rest = (rest + without_nul(text, name, number)).split("\n")
        if number == 1 and not lines and (not chunk or len(rest) > MAX_LINE_BYTES):
            check_line_ends(rest, name)
        for line in [*lines, rest] if rest and (not chunk or len(rest) > MAX_LINE_BYTES + 1) else lines:
            if len(line := line.removesuffix("\r")) > MAX_LINE_BYTES:
                raise _too_long(name, number)
            yield line
            number += 1
