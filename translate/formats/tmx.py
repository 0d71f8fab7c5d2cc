"""Reading TMX 1.1 to 1.4, and writing 1.4."""

import re
from collections.abc import Iterable, Iterator
from typing import IO
from urllib.parse import quote, unquote

from lxml import etree

from . import markup
from .files import FilePath, opened
from .languages import LanguagePair
from .markup import Element
from .records import Pair, Unit, pair_id

_CONTEXT, _TAG, _NUMBER, _CHARACTER = (f"x-subset-knn-{name}" for name in ("context", "tag", "number", "character"))
_NOT_XML = re.compile("([\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff])")
_TOOL = {"creationtool": "subset-knn", "creationtoolversion": "1", "o-tmf": "subset-knn", "adminlang": "en"}


def read_tmx(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    with opened(path) as file:
        for unit in markup.stream(file, ("tmx",), ["tu"], path):
            segments = list(unit.iter("{*}seg"))
            variants = (segment.getparent() for segment in segments)
            source, target = languages.pick(v.get(markup.XML_LANG) or v.get("lang", "") for v in variants)
            if source is None or target is None:
                yield Unit(unit.get("tuid"), [], "without both languages")
                continue
            for code in unit.iter("{*}ph"):
                if code.get("type") == _CHARACTER:  # XLIFF's <cp> does the same.
                    code.tag, code.attrib["hex"] = "cp", code.text or ""
            texts = [markup.Codes().pair(segments[source], segments[target])]
            context = next(iter(_properties(unit, _CONTEXT)), None)
            numbers = tuple(int(number) for number in _properties(unit, _NUMBER) if re.fullmatch("[0-9]{1,9}", number))
            changed = _changed(segments[target].getparent(), unit)
            yield Unit(unit.get("tuid"), texts, None, context, _properties(unit, _TAG), numbers, changed)
    if languages.seen and not languages.found:
        raise languages.refusal(path)


def _changed(*elements: Element) -> str | None:
    """The latest of their dates. Some tools write them with dashes and colons."""
    dates = (element.get(name) for element in elements for name in ("changedate", "creationdate"))
    found = (re.match(r"(\d{8})(?:[T ]?(\d{6}))?", re.sub("[-:]", "", date)) for date in dates if date)
    return max((f"{date[1]}T{date[2] or '000000'}Z" for date in found if date), default=None)


def _properties(unit: Element, kind: str) -> tuple[str, ...]:
    return tuple(unquote(prop.text or "") for prop in unit.iterchildren("{*}prop") if prop.get("type") == kind)


def _escaped(text: str) -> str:
    return _NOT_XML.sub(lambda found: quote(found[0]), text.replace("%", "%25"))


def _unit(pair: Pair, languages: tuple[str, str]) -> Element:
    unit = etree.Element("tu")
    if pair.id != pair_id(pair.source, pair.target, pair.context):  # Without one, reading gives it that id again.
        unit.set("tuid", _NOT_XML.sub("?", pair.id))
    if pair.changed:
        unit.set("changedate", pair.changed)
    for kind, value in [(_CONTEXT, pair.context or None), (_NUMBER, pair.number), *((_TAG, tag) for tag in pair.tags)]:
        if value is not None:
            etree.SubElement(unit, "prop", type=kind).text = _escaped(str(value))
    for language, text in zip(languages, (pair.source, pair.target), strict=True):
        segment = etree.SubElement(etree.SubElement(unit, "tuv", {markup.XML_LANG: language}), "seg")
        segment.text, *rest = _NOT_XML.split(text)
        for character, tail in zip(rest[::2], rest[1::2], strict=True):
            code = etree.SubElement(segment, "ph", type=_CHARACTER)
            code.text, code.tail = f"{ord(character):04X}", tail
    return unit


def write_tmx(stream: IO[bytes], pairs: Iterable[Pair], source_lang: str, target_lang: str) -> int:
    """Write pairs so that `read_tmx` gives their texts and all else about them back. Returns how many."""
    header = etree.Element("header", _TOOL, segtype="sentence", datatype="plaintext", srclang=source_lang)
    stream.write(b'<?xml version="1.0" encoding="UTF-8"?>\n<tmx version="1.4">\n%b\n<body>\n' % etree.tostring(header))
    count = 0
    for pair in pairs:
        stream.write(etree.tostring(_unit(pair, (source_lang, target_lang)), encoding="UTF-8") + b"\n")
        count += 1
    stream.write(b"</body>\n</tmx>\n")
    return count
