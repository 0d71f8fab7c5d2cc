"""Writing results into a filled XLIFF file: as notes, and in version 1.2 the nearest pair as a fuzzy match."""

from collections import defaultdict

from translate.result import Result

from .drafts import Record
from .markup import Element, local_name
from .notes import AUTHOR, describe, useful_match
from .xmledit import Document, escaped, with_attributes


def write_notes(document: Document, results: dict[Element, list[Result]], record: Record) -> None:
    """`results` are by <trans-unit> or <segment>. Call this once their targets are written."""
    by_unit: dict[Element, list[tuple[str, Result]]] = defaultdict(list)
    for holder, own in results.items():
        unit = holder.getparent() if local_name(holder) == "segment" else holder
        label = f"segment {holder.get('id')}: " if unit is not holder and holder.get("id") else ""
        for result in own:
            by_unit[unit].append((label, result))
            record(f"unit {unit.get('id')}", result)
    for unit, labelled in by_unit.items():
        (_note_version_1 if local_name(unit) == "trans-unit" else _note_version_2)(document, unit, labelled)


def _element(like: Element, name: str, content: str, attributes: dict[str, str] | None = None) -> str:
    name = f"{like.prefix}:{name}" if like.prefix else name
    return f"{with_attributes(f'<{name}>', attributes or {})}{content}</{name}>"


def _note(unit: Element, label: str, result: Result, author: str) -> str:
    return _element(unit, "note", escaped(label + "; ".join(describe(result))), {author: AUTHOR})


def _note_version_1(document: Document, unit: Element, labelled: list[tuple[str, Result]]) -> None:
    """Notes and matches follow the target."""
    last = list(unit.iterchildren("{*}source", "{*}seg-source", "{*}target"))[-1]
    written = [_note(unit, label, result, "from") for label, result in labelled]
    for _, result in labelled:
        if pair := useful_match(result):
            sides = _element(unit, "source", escaped(pair.source)) + _element(unit, "target", escaped(pair.target))
            written.append(_element(unit, "alt-trans", sides, {"match-quality": f"{result.match}%", "origin": AUTHOR}))
    document.insert(document.extents[last].end, "".join(document.indent(last) + part for part in written))


def _note_version_2(document: Document, unit: Element, labelled: list[tuple[str, Result]]) -> None:
    """A unit has one <notes>, before its data and segments."""
    written = "".join(_note(unit, label, result, "category") for label, result in labelled)
    notes = unit.find("{*}notes")
    if notes is None:
        first = next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable"))
        document.insert(document.extents[first].start, _element(unit, "notes", written) + document.indent(first))
    else:
        (start, end), extent = document.tags(notes), document.extents[notes]
        document.replace(extent.start, extent.end, start + document.text(*extent[1:3]) + written + end)
