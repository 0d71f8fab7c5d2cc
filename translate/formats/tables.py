"""TSV, CSV and JSON Lines: records whose fields are named by language, by role, or not at all."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from translate.errors import InputError

from .columns import NAMING, Fields, find_fields, is_header, wrong_fields
from .files import FilePath, read_lines, suffix
from .languages import LanguagePair
from .records import Unit

_SAMPLE_LINES = 200  # The header and the separator are looked for in these.
_TITLE_ROWS = 10
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

_Row = tuple[int, list[str]]


class _Dialect(NamedTuple):
    separator: str
    quoted: bool
    padded: bool  # A space follows each separator.


class _Layout(NamedTuple):
    dialect: _Dialect
    fields: Fields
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
        if layout := _layout(rows[:_TITLE_ROWS], dialect, languages, path):
            misfits = sum(not layout.fits(cells) for number, cells in rows if number > layout.header_line)
            yield (not layout.header_line, misfits / len(rows), rank), layout


def _layout(rows: list[_Row], dialect: _Dialect, languages: LanguagePair, path: FilePath) -> _Layout | None:
    for number, cells in rows:
        if fields := find_fields(tuple(cells), languages.source, languages.target, str(path)):
            return _Layout(dialect, fields, len(cells), number)
    return _Layout(dialect, Fields(0, 1), 2, 0) if any(len(cells) > 1 for _, cells in rows) else None


def read_table(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    lines = read_lines(path)
    sample = list(islice(lines, _SAMPLE_LINES))
    if not any(line.strip() for line in sample) and len(sample) < _SAMPLE_LINES:
        return
    layouts = list(_layouts(sample, languages, path))
    if not layouts:
        raise InputError(f"{path} has no columns; separate source and target with a tab, comma or semicolon.")
    layout = min(layouts)[1]
    for position, (number, cells) in enumerate(_rows(chain(sample, lines), layout.dialect, path)):
        if number < layout.header_line:
            yield Unit(None, [], "above the header")
        if number <= layout.header_line:
            continue
        if not layout.header_line and position == 0 and is_header(cells):
            raise wrong_fields(cells, languages, path)
        if not layout.fits(cells):
            remedy = "check its separators and quotes" if layout.header_line else f"add a header and {NAMING}"
            raise InputError(
                f"{path}, line {number}: expected {layout.width} columns separated by "
                f"{layout.dialect.separator!r} but found {len(cells)}; {remedy}."
            )
        yield layout.fields.unit(cells, languages)
    if languages.seen and not languages.found:
        raise languages.refusal(path)


def read_json_lines(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    unmatched: list[str] | None = None
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        record = _record(line, f"{path}, line {number}")
        fields = find_fields(tuple(record), languages.source, languages.target, str(path))
        if fields is None:
            unmatched = unmatched or list(record)
            yield Unit(None, [], "without both languages")
            continue
        names, values = list(record), list(record.values())
        for field in fields[:2]:
            if not isinstance(values[field], str | None):
                raise InputError(f"{path}, line {number}: {names[field]!r} must be a string.")
        yield fields.unit(values, languages)
    if (unmatched is not None or languages.seen) and not languages.found:
        raise wrong_fields(unmatched or [], languages, path)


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
