"""The syntax of PO files. polib loads a whole file and keeps no layout; this streams and keeps both."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from translate.errors import InputError

from .files import UTF16_MARKS, FilePath, encoding_named, opened, raw_lines, read_text, undecodable, without_nul

_STRING = re.compile(r'(msgctxt|msgid_plural|msgid|msgstr(?:\[\d{1,2}\])?)?\s*(?:"((?:[^"\\]++|\\.)*+)")?')
_ESCAPE = re.compile(r"((?:\\[0-3]?[0-7]{1,2}|\\x[0-9A-Fa-f]{1,2})+)|\\(.)")
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_QUOTING = str.maketrans({char: f"\\{letter}" for letter, char in _ESCAPES.items()} | {"\0": ""})


@dataclass
class Entry:
    """One message. Line numbers count from 1."""

    strings: dict[str, str] = field(default_factory=dict)  # By keyword, such as "msgstr[0]".
    flags: set[str] = field(default_factory=set)
    obsolete: bool = False
    top_line: int = 0  # Its very first, which may be a comment.
    flags_line: int = 0  # The last "#," line.
    first_line: int = 0  # The first "#|" line or keyword, before which flags belong.
    msgstr_line: int = 0
    last_line: int = 0

    @property
    def forms(self) -> list[str]:
        return [text for keyword, text in self.strings.items() if keyword.startswith("msgstr")]

    @property
    def is_header(self) -> bool:
        return self.strings.get("msgid") == "" and "msgctxt" not in self.strings and not self.obsolete


def quote(text: str) -> str:
    return f'"{text.translate(_QUOTING)}"'


class Parser:
    """Yields the entries of numbered lines, switching to the encoding that the header declares."""

    def __init__(self, path: FilePath, encoding: str | None = None) -> None:
        self.name, self.encoding = path, encoding_named(encoding).codec_info.name
        self._declared = False
        self.saved: Callable[[bytes], bytes] = bytes  # Turns `lines` into the bytes of the file.

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """The file's numbered lines. Those of UTF-16, whose syntax is not in ASCII, come as UTF-8."""
        with opened(self.name) as file:
            lines = raw_lines(file, self.name)
            if (first := next(lines, None)) and first[1].startswith(UTF16_MARKS):
                document, self.encoding, self._declared = read_text(self.name), "UTF-8", True
                self.saved = lambda data: document.encoded(data.decode())
                yield from enumerate(io.BytesIO(document.text.encode()), 1)
            elif first:
                yield from chain([first], lines)

    def entries(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Entry]:
        for block in _blocks(lines):
            self._read_charset(block)
            entry = self._entry(block)
            if entry.strings or entry.obsolete:
                yield entry

    def _read_charset(self, block: list[tuple[int, bytes]]) -> None:
        text = b"".join(line for _, line in block)
        found = (
            not self._declared
            and b"charset=" in text
            and re.search(rb"Content-Type:[^\\]{0,80}charset=([\w.:-]+)", text)
        )
        if found and found[1] != b"CHARSET" and re.search(rb'msgid\s*""\s*msgstr', text):
            self.encoding, self._declared = found[1].decode(), True
            try:
                b" ".decode(self.encoding)
            except (LookupError, ValueError):
                raise InputError(f"{self.name}: the header's charset {self.encoding} is not usable.") from None

    def _entry(self, block: list[tuple[int, bytes]]) -> Entry:
        entry, chunks, keyword = Entry(top_line=block[0][0]), dict[str, list[str]](), None
        for number, raw in block:
            line = self._decoded(raw, number).strip()
            if not line.startswith("#") or line.startswith("#|"):
                entry.first_line = entry.first_line or number
            if line.startswith("#,"):
                entry.flags.update(flag.strip() for flag in line[2:].split(","))
                entry.flags_line = number
            entry.obsolete |= line.startswith("#~ msgid")
            if line.startswith("#"):
                continue
            found = _STRING.fullmatch(line)
            if not found or found[1] in chunks or not (keyword := found[1] or keyword):
                raise InputError(f"{self.name}, line {number}: not valid PO syntax: {line[:60]!r}.")
            chunks.setdefault(keyword, []).append(_ESCAPE.sub(self._unescape, found[2] or ""))
            entry.last_line = number
            if keyword.startswith("msgstr"):
                entry.msgstr_line = entry.msgstr_line or number
        entry.strings = {keyword: "".join(texts) for keyword, texts in chunks.items()}
        entry.obsolete &= not chunks
        if chunks and not ("msgid" in chunks and entry.forms):
            raise InputError(f"{self.name}, line {entry.first_line}: the entry lacks a msgid or a msgstr.")
        return entry

    def _decoded(self, line: bytes, number: int) -> str:
        try:
            return without_nul(line.removeprefix(codecs.BOM_UTF8).decode(self.encoding), self.name, number)
        except UnicodeDecodeError as error:
            remedy = ["correct the header's charset"] * self._declared
            raise undecodable(error, self.name, number, *remedy) from error

    def _unescape(self, found: re.Match[str]) -> str:
        if found[2]:
            return _ESCAPES.get(found[2], found[0])
        codes = [int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in found[1].split("\\")[1:]]
        return bytes(codes).decode(self.encoding, "replace")


def _blocks(lines: Iterable[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    """Group lines by entry. One ends where anything but more of its msgstr follows."""
    block: list[tuple[int, bytes]] = []
    complete = False
    for number, line in lines:
        start = line.removeprefix(b"\xef\xbb\xbf").lstrip()
        if not start:
            continue
        start = start.removeprefix(b"#~").lstrip()
        if complete and not start.startswith((b'"', b"msgstr")):
            yield block
            block, complete = [], False
        complete |= start.startswith(b"msgstr")
        block.append((number, line))
    if block:
        yield block
