"""Editing an XML document in place, so that the bytes outside the edits stay as they were."""

import codecs
import re
from collections.abc import Callable
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from translate.errors import InputError

from .markup import Element

_START_TAG = re.compile(rb"""<[^\s/>]++(?:[^"'>]++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BYTE_ORDER = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"<\0": "utf-16-le"}


class Extent(NamedTuple):
    """Where an element starts and ends, and where its content does, in the document as UTF-8."""

    start: int
    content: int
    content_end: int
    end: int


class Document:
    """The text of a parsed document. lxml knows no offsets, so expat supplies them."""

    def __init__(self, data: bytes, root: Element, name: object) -> None:
        self._encoding = _BYTE_ORDER.get(data[:2], root.getroottree().docinfo.encoding)
        self._edits: list[tuple[int, int, str]] = []
        try:
            self._data = data.decode(self._encoding).encode()
            self.extents = dict(zip(root.iter("*"), self._measure(), strict=True))
        except (LookupError, ValueError, expat.ExpatError) as error:
            raise InputError(f"Cannot edit {name} in place: {error}.") from error

    def _measure(self) -> list[Extent]:
        parser = expat.ParserCreate("UTF-8")
        extents: list[Extent] = []
        unclosed: list[int] = []

        def start(*_: object) -> None:
            tag = _START_TAG.match(self._data, parser.CurrentByteIndex)
            if tag is None:
                raise ValueError("an entity holds markup; expand the entities first")
            unclosed.append(len(extents))
            extents.append(Extent(tag.start(), tag.end(), tag.end(), tag.end()))

        def end(_: str) -> None:
            extent = extents[index := unclosed.pop()]
            if not self._data.endswith(b"/>", 0, extent.content):
                at = parser.CurrentByteIndex
                extents[index] = extent._replace(content_end=at, end=self._data.index(b">", at) + 1)

        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.Parse(self._data, True)
        return extents

    def text(self, start: int, end: int) -> str:
        return self._data[start:end].decode()

    def tags(self, element: Element) -> tuple[str, str]:
        """The element's start and end tag as written, made separate if it closes itself."""
        extent = self.extents[element]
        start = self.text(extent.start, extent.content)
        if extent.content < extent.end:
            return start, self.text(extent.content_end, extent.end)
        return start[:-2].rstrip() + ">", f"</{start[1:-2].split()[0]}>"

    def indent(self, element: Element) -> str:
        """The line break and indentation before an element, if it starts a line."""
        start = self.extents[element].start
        found = re.search(rb"\r?\n[ \t]*\Z", self._data[max(start - 200, 0) : start])
        return found[0].decode() if found else ""

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def insert(self, at: int, text: str) -> None:
        """Texts that are inserted at one place keep their order."""
        self.replace(at, at, text)

    def set_attributes(self, element: Element, values: dict[str, str]) -> None:
        extent = self.extents[element]
        self.replace(extent.start, extent.content, with_attributes(self.text(*extent[:2]), values))

    def edited(self, start: int, end: int, edits: list[tuple[int, int, str]]) -> str:
        """A stretch of the document with edits applied."""
        parts = []
        for first, last, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self.text(start, first), text]
            start = last
        return "".join(parts) + self.text(start, end)

    def to_bytes(self) -> bytes:
        return self.edited(0, len(self._data), self._edits).encode(self._encoding, "xmlcharrefreplace")


def escaped(text: str, spell: Callable[[re.Match[str]], str] | str = "") -> str:
    """Text as XML content. `spell` replaces the characters that XML cannot hold."""
    return _NOT_XML.sub(spell, escape(text, {"\r": "&#13;"}))


def with_attributes(start_tag: str, values: dict[str, str]) -> str:
    tag = _ATTRIBUTE.sub(lambda found: "" if found[1] in values else found[0], start_tag)
    close = "/>" if tag.endswith("/>") else ">"
    added = "".join(f" {name}={quoteattr(value)}" for name, value in values.items())
    return tag.removesuffix(close) + added + close
