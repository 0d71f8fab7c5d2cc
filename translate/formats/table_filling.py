"""Filling the empty cells of a table's target column."""

import csv
import io
import re
from collections.abc import Sequence

from translate.errors import InputError
from translate.result import Result
from translate.text import Segment

from .columns import FORMULA, NAMING
from .drafts import Draft, Filling, Record
from .files import FilePath, check_line_ends, read_text
from .languages import LanguagePair
from .tables import Dialect, data_rows, layout_of


def draft_table(path: FilePath, languages: LanguagePair, filling: Filling) -> Draft:
    """A table with a header and no target column gains one."""
    document = read_text(path, filling.encoding)
    raw = re.findall(r"[^\n]*\n|[^\n]+", document.text)
    check_line_ends("".join(raw[:1]), path)
    lines = [line.removesuffix("\n").removesuffix("\r") for line in raw]
    layout = layout_of(lines, languages, path, filling=True)
    if layout is None:
        raise InputError(f"{path} is empty.")
    rows = [row for row in data_rows(lines, layout, languages, path) if row[0] > layout.header_line]
    todo: dict[int, Segment] = {}
    for number, cells in rows:
        unit = layout.fields.unit(cells, languages)
        if unit.texts and unit.texts[0][0] == cells[layout.fields.source] != "" and not unit.texts[0][1].strip():
            todo[number] = Segment(unit.texts[0][0], unit.context or "")
    if not (todo or layout.header_line):
        raise InputError(f"{path} has no header that says which column to translate; add one, and {NAMING}.")
    column = layout.fields.target

    def write(results: Sequence[Result], record: Record) -> bytes:
        new = {number: result.text for number, result in zip(todo, results, strict=True)}
        for number, result in zip(todo, results, strict=True):
            record(f"line {number}", result)
        header = [(layout.header_line, layout.header)] * (column == len(layout.header) > 0)
        for number, cells in header + [row for row in rows if header or row[0] in new]:
            text = languages.target if number == layout.header_line else new.get(number, "")
            end = number + sum(cell.count("\n") for cell in cells)
            row = "".join(raw[number - 1 : end])
            raw[number - 1 : end] = [_with_cell(row, cells, column, text, layout.dialect), *[""] * (end - number)]
        return document.encoded("".join(raw))

    return Draft(list(todo.values()), len(todo), write)


def _with_cell(row: str, cells: list[str], column: int, text: str, dialect: Dialect) -> str:
    """The row as it was written, with one cell set. A spreadsheet must not take that for a formula."""
    text = "'" + text if FORMULA.match(text) else text
    body = row.rstrip("\r\n")
    if not dialect.quoted:
        cells, text = body.split(dialect.separator), re.sub(r"[\t\r\n]+", " ", text)
        text = '"{}"'.format(text.replace('"', '""')) if text.startswith('"') else text
    cells = [*cells[:column], *[""] * (column - len(cells)), text, *cells[column + 1 :]]
    if not dialect.quoted:
        return dialect.separator.join(cells) + row[len(body) :]
    quoted = body.startswith('"') and f'"{dialect.separator}{" " * dialect.padded}"' in body
    joint = dialect.separator + " " * dialect.padded
    return joint.join(_quoted(cell, dialect.separator, quoted) for cell in cells) + row[len(body) :]


def _quoted(cell: str, separator: str, always: bool) -> str:
    if not (cell or always):
        return cell
    csv.writer(
        out := io.StringIO(), delimiter=separator, quoting=csv.QUOTE_ALL if always else csv.QUOTE_MINIMAL
    ).writerow([cell])
    return out.getvalue().removesuffix("\r\n")
