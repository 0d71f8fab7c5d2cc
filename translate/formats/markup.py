"""Parsing XML safely, and turning the inline codes of TMX and XLIFF into text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from lxml import etree

from translate.errors import InputError
from translate.text import placeholders

Element = Any  # lxml ships no annotations.

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

# Nothing outside the document is read, and libxml2's limits on depth, size and expansion stay on.
_SAFE: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "load_dtd": False}
_LIMITS = "elements may nest 256 deep, a text may take 10 MB, and entities may not multiply its size"
_ENDS = {"ept": "bpt", "ex": "bx", "ec": "sc"}


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


@contextmanager
def _syntax_errors(name: object) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        if re.search("XML_PARSE_HUGE|[Rr]esource limit|amplification", error.msg):
            raise InputError(f"{name}, line {error.lineno}: past a limit on XML ({_LIMITS}).") from error
        raise InputError(f"{name} is not well-formed XML: {error.msg}.") from error


def _check_root(root: Element, expected: str, name: object) -> None:
    if local_name(root) != expected:
        raise InputError(f"{name} is not {expected.upper()}: its root element is <{local_name(root)}>.")


def parse(data: bytes, root: str, name: object) -> Element:
    with _syntax_errors(name):
        element = etree.fromstring(data, etree.XMLParser(**_SAFE))
    _check_root(element, root, name)
    return element


def stream(file: IO[bytes], root: str, units: list[str], name: object) -> Iterator[Element]:
    """Yield each complete element named in `units`, then free it and everything before it."""
    with _syntax_errors(name):
        parser = etree.iterparse(file, tag=[f"{{*}}{unit}" for unit in units], **_SAFE)
        for _, element in parser:
            yield element
            element.clear(keep_tail=True)
            for node in (element, *element.iterancestors()):
                while (parent := node.getparent()) is not None and node.getprevious() is not None:
                    del parent[0]
        _check_root(parser.root, root, name)


class Inline(NamedTuple):
    """A run of text, or the stand-in for a code: a whole `element`, or its start or end tag."""

    text: str
    element: Element = None
    edge: str = ""  # "start", "end", or "" for the whole element


class Codes:
    """Names the codes of one source, then gives its translation's codes the same names.

    A code that holds a placeholder or a tag is written as that; others as <g1>...</g1> and <x1/>.
    """

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._closers: dict[tuple[str, str], str] = {}

    def pair(self, source: Element, target: Element | None) -> tuple[str, str]:
        return self.text(source), "" if target is None else self.text(target)

    def text(self, element: Element) -> str:
        """The element's content, or "" if it holds nothing but codes."""
        if not len(element):
            return element.text or ""
        parts = self.parts(element)
        return "".join(part.text for part in parts) if has_text(parts) else ""

    def parts(self, element: Element) -> list[Inline]:
        self._unnamed = 0
        return list(self._walk(element))

    def _walk(self, element: Element) -> Iterator[Inline]:
        yield Inline(element.text or "")
        for child in element:
            kind = local_name(child)
            if kind == "mrk" and _deleted(child):
                pass
            elif kind in ("g", "pc"):
                opener = self._name(child, "g", "<g{}>")
                yield Inline(opener, child, "start")
                yield from self._walk(child)
                yield Inline(opener.replace("<", "</"), child, "end")
            elif kind in ("mrk", "hi") and not _protected(child):
                yield from self._walk(child)
            elif kind == "cp":
                yield Inline(_character(child))
            elif kind not in ("", "sm", "em"):
                yield Inline(self._code(child, kind), child)
            yield Inline(child.tail or "")

    def _code(self, code: Element, kind: str) -> str:
        native = _native(code)
        link = code.get("i") or code.get("rid") or code.get("startRef") or code.get("id") or ""
        if kind in _ENDS:
            return native or self._closers.get((_ENDS[kind], link)) or self._name(code, kind, "<x{}/>")
        if kind in _ENDS.values():
            opener = self._name(code, kind, native or "<g{}>")
            if not native and opener.startswith("<g"):
                self._closers[kind, link] = opener.replace("<", "</")
            return native or opener
        name = self._name(code, kind, native or "<x{}/>")
        return native or name

    def _name(self, code: Element, kind: str, form: str) -> str:
        key = code.get("x") or code.get("id") or code.get("i") or code.get("startRef") or code.get("mid")
        if key is None:  # Codes without ids correspond by position.
            self._unnamed += 1
            key = f"#{self._unnamed}"
        name = form.format(len(self._names) + 1) if form in ("<g{}>", "<x{}/>") else form
        return self._names.setdefault((kind, key), name)


def has_text(parts: list[Inline]) -> bool:
    return any(part.element is None and part.text.strip() for part in parts)


def _deleted(mark: Element) -> bool:
    """Whether a mark holds a tracked deletion of Trados or memoQ."""
    return mark.get("mtype") == "x-sdl-deleted" or mark.get("{MQXliff}tctype") == "del"


def _protected(mark: Element) -> bool:
    return mark.get("mtype") == "protected" or mark.get("translate") == "no"


def _native(code: Element) -> str:
    """What a code stands for, if the masker would take that as one placeholder."""
    for text in (None if len(code) else code.text, code.get("equiv-text"), code.get("equiv"), code.get("disp")):
        if text and placeholders(text) == [text]:
            return text
    return ""


def _character(point: Element) -> str:
    """The character of an XLIFF 2 <cp>, which stands for one that XML cannot hold."""
    try:
        return chr(int(point.get("hex", ""), 16)).encode().decode()
    except (ValueError, OverflowError):
        return "\ufffd"
