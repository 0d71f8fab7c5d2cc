"""Parsing XML safely, and turning the inline codes of TMX and XLIFF into text."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from lxml import etree

from translate.errors import InputError
from translate.text import placeholders

from .codes import Inline

Element = Any  # lxml ships no annotations.

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

# Nothing outside the document is read, and libxml2's limits on depth, size and expansion stay on.
_SAFE: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "load_dtd": False, "recover": True}
_HARMLESS = "WAR_NS_URI", "DTD_ID_REDEFINED", "DTD_XMLID_VALUE"  # A namespace that is no URI, and a bad xml:id.
_LOGGED = 100  # libxml2 logs no more errors than this, unless one is fatal.
_CHUNK = 1 << 16
_LIMITS = "elements may nest 256 deep, a text may take 10 MB, and entities may not multiply its size"
_ENDS = {"ept": "bpt", "ex": "bx", "ec": "sc"}


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _check_errors(log: Iterable[Any], name: object) -> None:
    """The parser goes on after an error, since tools write some that do no harm. All others are raised here."""
    for error in log:
        if error.level < etree.ErrorLevels.ERROR or error.type_name in _HARMLESS:
            continue
        if re.search("XML_PARSE_HUGE|[Rr]esource limit|amplification", error.message):
            raise InputError(f"{name}, line {error.line}: past a limit on XML ({_LIMITS}).")
        raise InputError(
            f"{name} is not well-formed XML: {error.message.strip()}, line {error.line}, column {error.column}."
        )


@contextmanager
def _syntax_errors(start: bytes, name: object) -> Iterator[None]:
    """`start` is how the file begins."""
    declared = re.match(rb"(?:\xef\xbb\xbf)?<\?xml[^>]{0,80}encoding=.(?i:(utf-?(?:16|32)|ucs-?[24]|unicode))", start)
    if declared:  # Its declaration could not be read like this if it were true.
        raise InputError(
            f"{name} declares the encoding {declared[1].decode()} but is not saved in it; "
            "name its true encoding, most likely UTF-8, in its first line."
        )
    try:
        yield
    except etree.XMLSyntaxError as error:
        raise InputError(f"{name} is not well-formed XML: {error.msg}.") from error


def _check_root(root: Element, expected: tuple[str, ...], log: Any, name: object) -> None:
    if root is None or local_name(root) not in expected:
        found = "missing" if root is None else f"<{local_name(root)}>"
        raise InputError(f"{name} is not {expected[0].upper()}: its root element is {found}.")
    if len(log) >= _LOGGED and root.getroottree().docinfo.doctype:  # Then an unknown entity is not fatal.
        raise InputError(f"{name} has too many errors to be read safely; mend those like: {log[0].message.strip()}.")


def parse(data: bytes, roots: tuple[str, ...], name: object) -> Element:
    with _syntax_errors(data[:200], name):
        element = etree.fromstring(data, parser := etree.XMLParser(**_SAFE))
    _check_errors(parser.error_log, name)
    _check_root(element, roots, parser.error_log, name)
    return element


def stream(file: IO[bytes], roots: tuple[str, ...], units: list[str], name: object) -> Iterator[Element]:
    """Yield each complete element named in `units`, then free it and everything before it."""
    parser = etree.XMLPullParser(tag=[f"{{*}}{unit}" for unit in units], **_SAFE)
    chunk = file.read(_CHUNK)
    with _syntax_errors(chunk, name):
        while True:
            root = parser.feed(chunk) if chunk else parser.close()
            _check_errors(parser.feed_error_log, name)
            for _, element in parser.read_events():
                yield element
                element.clear(keep_tail=True)
                for node in (element, *element.iterancestors()):
                    while (parent := node.getparent()) is not None and node.getprevious() is not None:
                        del parent[0]
            if not chunk:
                break
            chunk = file.read(_CHUNK)
    _check_root(root, roots, parser.feed_error_log, name)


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
