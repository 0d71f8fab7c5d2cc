"""One way in to every format: choosing a reader, naming pairs, and filling documents."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from translate.errors import InputError
from translate.result import Review

from .files import FilePath, origin, plain_name, suffix
from .languages import LanguagePair
from .notes import Translate
from .po import fill_po, read_mo, read_po
from .records import Pair, Summary, Unit, blank_side, pair_id
from .tables import read_json_lines, read_table
from .tmx import read_tmx
from .xliff import read_xliff
from .xliff_filling import fill_xliff

_XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff")
_PO = (".po", ".pot")
_READERS: dict[str, Callable[[FilePath, LanguagePair], Iterator[Unit]]] = {
    ".tmx": read_tmx,
    **dict.fromkeys(_XLIFF, read_xliff),
    **dict.fromkeys(_PO, read_po),
    **dict.fromkeys((".mo", ".gmo"), read_mo),
    **dict.fromkeys((".tsv", ".tab", ".csv"), read_table),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
}
_FILLERS = {**dict.fromkeys(_XLIFF, fill_xliff), **dict.fromkeys(_PO, fill_po)}
# Formats that translating line by line would corrupt, each with a converter to PO or XLIFF.
_TOOLKIT = "{} of the Translate Toolkit"
_STRUCTURED = {
    **dict.fromkeys((".json", ".arb"), _TOOLKIT.format("json2po")),
    **dict.fromkeys((".yaml", ".yml"), _TOOLKIT.format("yaml2po")),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _TOOLKIT.format("html2po")),
    **dict.fromkeys((".md", ".markdown"), _TOOLKIT.format("md2po")),
    **dict.fromkeys((".properties", ".strings"), _TOOLKIT.format("prop2po")),
    **dict.fromkeys((".csv", ".tsv", ".xml", ".resx", ".srt", ".docx", ".xlsx", ".odt", ".tmx"), "Okapi's tikal -x"),
    ".ts": "Qt's lconvert",
}
_RESERVED = str.maketrans({"%": "%25", "~": "%7E", "[": "%5B"})


def read_memory(path: FilePath, source_lang: str, target_lang: str, summary: Summary | None = None) -> Iterator[Pair]:
    """Stream the pairs of a translation memory, in the format that its suffix names.

    `InputError` may come after some pairs, so commit nothing before the iterator ends.
    """
    if suffix(path) not in _READERS:
        raise InputError(
            f"Cannot tell the format of {path}; its name must end in one of {' '.join(_READERS)}, "
            "optionally followed by .gz, .bz2 or .xz."
        )
    summary = Summary() if summary is None else summary
    unit_id, file = _UnitIds(path), origin(path)
    for unit in _READERS[suffix(path)](path, LanguagePair(source_lang, target_lang)):
        # Skipped units are numbered too, so that translating one later renames no other.
        name = unit_id(unit.key) if unit.key else None
        texts = [(number, *text) for number, text in enumerate(unit.texts) if not blank_side(*text)]
        if unit.skip or not texts:
            summary.skipped[unit.skip or blank_side(*(unit.texts or [("", "")])[0]) or ""] += 1
            continue
        for number, source, target in texts:
            summary.pairs += 1
            details: dict[str, Any] = {"context": unit.context or None, "tags": unit.tags, "origin": file}
            if len(unit.texts) == 1:
                yield Pair(name or pair_id(source, target, unit.context), source, target, **details)
            else:
                name = name or pair_id(source, target, unit.context)
                yield Pair(f"{name}[{number}]", source, target, name, **details)


def id_prefix(path: FilePath) -> str:
    """How the ids of a file's units begin."""
    folder = xxhash.xxh32_hexdigest(bytes(Path(path).absolute().parent.resolve()))
    return f"{plain_name(path).encode(errors='replace').decode()}@{folder}#"


class _UnitIds:
    """Makes `file@folder#key`, with ~2, ~3 and so on where a file repeats a key."""

    def __init__(self, path: FilePath) -> None:
        self._prefix = id_prefix(path)
        self._seen: Counter[int] = Counter()  # By hash: keys may be long, and number millions.

    def __call__(self, key: str) -> str:
        digest = xxhash.xxh3_64_intdigest(key.encode())
        count = self._seen[digest] = self._seen.get(digest, 0) + 1
        return self._prefix + key.translate(_RESERVED) + (f"~{count}" if count > 1 else "")


def require_plain_text(path: FilePath) -> None:
    """Refuse a file whose name marks it as having a structure."""
    if converter := _STRUCTURED.get(suffix(path)):
        raise InputError(
            f"{path} has keys or markup that translating its lines would corrupt. Convert it to PO or XLIFF, "
            f"for example with {converter}, and fill that. If it is plain text, give it on standard input."
        )


def can_fill(path: FilePath) -> bool:
    """Whether the file's name marks it as PO or XLIFF."""
    return suffix(path) in _FILLERS


def fill(
    path: FilePath, source_lang: str, target_lang: str, translate: Translate, review: Review | None = None
) -> tuple[bytes, int]:
    """Return a PO or XLIFF document with its untranslated entries filled, and their number.

    Filled entries are marked as needing review, get their results as notes, and are counted in `review`.
    All other bytes stay. The file is not written to.
    `translate` is called at most once, and must keep each text's placeholders.
    """
    if not can_fill(path):
        raise InputError(f"Cannot fill {path}; its name must end in one of {' '.join(_FILLERS)}.")
    languages = LanguagePair(source_lang, target_lang)
    return _FILLERS[suffix(path)](path, languages, lambda texts: translate(texts) if texts else [], review or Review())
