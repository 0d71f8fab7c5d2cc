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
from translate.formats.languages import LanguagePair, distance, is_common
from translate.formats.records import Unit

_SAMPLE_LINES = 200  # The header and the separator are looked for in these.
_TITLE_ROWS = 10
_ROLES = {
    "source": r"(source|src|original|msgid)([ _-]?(text|segment|sentence|string))?",
    "target": r"(target|tgt|trg|translation|msgstr)([ _-]?(text|segment|sentence|string))?",
    "id": r"id|key|tuid",
}
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_NAMING = "name them source and target, or by their language tags"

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
        source, target = (
            role["source"] if source is None else source,
            role["target"] if target is None else target,
        )
    if source is None or target is None:
        return None
    return _Fields(
        source, target, None if role["id"] in (source, target) else role["id"]
    )  # id is Indonesian.


def _rows(lines: Iterable[str], separator: str, quoted: bool, path: FilePath) -> Iterator[_Row]:
    """The rows that are not empty, each with the number of its first line."""
    if not quoted:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield number, [_unquote(cell) for cell in line.split(separator)]
        return
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=separator, strict=True, skipinitialspace=True
    )
    number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: cannot read the row ({error}); check its quotes."
        ) from error


def _unquote(cell: str) -> str:
    """Undo a spreadsheet's quoting of a cell that holds quotes. Other quotes in TSV are text."""
    return cell[1:-1].replace('""', '"') if '""' in cell[1:-1] and _QUOTED.fullmatch(cell) else cell


class _Layout(NamedTuple):
    separator: str
    quoted: bool
    fields: _Fields
    width: int
    header_line: int  # The last line that is not data.


def _layouts(
    sample: list[str], separators: str, languages: LanguagePair, path: FilePath
) -> Iterator[tuple[Any, _Layout]]:
    """Each way to read the sample, with a key by which the best one sorts first."""
    all_quoted = all(
        line.startswith('"') and line.rstrip("\t").endswith('"') for line in sample if line.strip()
    )
    dialects = [
        (s, quoted) for s in separators for quoted in ((True,) if s != "\t" or all_quoted else (False, True))
    ]
    for rank, (separator, quoted) in enumerate(dialects):
        rows: list[_Row] = []
        try:
            rows.extend(_rows(sample, separator, quoted, path))
        except InputError:  # The sample may end within a quoted cell; if not, the full read reports it.
            if len(sample) < _SAMPLE_LINES:
                rows.append((len(sample) + 1, []))
        for number, cells in rows[:_TITLE_ROWS]:
            if fields := _find_fields(tuple(cells), languages.source, languages.target):
                layout = _Layout(separator, quoted, fields, len(cells), number)
                break
        else:
            first = next((cells for _, cells in rows[:_TITLE_ROWS] if len(cells) > 1), None)
            if first is None:
                continue
            layout = _Layout(separator, quoted, _Fields(0, 1, None), 2, 0)
        misfits = sum(not _fits(cells, layout) for number, cells in rows if number > layout.header_line)
        yield (not layout.header_line, misfits / len(rows), rank), layout


def _fits(cells: list[str], layout: _Layout) -> bool:
    return len(cells) > max(layout.fields[:2]) and not any(cell.strip() for cell in cells[layout.width :])


def read_table(path: FilePath, languages: LanguagePair) -> Iterator[Unit]:
    lines = read_lines(path)
    sample = list(islice(lines, _SAMPLE_LINES))
    separators = ",;\t|" if suffix(path) == ".csv" else "\t,;|"
    layouts = list(_layouts(sample, separators, languages, path))
    if not layouts:
        if any(line.strip() for line in sample):
            raise InputError(
                f"{path} has no columns; separate source and target with a tab, comma or semicolon."
            )
        return
    layout = min(layouts)[1]
    rows = _rows(chain(sample, lines), layout.separator, layout.quoted, path)
    for position, (number, cells) in enumerate(rows):
        if number <= layout.header_line:
            continue
        if not layout.header_line and position < _TITLE_ROWS:
            _refuse_other_languages(cells, languages, path)
        if not _fits(cells, layout):
            remedy = (
                "check its separators and quotes" if layout.header_line else f"add a header row and {_NAMING}"
            )
            raise InputError(
                f"{path}, line {number}: {len(cells)} columns separated by {layout.separator!r} "
                f"where {layout.width} are expected; {remedy}."
            )
        source, target, key = layout.fields
        yield Unit(
            cells[key].strip() if key is not None and key < len(cells) else None,
            [(cells[source], cells[target])],
        )


def _refuse_other_languages(names: list[str], languages: LanguagePair, path: FilePath) -> None:
    tags = [
        name.strip() for name in names if len(name) < 40 and name.strip().lower() != "id" and is_common(name)
    ]
    wanted = any(
        distance(tag, lang) is not None for tag in tags for lang in (languages.source, languages.target)
    )
    if len(tags) > 1 and (wanted or len(tags) == len(names)) and distance(tags[0], tags[1]) != 0:
        languages.seen.update(tags)
        raise languages.refusal(path)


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
        yield Unit(
            None if key is None else str(key), [(values[fields.source] or "", values[fields.target] or "")]
        )
    if unmatched is not None and not matched:
        _refuse_other_languages(unmatched, languages, path)
        raise InputError(f"{path} has the fields {', '.join(unmatched)[:200]}; for the two texts, {_NAMING}.")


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
