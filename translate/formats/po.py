"""Reading gettext catalogues."""

import gettext
import re
import struct
from collections.abc import Iterable, Iterator

import polib

from translate.errors import InputError
from translate.languages import require
from translate.text import Segment, accelerators, placeholders
from translate.text.plurals import COUNTS

from .files import FilePath, opened
from .languages import LanguagePair
from .po_syntax import Entry, Parser
from .records import Unit, pair_id

_COUNTS = *COUNTS, 1_000_000  # Romance languages may have a form for millions.
_HINT = " A catalogue's source is English unless its header has an X-Source-Language field."


class Header:
    """What a catalogue's header says about its languages and plural forms."""

    def __init__(self, text: str = "") -> None:
        lines = (line.partition(":") for line in text.split("\n"))
        fields = {name.strip().lower(): value.strip() for name, _, value in lines}
        self.source = fields.get("x-source-language")
        self.target = fields.get("language") or None
        rule = re.search(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", fields.get("plural-forms", ""))
        self.forms = int(rule[1]) if rule else None
        try:
            form_of = gettext.c2py(rule[2].strip() if rule else "n != 1")
            forms = {count: form_of(count) for count in _COUNTS}
        except (ValueError, ZeroDivisionError):  # gettext itself then falls back on English plurals.
            forms = {count: int(count != 1) for count in _COUNTS}
        self.singular = forms[1]
        self.only_for_one = all(form != self.singular for count, form in forms.items() if 1 < count < _COUNTS[-1])
        self._numbers = {form: count for count, form in reversed(forms.items())}
        markers = fields.get("x-accelerator-marker")
        self._formats = frozenset() if markers is None else accelerators.declared(re.sub(r"[,\s]", "", markers))

    def direction(self, languages: LanguagePair, path: FilePath) -> int:
        direction = languages.direction(self.source or "en", self.target)
        if not direction:
            raise languages.refusal(path, "" if self.source else _HINT)
        if direction < 0 and not (self.source or self.target):  # Nothing shows that it runs the other way.
            raise InputError(f"{path} states no language; add a Language field to its header.{_HINT}")
        return direction

    def segments(self, entry: Entry, count: int) -> list[Segment]:
        """The source of each of `count` forms."""
        one, many = entry.strings["msgid"], entry.strings.get("msgid_plural")
        formats = self._formats | {flag for flag in entry.flags if flag.endswith("-format")}
        segment = Segment(one, entry.strings.get("msgctxt", ""), None, formats)
        if many is None:
            return [segment]
        # A form that also serves 21, or every number, needs the number that "One file" lacks.
        fits = count > 1 and (self.only_for_one or placeholders(one) == placeholders(many))
        texts = (one if fits and form == self.singular else many for form in range(count))
        return [segment._replace(text=text, number=self._numbers.get(form)) for form, text in enumerate(texts)]


def plural_forms(lang: str) -> str:
    """The value of a Plural-Forms field for a language."""
    import babel.messages.plurals

    tag = require(lang)
    for name in (f"{tag.language}_{tag.territory}", tag.language):
        if found := babel.messages.plurals.PLURALS.get(name or ""):
            return "nplurals={}; plural={};".format(*found)
    try:
        rule = babel.plural.to_gettext(babel.Locale(tag.language or "").plural_form)
    except babel.UnknownLocaleError:
        raise InputError(f"The plural forms of {lang} are not known; add a Plural-Forms field to the header.") from None
    return str(rule)


def read_po(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    parser = Parser(path, encoding)
    return _units(parser.entries(parser.lines()), languages, path)


def read_mo(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    with opened(path) as file:
        data = file.read()
    try:
        catalogue = polib.mofile(data)
    except (OSError, ValueError, LookupError, struct.error) as error:
        raise InputError(f"{path} is not a readable MO file: {error}.") from error
    header = "".join(f"{name}: {value}\n" for name, value in catalogue.metadata.items())
    yield from _units([Entry({"msgid": "", "msgstr": header}), *map(_from_mo, catalogue)], languages, path)


def _from_mo(message: polib.MOEntry) -> Entry:
    context, _, msgid = message.msgid.rpartition("\x04")
    strings = {"msgctxt": message.msgctxt or context, "msgid": msgid}
    if not message.msgid_plural:
        return Entry(strings | {"msgstr": message.msgstr})
    forms = {f"msgstr[{form}]": text for form, text in sorted(message.msgstr_plural.items())}
    return Entry(strings | {"msgid_plural": message.msgid_plural} | forms)


def _units(entries: Iterable[Entry], languages: LanguagePair, path: FilePath) -> Iterator[Unit]:
    header, direction = Header(), 0
    for entry in entries:
        if entry.is_header:
            header = Header(entry.forms[0])
        if entry.is_header or not direction:
            direction = header.direction(languages, path)
        if entry.obsolete:
            yield Unit(None, [], "obsolete")
        elif not entry.is_header:
            # gettext identifies a message by its context and source, which may be pages long.
            key = pair_id(entry.strings.get("msgctxt", ""), entry.strings["msgid"])[:16]
            segments = header.segments(entry, len(entry.forms))
            sides = ([segment.text for segment in segments], entry.forms)[::direction]
            fuzzy = "fuzzy" in entry.flags and any(entry.forms)
            unit = Unit(key, list(zip(*sides, strict=False)), "fuzzy" if fuzzy else None, entry.strings.get("msgctxt"))
            yield unit._replace(numbers=tuple(segment.number for segment in segments))
