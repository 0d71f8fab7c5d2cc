"""Glossaries: TBX, tables, JSON, and lists of names."""

import logging
from collections.abc import Iterator

from translate.errors import InputError

from . import markup
from .columns import NAMING
from .files import FilePath, opened, read_lines, read_text, suffix
from .languages import LanguagePair
from .markup import Element, local_name
from .records import Unit
from .resources import parsed
from .tables import read_json, read_table

log = logging.getLogger("translate")
_STATUSES = "administrativeStatus", "normativeAuthorization", "usageStatus"
_BANNED = "deprecated", "superseded", "forbidden", "notrecommended", "obsolete"


def read_terms(
    path: FilePath, source_lang: str, target_lang: str, encoding: str | None = None
) -> list[tuple[str, str]]:
    """Each term with its translations, the preferred one first."""
    if suffix(path) not in _READERS:
        raise InputError(f"Cannot tell the format of the glossary {path}; save it as one of {' '.join(_READERS)}.")
    units = _READERS[suffix(path)](path, LanguagePair(source_lang, target_lang), encoding)
    found = [(source, target) for unit in units for source, target in unit.texts if source.strip()]
    if lacking := [source for source, target in found if not target.strip()]:
        log.warning(
            "%s: left out %d term(s) without a translation, such as %r. To keep a name as it is, repeat it.",
            *(path, len(lacking), lacking[0][:60]),
        )
    if len(lacking) == len(found):
        raise InputError(f"{path} has no {source_lang} to {target_lang} terms; in a table, {NAMING}.")
    return [(source, target) for source, target in found if target.strip()]


def _read_tbx(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    with opened(path) as file:
        for entry in markup.stream(file, ("tbx", "martif"), ["termEntry", "conceptEntry"], path):
            sections = list(entry.iter("{*}langSet", "{*}langSec"))
            source, target = languages.pick(each.get(markup.XML_LANG) or each.get("lang", "") for each in sections)
            if source is None:
                continue
            sources = [text for text, _ in _terms(sections[source])]
            allowed = [] if target is None else [t for t in _terms(sections[target]) if not t[1].startswith(_BANNED)]
            targets = [text for text, _ in sorted(allowed, key=lambda term: not term[1].startswith("preferred"))]
            if _is_name(entry):
                languages.found = True
                yield Unit(None, [(text, text) for text in sources])
            else:
                yield Unit(None, [(one, other) for one in sources for other in targets or [""]])
    if languages.seen and not languages.found:
        raise languages.refusal(path)


def _terms(section: Element) -> Iterator[tuple[str, str]]:
    """Each term of a language, with its status in lower case."""
    for term in section.iter("{*}term"):
        notes = [note for note in term.getparent() if note.get("type") in _STATUSES or local_name(note) in _STATUSES]
        yield "".join(term.itertext()), "".join((notes[0].text or "").lower().split()) if notes else ""


def _is_name(entry: Element) -> bool:
    """Whether it is marked as not to be translated, as Weblate and Crowdin mark it."""
    marks = (each for each in entry.iter("{*}descrip", "{*}termNote") if each.get("type") == "translatable")
    flags = entry.get("weblate-flags", "")
    return "read-only" in flags or any((mark.text or "").strip().lower() in ("no", "false") for mark in marks)


def _read_list(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    """A name on each line, unless tabs make it a table."""
    lines = list(read_lines(path, encoding))
    if any("\t" in line.strip() for line in lines):
        return read_table(path, languages, encoding)
    return (Unit(None, [(line, line)]) for line in lines)


def _read_mapping(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    found = parsed(read_text(path, encoding).text, path)
    if not isinstance(found, dict):
        return read_json(path, languages, encoding)
    if wrong := [term for term, value in found.items() if not isinstance(value, str)]:
        raise InputError(f"{path}: the translation of {wrong[0][:60]!r} must be a string.")
    return (Unit(None, [entry]) for entry in found.items())


_READERS = {
    ".tbx": _read_tbx,
    **dict.fromkeys((".tsv", ".tab", ".csv"), read_table),
    ".txt": _read_list,
    ".json": _read_mapping,
}
