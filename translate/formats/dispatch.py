"""One way in to every format: choosing a reader, naming pairs, and filling documents."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from translate.errors import InputError
from translate.result import Result, Review
from translate.text import Segment

from .drafts import Draft, Filling, Record, Translate
from .files import FilePath, origin, plain_name, read_lines, suffix
from .languages import LanguagePair
from .pages import draft_html
from .po import read_mo, read_po
from .po_filling import draft_po
from .records import Pair, Summary, Unit, blank_side, pair_id
from .resources import draft_json
from .table_filling import draft_table
from .tables import read_json, read_table
from .tmx import read_tmx
from .xliff import read_xliff
from .xliff_filling import draft_xliff

_XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff")
_PO = (".po", ".pot")
_TABLES = (".tsv", ".tab", ".csv")
_READERS: dict[str, Callable[[FilePath, LanguagePair, str | None], Iterator[Unit]]] = {
    ".tmx": read_tmx,
    **dict.fromkeys(_XLIFF, read_xliff),
    **dict.fromkeys(_PO, read_po),
    **dict.fromkeys((".mo", ".gmo"), read_mo),
    **dict.fromkeys(_TABLES, read_table),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
}
_FILLERS: dict[str, Callable[[FilePath, LanguagePair, Filling], Draft]] = {
    **dict.fromkeys(_XLIFF, draft_xliff),
    **dict.fromkeys(_PO, draft_po),
    **dict.fromkeys(_TABLES, draft_table),
    **dict.fromkeys((".json", ".arb"), draft_json),
    **dict.fromkeys((".html", ".htm", ".xhtml"), draft_html),
}
MEMORIES, DOCUMENTS = tuple(_READERS), (*_FILLERS, ".txt")  # What is taken from a folder.
# Formats that translating line by line would corrupt, by a converter to PO or XLIFF.
_TOOLKIT = {
    "yaml2po": ".yaml .yml",
    "md2po": ".md .markdown .mdx",
    "prop2po": ".properties .strings",
    "android2po or flatxml2po": ".xml",
    "fluent2po": ".ftl",
    "sub2po": ".srt .ass .ssa",
    "asciidoc2po": ".adoc .asciidoc",
    **{f"{name}2po": f".{name}" for name in ("dtd", "idml", "ini", "php", "rc", "resx", "toml", "wxl")},
}
_CONVERTERS = {
    **{f"{name} of the Translate Toolkit": ends for name, ends in _TOOLKIT.items()},
    "Qt's lconvert": ".ts .qm",
    "Xcode's xcodebuild -exportLocalizations": ".xcstrings .stringsdict .plist .storyboard .xib",
    "gettext's msgunfmt": ".mo .gmo",
    "gettext's xgettext": ".desktop .ui .glade .js .jsx .tsx .vue .py",
    "po4a": ".tex .pod .sgml",
    "sphinx-build -b gettext": ".rst",
    "Okapi's tikal -x": ".resw .xaml .svg .dita .vtt .tmx .tbx .json5 .jsonc .jsonl .ndjson .rtf .pdf .epub .doc "
    ".docx .xls .xlsx .pptx .odt .ods .odp",
}
_STRUCTURED = {end: converter for converter, ends in _CONVERTERS.items() for end in ends.split()}
_RESERVED = str.maketrans({"%": "%25", "~": "%7E", "[": "%5B"})


def read_memory(
    path: FilePath, source_lang: str, target_lang: str, summary: Summary | None = None, encoding: str | None = None
) -> Iterator[Pair]:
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
    for unit in _READERS[suffix(path)](path, LanguagePair(source_lang, target_lang), encoding):
        # Skipped units are numbered too, so that translating one later renames no other.
        name = unit_id(unit.key) if unit.key else None
        texts = [(at, *text) for at, text in enumerate(unit.texts) if not blank_side(*text)]
        if unit.skip or not texts:
            summary.skipped[unit.skip or blank_side(*(unit.texts or [("", "")])[0]) or ""] += 1
            continue
        for at, source, target in texts:
            summary.pairs += 1
            details: dict[str, Any] = {"context": unit.context or None, "tags": unit.tags, "origin": file}
            details |= {"number": unit.numbers[at] if unit.numbers else None, "changed": unit.changed}
            if len(unit.texts) == 1:
                yield Pair(name or pair_id(source, target, unit.context), source, target, **details)
            else:
                name = name or pair_id(source, target, unit.context)
                yield Pair(f"{name}[{at}]", source, target, name, **details)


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
    """Whether the file's name marks it as a document whose structure is known."""
    return suffix(path) in _FILLERS


def is_bilingual(path: FilePath) -> bool:
    """Whether filling keeps its source text, so that it may be filled in place."""
    return suffix(path) in (*_XLIFF, *_PO, *_TABLES)


def text_line(result: Result) -> bytes:
    return re.sub(r"[\r\n]+", " ", result.text).encode() + b"\n"


def _draft_lines(path: FilePath, languages: LanguagePair, filling: Filling) -> Draft:
    require_plain_text(path)
    lines = list(read_lines(path, filling.encoding))

    def write(results: Sequence[Result], record: Record) -> bytes:
        for number, result in enumerate(results, 1):
            if lines[number - 1].strip():
                record(f"line {number}", result)
        return b"".join(map(text_line, results))

    return Draft(list(map(Segment, lines)), sum(bool(line.strip()) for line in lines), write)


def draft(path: FilePath, source_lang: str, target_lang: str, filling: Filling) -> Draft:
    """Read a document, or lines of text, in the format that its suffix names."""
    return _FILLERS.get(suffix(path), _draft_lines)(path, LanguagePair(source_lang, target_lang), filling)


def fill(
    path: FilePath,
    source_lang: str,
    target_lang: str,
    translate: Translate,
    review: Review | None = None,
    **options: Any,
) -> tuple[bytes, int]:
    """Return a document with its untranslated entries filled, and their number. The file is not written to.

    `translate`, such as `translator.results`, is called at most once. The `options` are `encoding` and `fuzzy`.
    """
    found = draft(path, source_lang, target_lang, Filling(**options))
    return found.write(translate(found.segments) if found.segments else [], (review or Review()).add), found.entries
