"""TSV, CSV and JSON Lines: records whose fields are named by language, by role, or not at all."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from translate.errors import InputError
from translate.formats.files import FilePath, read_lines, suffix
from translate.formats.languages import LanguagePair, is_common
from translate.formats.records import Unit

_SAMPLE_LINES = 200  # The header and the separator are looked for in these.
_TITLE_ROWS = 10
_ROLES = {
    "source": r"(source|src|original|msgid)([ _-]?(text|segment|sentence|string))?",
    "target": r"(target|tgt|trg|translation|msgstr)([ _-]?(text|segment|sentence|string))?",
    "id": r"id|key|tuid",
}
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_NAMING = "name the two texts source and target, or by their language tags"

_Row = tuple[int, list[str]]


class _Fields(NamedTuple):
    source: int
    target: int
    id: int | None


@lru_cache(maxsize=256)
def _find_fields(names: tuple[str, ...], source_lang: str, target_lang: str) -> _Fields | None:
    names = tuple(name.strip().lower() for name in names)
    role = {r: next((i for i, n in enumerate(names) if re.fullmatch(p, n)), None) for r, p in _ROLES.items()}
    source, target = LanguagePair(source_lang, target_lang).pick(names)
    if source is None or target is None:
        source, target = (role["source"] if source is None else source, role["target"] if target is None else target)
    if source is None or target is None:
        return None
    return _Fields(source, target, None if role["id"] in (source, target) else role["id"])  # id is Indonesian.


class _Dialect(NamedTuple):
    separator: str
    quoted: bool
    padded: bool  # A space follows each separator.


class _Layout(NamedTuple):
    dialect: _Dialect
    fields: _Fields
    width: int
    header_line: int  # The last line that is not data; 0 without a header.

    def fits(self, cells: list[str]) -> bool:
        return len(cells) > max(self.fields[:2]) and not any(cell.strip() for cell in cells[self.width :])


def _rows(lines: Iterable[str], dialect: _Dialect, path: FilePath) -> Iterator[_Row]:
    """The rows that are not empty, each with the number of its first line."""
    if not dialect.quoted:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield number, [_unquote(cell) for cell in line.split(dialect.separator)]
        return
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=dialect.separator, strict=True, skipinitialspace=dialect.padded)
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: cannot read the row ({error}); check its quotes.") from error


def _unquote(cell: str) -> str:
    """Undo a spreadsheet's quoting of a cell that holds quotes. Other quotes in TSV are text."""
    return cell[1:-1].replace('""', '"') if '""' in cell[1:-1] and _QUOTED.fullmatch(cell) else cell


def _dialects(sample: list[str], path: FilePath) -> Iterator[_Dialect]:
    """The ways in which the file may be written, likeliest first."""
    lines = [line for line in sample if line.strip()]
    is_csv = suffix(path) == ".csv"
    if not is_csv and not all(line.startswith('"') and line.rstrip("\t").endswith('"') for line in lines):
        yield _Dialect("\t", quoted=False, padded=False)
    for separator in ",;\t|" if is_csv else "\t,;|":
        yield _Dialect(separator, quoted=True, padded=all(f"{separator} " in line for line in lines))


def _layouts(sample: list[str], languages: LanguagePair, path: FilePath) -> Iterator[tuple[Any, _Layout]]:
    """Each way to read the sample, with a key by which the best one sorts first."""
    for rank, dialect in enumerate(_dialects(sample, path)):
        rows: list[_Row] = []
        try:
            rows.extend(_rows(sample, dialect, path))
        except InputError:  # The sample may end within a quoted cell; if not, the full read reports it.
            if len(sample) < _SAMPLE_LINES:
                rows.append((len(sample) + 1, []))
        if layout := _layout(rows[:_TITLE_ROWS], dialect, languages):
            misfits = sum(not layout.fits(cells) for number, cells in rows if number > layout.header_line)
            yield (not layout.header_line, misfits / len(rows), rank), layout


def _layout(rows: list[_Row], dialect: _Dialect, languages: LanguagePair) -> _Layout | None:
    for number, cells in rows:
        if fields := _find_fields(tuple(cells), languages.source, languages.target):
            return _Layout(dialect, fields, len(cells), number)
    return _Layout(dialect, _Fields(0, 1, None), 2, 0) if any(len(cells) > 1 for _, cells in rows) else None


def read_table(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    lines = read_lines(path)
    sample = list(islice(lines, _SAMPLE_LINES))
    if not any(line.strip() for line in sample) and len(sample) < _SAMPLE_LINES:
        return
    layouts = list(_layouts(sample, languages, path))
    if not layouts:
        raise InputError(f"{path} has no columns; separate source and target with a tab, comma or semicolon.")
    layout = min(layouts)[1]
    source, target, key = layout.fields
    for position, (number, cells) in enumerate(_rows(chain(sample, lines), layout.dialect, path)):
        if number <= layout.header_line:
            continue
        if not layout.header_line and position == 0 and _is_header(cells):
            raise _wrong_fields(cells, languages, path)
        if not layout.fits(cells):
            remedy = "check its separators and quotes" if layout.header_line else f"add a header and {_NAMING}"
            raise InputError(
                f"{path}, line {number}: expected {layout.width} columns separated by "
                f"{layout.dialect.separator!r} but found {len(cells)}; {remedy}."
            )
        name = cells[key].strip() if key is not None and key < len(cells) else None
        yield Unit(name, [(cells[source], cells[target])])


def _is_header(cells: list[str]) -> bool:
    """Whether two different cells name a role or a language, which text and its translation hardly do."""
    names = {cell.strip().lower() for cell in cells if len(cell) < 40}
    return sum(is_common(name) or bool(re.fullmatch("|".join(_ROLES.values()), name)) for name in names) > 1


def _wrong_fields(names: list[str], languages: LanguagePair, path: FilePath) -> InputError:
    languages.seen.update(name.strip() for name in names if name.strip().lower() != "id" and is_common(name))
    if languages.seen:
        return languages.refusal(path)
    return InputError(f"{path} has the fields {', '.join(names)[:200]}; {_NAMING}.")


def read_json_lines(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    unmatched: list[str] | None = None
    matched = False
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        record = _record(line, f"{path}, line {number}")
        fields = _find_fields(tuple(record), languages.source, languages.target)
        if fields is None:
            unmatched = unmatched or list(record)
            yield Unit(None, [], "without both languages")
            continue
        matched = True
        names, values = list(record), list(record.values())
        for field in fields[:2]:
            if not isinstance(values[field], str | None):
                raise InputError(f"{path}, line {number}: {names[field]!r} must be a string.")
        key = None if fields.id is None else values[fields.id]
        yield Unit(None if key is None else str(key), [(values[fields.source] or "", values[fields.target] or "")])
    if unmatched is not None and not matched:
        raise _wrong_fields(unmatched, languages, path)


def _record(line: str, where: str) -> dict[str, Any]:
    """One object, with the "translation" mapping of Hugging Face data sets flattened."""
    try:
        record = json.loads(line)
        if "\\u" in line:
            json.dumps(record, ensure_ascii=False).encode()  # Fails on half a surrogate pair.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error}); each line must hold one object.") from error
    if not isinstance(record, dict):
        raise InputError(f"{where}: each line must hold one JSON object, not a list or a bare value.")
    if isinstance(record.get("translation"), dict):
        record |= record.pop("translation")
    return record
