"""XLIFF 1.2 and 2: where its segments are, and reading them."""

from collections.abc import Iterator
from typing import NamedTuple

from . import markup
from .cat_status import status_of
from .files import FilePath, opened
from .languages import LanguagePair
from .markup import Codes, Element, local_name
from .records import Unit

# How `fill` marks its work in version 1.2 and in version 2. Reading skips what is still so marked.
REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
REVIEW_2 = {"state": "translated", "subState": "subset-knn:needs-review"}

_AWAITING = ("new", "needs-translation", "initial")
_CONFIRMED = ("translated", "signed-off", "final")
_MACHINE = "machine-translated and not reviewed"
_SUGGESTED = {
    **dict.fromkeys(("fuzzy-match", "id-match", "tm-suggestion"), "fuzzy"),
    **dict.fromkeys(("mt-suggestion", "leveraged-mt"), _MACHINE),
}


class Sides(NamedTuple):
    source: Element
    target: Element | None


def declared_languages(holder: Element) -> tuple[Element, str | None, str | None]:
    """The element that states the languages of a <trans-unit> or <segment>, and those languages."""
    if local_name(holder) == "segment":
        root = holder.getroottree().getroot()
        return root, root.get("srcLang"), root.get("trgLang")
    file = next(holder.iterancestors("{*}file"), holder)
    target = holder.find("{*}target")
    own = None if target is None else target.get(markup.XML_LANG)
    return file, file.get("source-language"), file.get("target-language") or own


def segments(holder: Element) -> list[Sides]:
    """The marked segments of a holder, or its whole source and target if it has none."""
    source, segmented, target = (holder.find(f"{{*}}{name}") for name in ("source", "seg-source", "target"))
    marks, targets = _marks(segmented), _marks(target)
    if marks and (targets or is_empty(target)):
        return [Sides(mark, targets.get(mid)) for mid, mark in marks.items()]
    return [] if source is None else [Sides(source, target)]


def context_of(holder: Element) -> str:
    """The msgctxt of a unit that was made from a catalogue, or else its resource name."""
    if local_name(holder) == "segment":
        return str(holder.getparent().get("name", ""))
    stated = holder.findtext("{*}context-group/{*}context[@context-type='x-gettext-msgctxt']")
    return str(stated or holder.get("resname", ""))


def _marks(element: Element | None) -> dict[str, Element]:
    marks = () if element is None else element.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def is_empty(element: Element | None) -> bool:
    """Whether an element is missing, or holds neither text nor codes."""
    return element is None or not any(part.text.strip() for part in Codes().parts(element))


def is_source_copy(holder: Element, segment: Sides) -> bool:
    """Whether the target only repeats the source, under a state that says it awaits translation."""
    source, target = Codes().pair(*segment)
    status = status_of(holder, segment.source)
    awaiting = _marked(holder).get("state") in _AWAITING
    return source == target and ((status.copied or awaiting) and not status.confirmed if status else awaiting)


def _marked(holder: Element) -> Element:
    """The element that carries the state."""
    target = holder.find("{*}target")
    return holder if target is None or local_name(holder) == "segment" else target


def _unconfirmed(holder: Element, segment: Sides) -> str | None:
    """The reason, if its state gives one, not to take a segment's target as a translation."""
    if status := status_of(holder, segment.source):
        return (
            None if status.confirmed else "untranslated" if status.copied or is_empty(segment.target) else "unconfirmed"
        )
    marked = _marked(holder)
    state, qualifier = marked.get("state"), marked.get("state-qualifier", "")
    if any(all(marked.get(name) == value for name, value in mark.items()) for mark in (REVIEW_1, REVIEW_2)):
        return _MACHINE
    if state in _AWAITING:
        return "untranslated"
    if qualifier.startswith("rejected-"):
        return "rejected"
    if holder.get("approved") == "no" and state not in _CONFIRMED[1:] and not is_empty(segment.target):
        return _SUGGESTED.get(qualifier, "unconfirmed")
    # Tools keep the qualifier, as a record of origin, after a translator confirms the target.
    return None if state in _CONFIRMED or holder.get("approved") == "yes" else _SUGGESTED.get(qualifier)


def read_xliff(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    with opened(path) as file:
        for unit in markup.stream(file, ("xliff",), ["trans-unit", "unit"], path):
            if local_name(unit) == "trans-unit":
                yield _read(unit, unit.get("id"), languages)
            holders = unit.findall("{*}segment")
            for number, holder in enumerate(holders, 1):
                part = f"/{holder.get('id', number)}" if len(holders) > 1 else ""
                yield _read(holder, unit.get("id", "") + part, languages)
    if languages.seen and not languages.found:
        raise languages.refusal(path)


def _read(holder: Element, key: str | None, languages: LanguagePair) -> Unit:
    direction = languages.direction(*declared_languages(holder)[1:])
    if not direction:
        return Unit(key, [], "without both languages")
    if holder.get("restype") == "x-gettext-domain-header":
        return Unit(key, [], "without source text")
    found = segments(holder)
    reasons = [_unconfirmed(holder, segment) for segment in found]
    if found and all(reasons):
        return Unit(key, [], reasons[0])
    # One that is skipped keeps its place, so that confirming it later renames no other.
    texts = [("", "") if reason else Codes().pair(*segment) for segment, reason in zip(found, reasons, strict=True)]
    return Unit(
        key, texts if direction > 0 else [(target, source) for source, target in texts], None, context_of(holder)
    )
