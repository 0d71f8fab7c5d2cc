"""JSON resource files: their strings are translated where they stand, and all other bytes stay."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from translate.errors import InputError
from translate.result import Result
from translate.text import Segment, plurals
from translate.text.cuts import spliced

from .drafts import Draft, Filling, Record
from .files import FilePath, read_text
from .languages import LanguagePair

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\[\],]')
_MESSAGES = (
    "message",
    "defaultMessage",
)  # In browser extensions and FormatJS, what stands beside these is for translators.
_PLURAL = re.compile(r"(?:^|_)(zero|one|two|few|many|other)$")  # i18next's and Rails's keys.
_NOT_TEXT = re.compile(r"@:[\w.]+|#[0-9A-Fa-f]{3,8}")  # A link to another message, or a colour.
_DEEPEST = 100


class _Value(NamedTuple):
    path: tuple[str | int, ...]
    span: tuple[int, int]
    text: str


def parsed(text: str, name: object, remedy: str = "take out any comments and trailing commas") -> object:
    try:
        value = json.loads(text)
        if "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()  # Fails on half a surrogate pair.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not valid JSON ({error}); {remedy}.") from error
    return value


def _values(text: str, name: object) -> Iterator[_Value]:
    """The strings of valid JSON that are not keys. The parser tells no positions."""
    path: list[str | int] = []
    for token in _TOKEN.finditer(text):
        if token[2]:
            path[-1] = json.loads(token[1])
        elif token[1]:
            yield _Value(tuple(path), token.span(), json.loads(token[1]))
        elif token[0] in "{[":
            path.append("" if token[0] == "{" else 0)
            if len(path) > _DEEPEST:
                raise InputError(f"{name} nests more than {_DEEPEST} deep, which is past the limit.")
        elif token[0] != ",":
            path.pop()
        elif isinstance(path[-1], int):
            path[-1] += 1


def _translatable(values: list[_Value]) -> list[_Value]:
    paths = {value.path for value in values}
    # A "message" among other texts is an ordinary key, so every entry of the file must have one.
    entries = {path[0] for path in paths if len(path) == 2 and path[1] in _MESSAGES}
    described = {path[1:2] for path in paths} <= {(key,) for key in (*_MESSAGES, "description", "placeholders", "id")}
    annotated = described and all(path[0] in entries for path in paths)
    return [
        value
        for value in values
        if value.text.strip()
        and not _NOT_TEXT.fullmatch(value.text)
        and not any(str(key).startswith(("@", "$")) for key in value.path)
        and (not annotated or value.path[1] in _MESSAGES)
    ]


def draft_json(path: FilePath, languages: LanguagePair, filling: Filling) -> Draft:
    document = read_text(path, filling.encoding)
    parsed(text := document.text, path)
    values = list(_values(text, path))
    todo, counts = _translatable(values), plurals.categories(languages.target)
    keys = [".".join(map(str, value.path)) for value in todo]
    forms = [(form := _PLURAL.search(key.rpartition(".")[2])) and counts.get(form[1]) for key in keys]
    segments = [Segment(v.text, key, form[0] if form else None) for v, key, form in zip(todo, keys, forms, strict=True)]
    escapes = not document.is_unicode or (text.isascii() and "\\u" in text)

    def write(results: Sequence[Result], record: Record) -> bytes:
        new = {value.span: languages.target.replace("-", "_") for value in values if value.path == ("@@locale",)}
        for value, key, result in zip(todo, keys, results, strict=True):
            record(f"key {key}", result)
            new |= {value.span: result.text} if result.text != value.text else {}
        edits = [(span, json.dumps(string, ensure_ascii=escapes)) for span, string in sorted(new.items())]
        return document.encoded(spliced(text, edits))

    return Draft(segments, len(todo), write)
