"""ICU messages. Each choice of branches is translated as a whole sentence, inside the message's own syntax."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from translate.errors import InputError

from .cuts import Cut, Languages, Segment
from .plurals import categories

MOST_SENTENCES, _DEEPEST = 500, 20
_HEAD = re.compile(r"\{\s*+([\w.]++)\s*+,\s*+(plural|selectordinal|select)\s*+,\s*+(offset:\s*+\d++\s*+)?")
_KEY = re.compile(r"(\s*+)([^\s{}]++)(\s*+)\{")
_END = re.compile(r"\s*+\}")
_TOKEN = re.compile(r"''|'[{}#][^']{0,200}+'|\{\{[^{}]*+\}\}|\{[^{}]*+\}|[^{}#']++|[#']")
_COUNT = "{#}"  # Stands for "#", as a placeholder that masking knows.
_QUOTED = re.compile(r"\{'([0-9a-f]++)'\}")  # And this for quoted syntax, in hexadecimal.


class _Count(NamedTuple):
    name: str  # Of the plural that a "#" belongs to.


class _Branch(NamedTuple):
    key: str
    opening: str  # The key and brace as written.
    message: "_Message"


class _Choice(NamedTuple):
    head: str
    name: str
    kind: str
    branches: list[_Branch]
    end: str


_Message = list["str | _Count | _Choice"]


class Sentence(NamedTuple):
    keys: tuple[str, ...]  # Of the branches that lead to it.
    text: str
    number: int | None
    in_plural: bool


def is_message(text: str) -> bool:
    return bool(_HEAD.search(text))


def _message(text: str, at: int, plural: str | None, depth: int) -> tuple[_Message, int]:
    """Read up to a closing brace or the end. Raises `ValueError` on broken syntax."""
    parts: _Message = []
    while at < len(text) and text[at] != "}":
        if head := _HEAD.match(text, at):
            choice, at = _choice(text, head, plural, depth + 1)
            parts.append(choice)
        elif token := _TOKEN.match(text, at):
            parts.append(_Count(plural) if token[0] == "#" and plural else _unquoted(token[0]))
            at = token.end()
        else:
            raise ValueError(at)
    return parts, at


def _unquoted(token: str) -> str:
    if token == "''":
        return "'"
    return f"{{'{token.encode().hex()}'}}" if token[0] == "'" and len(token) > 1 else token


def _choice(text: str, head: re.Match[str], plural: str | None, depth: int) -> tuple[_Choice, int]:
    branches, at = [], head.end()
    while depth <= _DEEPEST and (key := _KEY.match(text, at)):
        message, at = _message(text, key.end(), plural if head[2] == "select" else head[1], depth)
        branches.append(_Branch(key[2], key[0], message))
        at += 1
    if not (branches and (end := _END.match(text, at))):
        raise ValueError(at)
    return _Choice(head[0], head[1], head[2], branches, end[0]), end.end()


def _branches(choice: _Choice, lang: str) -> Iterator[tuple[_Branch, int | None]]:
    """With those that the language needs and the source lacks, and a count for each that inflects by it."""
    needed = {} if choice.kind == "select" else categories(lang, choice.kind == "selectordinal")
    keys = {branch.key for branch in choice.branches}
    counts = {key: own[0] for key, own in needed.items()} if choice.kind == "plural" else {}
    for branch in choice.branches:
        if branch.key == "other":
            for key, own in needed.items():
                if len(needed) > 2 and key not in keys and not (own == [1] and "=1" in keys):
                    opening = branch.opening.replace("other", key)
                    yield _Branch(key, opening, branch.message), counts.get(key)
        # Where only fractions take "other", as in Russian, it is most like the plural of 2.
        yield branch, counts.get(branch.key, 2 if counts and branch.key == "other" else None)


def _hoisted(message: _Message, lang: str, path: Sentence, plural: str | None) -> Iterator[str | Sentence]:
    """The message's syntax and sentences, with the text around each choice moved into its branches."""
    choices = [(at, part) for at, part in enumerate(message) if isinstance(part, _Choice)]
    if not choices:
        texts = (p if isinstance(p, str) else _COUNT if p.name == plural else f"{{{p.name}, number}}" for p in message)
        yield path._replace(text="".join(texts), in_plural=plural is not None)
        return
    if len(path.keys) > _DEEPEST:
        raise ValueError(path)
    # A "#" means the innermost plural, so plurals go inside selects, and one with an offset last.
    at, choice = min(choices, key=lambda found: (found[1].kind != "select", "offset:" in found[1].head))
    yield choice.head
    for place, (branch, number) in enumerate(_branches(choice, lang)):
        yield " " * (place > 0 and not branch.opening[0].isspace()) + branch.opening
        chosen = path._replace(keys=(*path.keys, branch.key), number=path.number if number is None else number)
        inner = plural if choice.kind == "select" else choice.name
        yield from _hoisted([*message[:at], *branch.message, *message[at + 1 :]], lang, chosen, inner)
        yield "}"
    yield choice.end


def _expanded(text: str, lang: str) -> list[str | Sentence]:
    """Raises `ValueError` for a message that is broken or past the limits."""
    message, end = _message(core := text.strip(), 0, None, 0)
    if end < len(core):
        raise ValueError(end)
    before, _, after = text.partition(core)
    parts: list[str | Sentence] = [before]
    count = 0
    for part in _hoisted(message, lang, Sentence((), "", None, False), None):
        parts.append(part)
        if (count := count + isinstance(part, Sentence)) > MOST_SENTENCES:
            raise ValueError(count)
    return [*parts, after]


def branches(segment: Segment, languages: Languages) -> Cut:
    text = segment.text
    if not is_message(text):
        return Cut.one(segment, text, _doubled if "java-format" in segment.formats else str)
    try:
        parts = _expanded(text, languages.target)
    except ValueError as error:
        raise InputError(f"Not an ICU message of up to {MOST_SENTENCES} sentences: {text[:60]!r}") from error
    sentences = [part for part in parts if isinstance(part, Sentence)]

    def join(outputs: Sequence[str]) -> str:
        written = (_quoted(out, own.in_plural, "''" in text) for out, own in zip(outputs, sentences, strict=True))
        return "".join(part if isinstance(part, str) else next(written) for part in parts)

    return Cut([segment._replace(text=own.text, number=own.number) for own in sentences], join)


def _doubled(text: str) -> str:
    return re.sub("''?", "''", text)


def _quoted(text: str, in_plural: bool, doubles: bool) -> str:
    """An apostrophe before syntax would quote it, as in French "d'{name}"."""
    text = re.sub(rf"({_QUOTED.pattern})|'" + ("" if doubles else r"(?=[{}#']|$)"), lambda m: m[1] or "''", text)
    if in_plural:
        text = re.sub(r"\{[^{}]*\}|#", lambda found: {_COUNT: "#", "#": "'#'"}.get(found[0], found[0]), text)
    return _QUOTED.sub(lambda found: bytes.fromhex(found[1]).decode(), text)


def branch_pairs(source: str, target: str) -> list[tuple[str, str]]:
    """A stored message's sentences, each with its translation. Any other pair stays as it is."""
    try:
        sides = [_expanded(text, "und") for text in (source, target) if is_message(text)]
    except ValueError:
        sides = []
    found = [{part.keys: part.text for part in side if isinstance(part, Sentence)} for side in sides]
    pairs = [(text, found[1].get(keys, "")) for keys, text in found[0].items()] if len(found) == 2 else []
    return [pair for pair in pairs if all(map(str.strip, pair))] or [(source, target)]
