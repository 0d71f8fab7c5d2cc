"""TSV, CSV and JSON Lines: records whose fields are named by language, by role, or not at all."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from translate.errors import InputError

from .columns import NAMING, Fields, find_fields, is_header, wrong_fields
from .files import FilePath, opened, read_lines, read_text, suffix
from .languages import LanguagePair
from .records import Unit
from .resources import parsed

_SAMPLE_LINES = 200  # The header and the separator are looked for in these.
_TITLE_ROWS = 10
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

_Row = tuple[int, list[str]]


class Dialect(NamedTuple):
    separator: str
    quoted: bool
    padded: bool  # A space follows each separator.


class Layout(NamedTuple):
    dialect: Dialect
    fields: Fields
    header: list[str]
    header_line: int  # The last line that is not data; 0 without a header.
    filling: bool  # Rows may end before their target.

    @property
    def width(self) -> int:
        return len(self.header) or 2

    def fits(self, cells: list[str]) -> bool:
        needed = self.fields.source if self.filling else max(self.fields[:2])
        return len(cells) > needed and not any(cell.strip() for cell in cells[self.width :])


def _rows(lines: Iterable[str], dialect: Dialect, path: FilePath) -> Iterator[_Row]:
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


def _dialects(sample: list[str], path: FilePath) -> Iterator[Dialect]:
    """The ways in which the file may be written, likeliest first."""
    lines = [line for line in sample if line.strip()]
    is_csv = suffix(path) == ".csv"
    if not is_csv and not all(line.startswith('"') and line.rstrip("\t").endswith('"') for line in lines):
        yield Dialect("\t", quoted=False, padded=False)
    for separator in ",;\t|" if is_csv else "\t,;|":
        yield Dialect(separator, quoted=True, padded=all(f"{separator} " in line for line in lines))


def _layouts(sample: list[str], languages: LanguagePair, path: FilePath, filling: bool) -> Iterator[tuple[Any, Layout]]:
    """Each way to read the sample, with a key by which the best one sorts first."""
    for rank, dialect in enumerate(_dialects(sample, path)):
        rows: list[_Row] = []
        try:
            rows.extend(_rows(sample, dialect, path))
        except InputError:  # The sample may end within a quoted cell; if not, the full read reports it.
            if len(sample) < _SAMPLE_LINES:
                rows.append((len(sample) + 1, []))
        if layout := _layout(rows[:_TITLE_ROWS], dialect, languages, path, filling):
            misfits = sum(not layout.fits(cells) for number, cells in rows if number > layout.header_line)
            adds = layout.fields.target == len(layout.header) > 0
            yield (not layout.header_line, adds, misfits / len(rows), -len(layout.header) * adds, rank), layout


def _layout(
    rows: list[_Row], dialect: Dialect, languages: LanguagePair, path: FilePath, filling: bool
) -> Layout | None:
    for added in [(), (languages.target,)][: 1 + filling]:
        for number, cells in sorted(rows, key=lambda row: bool(added) and len(row[1]) < len(rows[-1][1])):
            fields = find_fields((*cells, *added), languages.source, languages.target, str(path))
            if fields and fields.source < len(cells):
                return Layout(dialect, fields, cells, number, filling)
    return Layout(dialect, Fields(0, 1), [], 0, filling) if any(len(cells) > 1 for _, cells in rows) else None


def layout_of(lines: list[str], languages: LanguagePair, path: FilePath, filling: bool = False) -> Layout | None:
    """From a table's first lines. None if it is empty."""
    sample = lines[:_SAMPLE_LINES]
    if not any(line.strip() for line in sample) and len(sample) < _SAMPLE_LINES:
        return None
    if not (layouts := list(_layouts(sample, languages, path, filling))):
        raise InputError(f"{path} has no columns; separate source and target with a tab, comma or semicolon.")
    return min(layouts)[1]


def data_rows(lines: Iterable[str], layout: Layout, languages: LanguagePair, path: FilePath) -> Iterator[_Row]:
    """The rows, and those above the header. One that does not fit the layout is an error."""
    for position, (number, cells) in enumerate(_rows(lines, layout.dialect, path)):
        if not layout.header_line and position == 0 and is_header(cells):
            raise wrong_fields(cells, languages, path)
        if number > layout.header_line and not layout.fits(cells):
            remedy = "check its separators and quotes" if layout.header_line else f"add a header and {NAMING}"
            raise InputError(
                f"{path}, line {number}: expected {layout.width} columns separated by "
                f"{layout.dialect.separator!r} but found {len(cells)}; {remedy}."
            )
        if number != layout.header_line:
            yield number, cells


def read_table(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    lines = read_lines(path, encoding)
    sample = list(islice(lines, _SAMPLE_LINES))
    if layout := layout_of(sample, languages, path):
        for number, cells in data_rows(chain(sample, lines), layout, languages, path):
            yield (
                layout.fields.unit(cells, languages)
                if number > layout.header_line
                else Unit(None, [], "above the header")
            )
    if languages.seen and not languages.found:
        raise languages.refusal(path)


def read_json(path: FilePath, languages: LanguagePair, encoding: str | None) -> Iterator[Unit]:
    """JSON Lines, or one array of the same objects."""
    unmatched: list[str] | None = None
    for where, record in _records(path, encoding):
        if not isinstance(record, dict):
            raise InputError(f"{where}: must be one JSON object, not a list or a bare value.")
        if isinstance(record.get("translation"), dict):  # As in Hugging Face data sets.
            record |= record.pop("translation")
        fields = find_fields(tuple(record), languages.source, languages.target, str(path))
        if fields is None:
            unmatched = unmatched or list(record)
            yield Unit(None, [], "without both languages")
            continue
        names, values = list(record), list(record.values())
        for field in fields[:2]:
            if not isinstance(values[field], str | None):
                raise InputError(f"{where}: {names[field]!r} must be a string.")
        yield fields.unit(values, languages)
    if (unmatched is not None or languages.seen) and not languages.found:
        raise wrong_fields(unmatched or [], languages, path)


def _records(path: FilePath, encoding: str | None) -> Iterator[tuple[str, Any]]:
    if suffix(path) == ".json":
        with opened(path) as file:
            is_array = re.match(rb"[^\x21-\x7e]*\[", file.read(1024))
        if is_array:
            items: Any = parsed(read_text(path, encoding).text, path)
            yield from ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))
            return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield (where := f"{path}, line {number}"), parsed(line, where, "each line must hold one object")
