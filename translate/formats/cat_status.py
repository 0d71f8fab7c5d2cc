"""The status that Trados, memoQ and Phrase keep for a segment. Where a file has one, it overrules XLIFF's own."""

from typing import NamedTuple

from lxml import etree

from .markup import Element

_TRADOS = "{http://sdl.com/FileTypes/SdlXliff/1.0}"
_MEMOQ = "{MQXliff}"
_PHRASE = "{http://www.memsource.com/mxlf/2.0}"
_TRADOS_CONFIRMED = "Translated", "ApprovedTranslation", "ApprovedSignOff"
_MEMOQ_CONFIRMED = "ManuallyConfirmed", "Reviewer1Confirmed", "Proofread"


class Status(NamedTuple):
    element: Element  # That holds it.
    confirmed: bool
    locked: bool
    copied: bool  # The target is the tool's copy of the source.
    machine: dict[str, str]  # The attributes that mark unconfirmed machine output, by their names in the file.


def status_of(holder: Element, source: Element) -> Status | None:
    """Of the segment of a <trans-unit> that has this <source> or <mrk>."""
    mid = (source.get("mid") or "").replace("_x0020_", " ")  # How Trados numbers the halves of a split segment.
    for seg in holder.iterfind(f"{_TRADOS}seg-defs/{_TRADOS}seg"):
        if seg.get("id") == mid:
            confirmed, machine = seg.get("conf") in _TRADOS_CONFIRMED, {"conf": "Draft", "origin": "mt"}
            copied = seg.get("origin") == "source" and not confirmed
            return Status(seg, confirmed, seg.get("locked") == "true", copied, machine)
    if (state := holder.get(f"{_MEMOQ}status")) is not None:
        machine = {_written(holder, f"{_MEMOQ}status"): "MachineTranslated"}
        locked = holder.get(f"{_MEMOQ}locked") in ("locked", "true")
        return Status(holder, state in _MEMOQ_CONFIRMED, locked, state == "NotStarted", machine)
    if (step := holder.get(f"{_PHRASE}confirmed")) is not None:  # The workflow step that confirmed it, or 0.
        machine = {_written(holder, f"{_PHRASE}confirmed"): "0"}
        return Status(holder, step not in ("0", "false"), holder.get(f"{_PHRASE}locked") == "true", False, machine)
    return None


def _written(element: Element, attribute: str) -> str:
    name = etree.QName(attribute)
    prefix = next(prefix for prefix, namespace in element.nsmap.items() if prefix and namespace == name.namespace)
    return f"{prefix}:{name.localname}"
