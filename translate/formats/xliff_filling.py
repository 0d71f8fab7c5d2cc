"""Filling the untranslated segments of an XLIFF file."""

import re
from collections import Counter, defaultdict, deque

from translate.result import Result, Review

from . import markup
from .cat_status import status_of
from .files import FilePath, opened
from .languages import LanguagePair
from .markup import Codes, Element, Inline, local_name
from .notes import Translate, text_of
from .xliff import REVIEW_1, REVIEW_2, Sides, declared_languages, is_empty, is_source_copy, segments
from .xliff_notes import write_notes
from .xmledit import Document, escaped, with_attributes


def fill_xliff(path: FilePath, languages: LanguagePair, translate: Translate, review: Review) -> tuple[bytes, int]:
    with opened(path) as file:
        data = file.read()
    root = markup.parse(data, "xliff", path)
    document = Document(data, root, path)
    work = {holder: todo for holder in _holders(root, languages, path) if (todo := _untranslated(holder))}
    sources = [segment.source for todo in work.values() for segment in todo]
    outputs = dict(zip(sources, translate([Codes().text(source) for source in sources]), strict=True))
    for holder, todo in work.items():
        version_2 = local_name(holder) == "segment"
        contents = {
            s: _to_markup(text_of(outputs[s.source]), Codes().parts(s.source), document, version_2) for s in todo
        }
        _write_target(document, holder, contents, {} if version_2 else REVIEW_1)
        _mark(document, holder, todo, REVIEW_2 if version_2 else {})
    results = {
        holder: [output for segment in todo if isinstance(output := outputs[segment.source], Result)]
        for holder, todo in work.items()
    }
    write_notes(document, results, review)
    for element in {declared_languages(holder)[0] for holder in work}:
        attribute = "trgLang" if element is root else "target-language"
        if not element.get(attribute):
            document.set_attributes(element, {attribute: languages.target})
    return document.to_bytes(), len(work)


def _mark(document: Document, holder: Element, filled: list[Sides], own: dict[str, str]) -> None:
    """Leave nothing that says a human has confirmed these segments."""
    marks = {holder: own | ({"approved": "no"} if holder.get("approved") == "yes" else {})}
    for status in filter(None, (status_of(holder, segment.source) for segment in filled)):
        marks[status.element] = marks.get(status.element, {}) | status.machine
    for element, attributes in marks.items():
        if attributes:
            document.set_attributes(element, attributes)


def _holders(root: Element, languages: LanguagePair, path: FilePath) -> list[Element]:
    """The <trans-unit> and <segment> elements that run from the source to the target language."""
    holders = []
    for holder in root.iter("{*}trans-unit", "{*}segment"):
        _, source, target = declared_languages(holder)
        languages.seen.add(f"{source or 'unstated'} to {target or 'unstated'}")
        if LanguagePair(languages.source, languages.target).direction(source, target) > 0:
            holders.append(holder)
    if languages.seen and not holders:
        raise languages.refusal(path)
    return holders


def _untranslated(holder: Element) -> list[Sides]:
    settings = (element.get("translate") for element in (holder, *holder.iterancestors()))
    if next(filter(None, settings), "yes") == "no":
        return []
    return [
        segment
        for segment in segments(holder)
        if not ((status := status_of(holder, segment.source)) and status.locked)
        and Codes().text(segment.source).strip()
        and (is_empty(segment.target) or is_source_copy(holder, segment))
    ]


def _write_target(document: Document, holder: Element, contents: dict[Sides, str], mark: dict[str, str]) -> None:
    source, target = holder.find("{*}source"), holder.find("{*}target")
    segmented = holder.find("{*}seg-source")
    if (whole := contents.get(Sides(source, target))) is not None:
        content = whole
    elif is_empty(target):  # Mirror the segmented source, with what lies between its segments.
        content = _replace_marks(document, segmented, {s.source: text for s, text in contents.items()})
    else:
        content = _replace_marks(document, target, {s.target: t for s, t in contents.items() if s.target is not None})
        absent = [(document.tags(s.source), text) for s, text in contents.items() if s.target is None]
        content += "".join(f" {start}{text}{end}" for (start, end), text in absent)
    if target is None:
        last = source if segmented is None else segmented
        name = f"{source.prefix}:target" if source.prefix else "target"
        space = {"xml:space": "preserve"} if 'xml:space="preserve"' in document.tags(source)[0] else {}
        written = f"{document.indent(last)}{with_attributes(f'<{name}>', space | mark)}{content}</{name}>"
        document.insert(document.extents[last].end, written)
    else:
        (start, end), extent = document.tags(target), document.extents[target]
        document.replace(extent.start, extent.end, with_attributes(start, mark) + content + end)


def _replace_marks(document: Document, parent: Element, contents: dict[Element, str]) -> str:
    """The content of `parent`, with new content in some of its <mrk> elements."""
    edits = [
        (document.extents[mark].start, document.extents[mark].end, text.join(document.tags(mark)))
        for mark, text in contents.items()
    ]
    return document.edited(document.extents[parent].content, document.extents[parent].content_end, edits)


def _to_markup(output: str, parts: list[Inline], document: Document, version_2: bool) -> str:
    """A translation as XML: the source's codes, each once and well nested, and all else escaped."""

    def write(part: Inline) -> str:
        if part.element is None:
            point = (lambda char: f'<cp hex="{ord(char[0]):04X}"/>') if version_2 else (lambda char: "")
            return escaped(part.text, point)
        if part.edge:
            return document.tags(part.element)[part.edge == "end"]
        return document.text(document.extents[part.element].start, document.extents[part.element].end)

    return "".join(map(write, _with_codes(output, parts)))


def _with_codes(output: str, parts: list[Inline]) -> list[Inline]:
    codes = [part for part in parts if part.element is not None]
    if not codes:
        return [Inline(output)]
    names = re.compile(f"({'|'.join(map(re.escape, sorted({c.text for c in codes}, key=len, reverse=True)))})")
    # The source may also hold a code's name as plain text; each occurrence returns as what it was.
    waiting: dict[str, deque[Inline]] = defaultdict(deque)
    for part in parts:
        for item in [part] if part.element is not None else map(Inline, names.findall(part.text)):
            waiting[item.text].append(item)
    result = [waiting[text].popleft() if waiting.get(text) else Inline(text) for text in names.split(output)]
    result += Counter(codes) - Counter(result)
    if _well_nested(result):
        return result
    in_order = iter(codes)
    return [part if part.element is None else next(in_order) for part in result]


def _well_nested(parts: list[Inline]) -> bool:
    unclosed = []
    for part in parts:
        if part.edge == "start":
            unclosed.append(part.element)
        elif part.edge == "end" and (not unclosed or unclosed.pop() is not part.element):
            return False
    return True
