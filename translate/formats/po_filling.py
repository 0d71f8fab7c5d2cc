"""Filling the untranslated and fuzzy entries of a gettext catalogue."""

import codecs
import re
from collections.abc import Sequence
from itertools import accumulate, islice

from translate.errors import InputError
from translate.result import Result
from translate.text import Segment

from . import notes
from .drafts import Draft, Filling, Record
from .files import FilePath, suffix
from .languages import LanguagePair, OtherLanguages
from .po import Header, plural_forms
from .po_syntax import Entry, Parser, quote
from .records import pair_id

_NOTE = f"# {notes.AUTHOR}:"


def draft_po(path: FilePath, languages: LanguagePair, filling: Filling) -> Draft:
    catalogue = _Catalogue(path, languages, filling)
    segments = [segment for _, forms in catalogue.todo for segment in forms.values()]
    return Draft(segments, len(catalogue.todo), catalogue.write)


class _Catalogue:
    def __init__(self, path: FilePath, languages: LanguagePair, filling: Filling) -> None:
        self._path, self._parser = path, Parser(path, filling.encoding)
        self._lines = dict(self._parser.lines())
        self._newline = b"\r\n" if self._lines.get(1, b"").endswith(b"\r\n") else b"\n"
        entries = [entry for entry in self._parser.entries(self._lines.items()) if not entry.obsolete]
        self._first = next((entry for entry in entries if entry.is_header), None)
        stated = self._first.forms[0] if self._first else ""
        if (header := Header(stated)).direction(languages, path) < 0:
            raise OtherLanguages(f"{path} translates into {header.target or languages.source}, not {languages.target}.")
        due = [entry for entry in entries if self._is_due(entry, filling.fuzzy)]
        self._completed = self._complete(stated, languages.target, due)
        header = Header(self._completed or stated)
        self.todo = [(entry, _gaps(entry, header)) for entry in due]

    def _is_due(self, entry: Entry, fuzzy: bool) -> bool:
        """A fuzzy entry is, unless it was filled for this very source. msgmerge copies comments to other sources."""
        if not entry.strings["msgid"].strip():
            return False
        if "fuzzy" not in entry.flags or not any(entry.forms):
            return not all(entry.forms)
        stamp = _stamp(entry).encode()
        return fuzzy and all(
            self._lines[at].strip().removeprefix(codecs.BOM_UTF8) != stamp
            for at in range(entry.top_line, entry.first_line)
        )

    def _complete(self, stated: str, lang: str, due: list[Entry]) -> str | None:
        """The header with what a template leaves open, if that is needed."""
        header, fields = Header(stated), {}
        is_template = suffix(self._path) == ".pot" or "charset=CHARSET" in stated
        if due and is_template and not header.target:
            fields["Language"] = lang.replace("-", "_")
        if due and is_template and not re.search("charset=(?!CHARSET)", stated):
            fields["Content-Type"] = f"text/plain; charset={self._parser.encoding.upper()}"
        if not header.forms and any(is_template or "msgid_plural" in entry.strings for entry in due):
            fields["Plural-Forms"] = plural_forms(header.target or lang)
        for name, value in fields.items():
            stated, found = re.subn(rf"(?im)^{name}:.*$", f"{name}: {value}", stated)
            stated = stated if found else f"{stated.rstrip()}\n{name}: {value}\n".lstrip()
        return stated if fields else None

    def write(self, results: Sequence[Result], record: Record) -> bytes:
        remaining, placed = iter(results), []
        for entry, gaps in self.todo:
            own = dict(zip(gaps, islice(remaining, len(gaps)), strict=True))
            new = {form: _same_ends(gaps[form].text, result.text) for form, result in own.items()}
            self._set(entry, [new.get(form) or entry.forms[form] for form in range(_size(entry, gaps))])
            self._mark(entry, list(distinct := dict.fromkeys(own.values())))
            placed += [(entry.msgstr_line, result) for result in distinct]
        if self._completed and self._first:
            self._set(self._first, [self._completed])
        elif self._completed:
            rows = ['msgid ""', *_msgstr_lines(Entry(), [self._completed]), "", ""]
            self._insert(1, self._newline.join(row.encode() for row in rows))
        starts = [0, *accumulate((line.count(b"\n") for line in self._lines.values()), initial=1)]  # Once filled.
        for number, result in placed:
            record(f"line {starts[number]}", result)
        return self._parser.saved(b"".join(self._lines.values()))

    def _set(self, entry: Entry, forms: list[str]) -> None:
        try:
            rows = [row.encode(self._parser.encoding) for row in _msgstr_lines(entry, forms)]
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self._path}: its charset {self._parser.encoding} cannot hold {error.object[error.start]!r}; "
                "convert it with msgconv --to-code=UTF-8."
            ) from error
        ending = self._newline if self._lines[entry.last_line].endswith(b"\n") else b""
        self._lines.update(dict.fromkeys(range(entry.msgstr_line, entry.last_line), b""))
        self._lines[entry.last_line] = self._newline.join(rows) + ending

    def _mark(self, entry: Entry, results: list[Result]) -> None:
        """Flag it as fuzzy, under translator comments that replace those of an earlier filling."""
        lines = self._lines
        for number in range(entry.top_line, entry.first_line):
            if lines[number].startswith(_NOTE.encode()):
                lines[number] = b""
        if not entry.flags_line:
            self._insert(entry.first_line, b"#, fuzzy" + self._newline)
        elif "fuzzy" not in entry.flags:
            lines[entry.flags_line] = lines[entry.flags_line].replace(b"#,", b"#, fuzzy,", 1)
        replaced = [
            f"was: {notes.quoted(text)}" for text in dict.fromkeys(entry.forms) if text and "fuzzy" in entry.flags
        ]
        said = [*(line for result in results for line in notes.describe(result)), *replaced]
        comments = [*(f"{_NOTE} {line}" for line in said), _stamp(entry)]
        self._insert(
            entry.top_line, b"".join(c.encode(self._parser.encoding, "replace") + self._newline for c in comments)
        )

    def _insert(self, number: int, text: bytes) -> None:
        """Put whole lines before this one."""
        bom = codecs.BOM_UTF8 if self._lines[number].startswith(codecs.BOM_UTF8) else b""
        self._lines[number] = bom + text + self._lines[number].removeprefix(bom)


def _gaps(entry: Entry, header: Header) -> dict[int, Segment]:
    """The forms to translate. Those that a translator has written and not flagged stay."""
    kept = [] if "fuzzy" in entry.flags else [form for form, text in enumerate(entry.forms) if text]
    segments = header.segments(entry, len(entry.forms) if kept else header.forms or len(entry.forms))
    return {form: segment for form, segment in enumerate(segments) if form not in kept}


def _size(entry: Entry, gaps: dict[int, Segment]) -> int:
    return len(entry.forms) if "fuzzy" not in entry.flags and any(entry.forms) else len(gaps)


def _stamp(entry: Entry) -> str:
    source, plural, context = (entry.strings.get(keyword, "") for keyword in ("msgid", "msgid_plural", "msgctxt"))
    return f"{_NOTE} source {pair_id(source, plural, context)[:8]}"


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
