"""Filling the untranslated segments of an XLIFF file."""

from collections.abc import Sequence
from itertools import takewhile

from translate.result import Result
from translate.text import Segment

from . import markup
from .cat_status import status_of
from .codes import Inline, with_codes
from .drafts import Draft, Filling, Record
from .files import FilePath, read_whole
from .languages import LanguagePair
from .markup import Codes, Element, local_name
from .xliff import REVIEW_1, REVIEW_2, Sides, context_of, declared_languages, is_empty, is_source_copy, segments
from .xliff_notes import write_notes
from .xmledit import Document, escaped, with_attributes


def draft_xliff(path: FilePath, languages: LanguagePair, filling: Filling) -> Draft:
    root = markup.parse(data := read_whole(path), ("xliff",), path)
    document = Document(data, root, path)
    work = {holder: todo for holder in _holders(root, languages, path) if (todo := _untranslated(holder))}
    sources = {s: Segment(Codes().text(s.source), context_of(holder)) for holder, todo in work.items() for s in todo}

    def write(results: Sequence[Result], record: Record) -> bytes:
        outputs = dict(zip(sources, results, strict=True))
        for holder, todo in work.items():
            version_2 = local_name(holder) == "segment"
            contents = {s: _to_markup(outputs[s].text, s, document, version_2) for s in todo}
            _write_target(document, holder, contents, {} if version_2 else REVIEW_1)
            _mark(document, holder, todo, REVIEW_2 if version_2 else {})
        write_notes(document, {holder: [outputs[s] for s in todo] for holder, todo in work.items()}, record)
        for element in {declared_languages(holder)[0] for holder in work}:
            attribute = "trgLang" if element is root else "target-language"
            if not element.get(attribute):
                document.set_attributes(element, {attribute: languages.target})
        return document.to_bytes()

    return Draft(list(sources.values()), len(work), write)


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


def _to_markup(output: str, segment: Sides, document: Document, version_2: bool) -> str:
    """A translation as XML: the source's codes, each once and well nested, and all else escaped."""

    def write(part: Inline) -> str:
        if part.element is None:
            point = (lambda char: f'<cp hex="{ord(char[0]):04X}"/>') if version_2 else (lambda char: "")
            return escaped(part.text, point)
        if part.edge:
            return document.tags(part.element)[part.edge == "end"]
        return document.text(document.extents[part.element].start, document.extents[part.element].end)

    outside = _outside(segment.target)
    parts = with_codes(output, Codes().parts(segment.source))
    return "".join(write(part) for part in parts if part.element is None or _identity(part.element) not in outside)


def _identity(code: Element) -> tuple[str, str | None]:
    return local_name(code), code.get("id")


def _outside(mark: Element | None) -> set[tuple[str, str | None]]:
    """The codes that a target has around its marked segment already, where some tools move them."""
    if mark is None or local_name(mark) != "mrk":
        return set()
    around = [*mark.iterancestors("{*}g")]
    for preceding in (True, False):
        around += takewhile(lambda code: local_name(code) != "mrk", mark.itersiblings(preceding=preceding))
    return {_identity(code) for code in around if local_name(code) and code.get("id")}
