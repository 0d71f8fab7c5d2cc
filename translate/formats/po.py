"""Reading and filling gettext catalogues."""

import codecs
import gettext
import re
import struct
from collections.abc import Iterable, Iterator
from itertools import accumulate

import polib

from translate.errors import InputError
from translate.result import Result, Review
from translate.text import placeholders

from . import notes
from .files import FilePath, opened, raw_lines
from .languages import LanguagePair
from .notes import Translate
from .po_syntax import Entry, Parser, quote
from .records import Unit, pair_id

_HINT = " A catalogue's source is English unless its header has an X-Source-Language field."
_NOTE = f"# {notes.AUTHOR}:"


class _Header:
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
            self.singular = form_of(1)
            self.only_for_one = all(form_of(n) != self.singular for n in range(2, 202))
        except (ValueError, ZeroDivisionError):  # gettext itself then falls back on English plurals.
            self.singular, self.only_for_one = 0, True

    def direction(self, languages: LanguagePair, path: FilePath) -> int:
        direction = languages.direction(self.source or "en", self.target)
        if not direction:
            raise languages.refusal(path, "" if self.source else _HINT)
        if direction < 0 and not (self.source or self.target):  # Nothing shows that it runs the other way.
            raise InputError(f"{path} states no language; add a Language field to its header.{_HINT}")
        return direction

    def sources(self, entry: Entry, count: int) -> list[str]:
        """The source text of each of `count` forms."""
        one, many = entry.strings["msgid"], entry.strings.get("msgid_plural")
        if many is None:
            return [one]
        # A form that also serves 21, or every number, needs the number that "One file" lacks.
        fits = count > 1 and (self.only_for_one or placeholders(one) == placeholders(many))
        return [one if fits and form == self.singular else many for form in range(count)]


def read_po(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    with opened(path) as file:
        yield from _units(Parser(path).entries(raw_lines(file, path)), languages, path)


def read_mo(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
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
    header, direction = _Header(), 0
    for entry in entries:
        if entry.is_header:
            header = _Header(entry.forms[0])
        if entry.is_header or not direction:
            direction = header.direction(languages, path)
        if entry.obsolete:
            yield Unit(None, [], "obsolete")
        elif not entry.is_header:
            # gettext identifies a message by its context and source, which may be pages long.
            key = pair_id(entry.strings.get("msgctxt", ""), entry.strings["msgid"])[:16]
            sides = (header.sources(entry, len(entry.forms)), entry.forms)[::direction]
            fuzzy = "fuzzy" in entry.flags and any(entry.forms)
            yield Unit(key, list(zip(*sides, strict=False)), "fuzzy" if fuzzy else None, entry.strings.get("msgctxt"))


def fill_po(path: FilePath, languages: LanguagePair, translate: Translate, review: Review) -> tuple[bytes, int]:
    with opened(path) as file:
        lines = dict(raw_lines(file, path))
    parser = Parser(path)
    entries = [entry for entry in parser.entries(lines.items()) if not entry.obsolete]
    header = _Header(next((entry.forms[0] for entry in entries if entry.is_header), ""))
    if header.direction(languages, path) < 0:
        raise InputError(f"{path} translates into {header.target or languages.source}, not {languages.target}.")
    todo = [entry for entry in entries if entry.strings["msgid"].strip() and not any(entry.forms)]
    sources = [header.sources(entry, header.forms or len(entry.forms)) for entry in todo]
    texts = list(dict.fromkeys(text for forms in sources for text in forms))
    outputs = dict(zip(texts, translate(texts), strict=True))
    newline = b"\r\n" if lines.get(1, b"").endswith(b"\r\n") else b"\n"
    placed: list[tuple[int, Result]] = []
    for entry, forms in zip(todo, sources, strict=True):
        written = _msgstr_lines(entry, [_same_ends(text, notes.text_of(outputs[text])) for text in forms])
        results = [output for text in dict.fromkeys(forms) if isinstance(output := outputs[text], Result)]
        placed += [(entry.msgstr_line, result) for result in results]
        try:
            _rewrite(lines, entry, [line.encode(parser.encoding) for line in written], newline)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{path}: its charset {parser.encoding} cannot hold {error.object[error.start]!r}; "
                "convert it with msgconv --to-code=UTF-8."
            ) from error
        comments = [f"{_NOTE} {line}" for result in results for line in notes.describe(result)]
        _annotate(lines, entry, [comment.encode(parser.encoding, "replace") + newline for comment in comments])
    starts = [0, *accumulate((line.count(b"\n") for line in lines.values()), initial=1)]  # In the filled file.
    for number, result in placed:
        review.add(f"line {starts[number]}", result)
    return b"".join(lines.values()), len(todo)


def _same_ends(source: str, output: str) -> str:
    """msgfmt requires a translation to begin and end with a line feed where its source does."""
    core = source.strip("\n")
    before, _, after = source.partition(core) if core else (source, "", "")
    return before + (output.strip("\n") or core) + after


def _msgstr_lines(entry: Entry, forms: list[str]) -> list[str]:
    lines = []
    for form, text in enumerate(forms):
        keyword = f"msgstr[{form}]" if "msgid_plural" in entry.strings else "msgstr"
        rows = [quote(row) for row in re.findall(r"[^\n]*\n|[^\n]+", text)]
        lines += [f"{keyword} {rows[0]}"] if len(rows) == 1 else [f'{keyword} ""', *rows]
    return lines


def _rewrite(lines: dict[int, bytes], entry: Entry, msgstr: list[bytes], newline: bytes) -> None:
    """Put in an entry's translation, and its fuzzy flag."""
    ending = newline if lines[entry.last_line].endswith(b"\n") else b""
    lines.update(dict.fromkeys(range(entry.msgstr_line, entry.last_line), b""))
    lines[entry.last_line] = newline.join(msgstr) + ending
    if not entry.flags_line:
        _insert(lines, entry.first_line, b"#, fuzzy" + newline)
    elif "fuzzy" not in entry.flags:
        lines[entry.flags_line] = lines[entry.flags_line].replace(b"#,", b"#, fuzzy,", 1)


def _annotate(lines: dict[int, bytes], entry: Entry, comments: list[bytes]) -> None:
    """Put translator comments above an entry, in the place of any that an earlier filling left."""
    for number in range(entry.top_line, entry.first_line):
        if lines[number].startswith(_NOTE.encode()):
            lines[number] = b""
    _insert(lines, entry.top_line, b"".join(comments))


def _insert(lines: dict[int, bytes], number: int, text: bytes) -> None:
    """Put whole lines before this one."""
    bom = codecs.BOM_UTF8 if lines[number].startswith(codecs.BOM_UTF8) else b""
    lines[number] = bom + text + lines[number].removeprefix(bom)
