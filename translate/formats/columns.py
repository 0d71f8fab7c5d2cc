"""What the names of a table's columns, or of a JSON object's fields, say that they hold."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from translate.errors import InputError

from .files import FilePath
from .languages import LanguagePair, distance, is_common, is_valid
from .records import Unit

NAMING = "name the two texts source and target, or by their language tags"
FORMULA = re.compile(r"\s*[=+\-@]")  # How a cell begins that a spreadsheet would compute.

_SIDES = ("source|src|original|msgid|term", "target|tgt|trg|translation|msgstr")
_TEXT = r"(?:[ _-]?(?:text|segment|sentence|string|term))?"
_ROLE = rf"(?:{'|'.join(_SIDES)}){_TEXT}"
_ROLE_AND_TAG = re.compile(rf"{_ROLE}[ _.:(\[-]+(.+?)[)\]]?|(.+?)[ _.-]+{_ROLE}", re.IGNORECASE)
_KEYS = ("id", "key", "tuid")
_CONTEXTS = ("context", "msgctxt")
_LOOK_ALIKES = ("id", "no")  # Indonesian and Norwegian, or a row's id and number.

# A name that fits by language ranks by its distance, below these.
_BY_ROLE, _BY_SYNONYM, _BY_LOOK_ALIKE = 10, 11, 12


class Fields(NamedTuple):
    """Positions in a record."""

    source: int
    target: int
    id: int | None = None
    stated: tuple[int | None, int | None] = (None, None)  # Fields that give each text's language, row by row.
    context: int | None = None

    def unit(self, values: Sequence[Any], languages: LanguagePair) -> Unit:
        def text(position: int | None) -> str:
            value = values[position] if position is not None and position < len(values) else None
            return "" if value is None else str(value)

        key = text(self.id).strip()
        direction = languages.direction(*(text(position).strip() for position in self.stated))
        if not direction:
            return Unit(key, [], "without both languages")
        source, target = text(self.source), text(self.target)
        if target.startswith("'") and FORMULA.match(target, 1) and not source.startswith("'"):
            target = target[1:]  # It only kept the cell from being computed.
        return Unit(key, [(source, target) if direction > 0 else (target, source)], context=text(self.context))


def _tag(name: str) -> str:
    """The language tag in a name such as "de", "source_de" or "Target (German)", or "" if there is none."""
    name = name.strip()
    if len(name) > 60:
        return ""
    found = _ROLE_AND_TAG.fullmatch(name)
    tag = found[1] or found[2] if found else name
    return tag if is_valid(tag) and not tag.endswith(".") else ""  # "No." is a number.


def _rank(name: str, side: int, wanted: str) -> float | None:
    """How well a lower-case name fits the source (0) or the target (1). Less is better."""
    if re.fullmatch(f"(?:{_SIDES[side]}){_TEXT}", name):
        return _BY_ROLE if name.startswith(("source", "target")) else _BY_SYNONYM
    tag = _tag(name)
    far = distance(tag, wanted)
    if far is None:
        return None
    if tag in _LOOK_ALIKES:
        return _BY_LOOK_ALIKE
    return far + 1.5 if "(" in tag or "." in tag else far  # Such as "de (notes)".


@lru_cache(maxsize=256)
def find_fields(header: tuple[str, ...], source_lang: str, target_lang: str, path: FilePath) -> Fields | None:
    """The fields that a header names, or None if it lacks a text. A choice that would be a guess is refused."""
    names, wanted = [name.strip().lower() for name in header], (source_lang, target_lang)
    ranks = {
        (side, i): rank
        for side in (0, 1)
        for i, name in enumerate(names)
        if (rank := _rank(name, side, wanted[side])) is not None
    }
    chosen: dict[int, int] = {}
    for side, i in sorted(ranks, key=ranks.__getitem__):
        if side not in chosen and i not in chosen.values():
            chosen[side] = i
    if len(chosen) < 2:
        return None
    others = [i for i in range(len(names)) if i not in chosen.values()]
    key = next((i for i in others if names[i] in _KEYS), None)
    stated: list[int | None] = [None, None]
    for side, i in chosen.items():
        rank = ranks[side, i]
        if rivals := [j for j in others if ranks.get((side, j)) == rank]:
            raise InputError(
                f"{path}: {header[i]!r} and {header[rivals[0]]!r} fit {wanted[side]} equally; "
                "ask for the exact language tag of one, or rename the other."
            )
        may_be_key = rank == _BY_LOOK_ALIKE and key is None and (i == 0 or names[i] == "id")
        if may_be_key and any(is_common(_tag(names[j])) for j in others):
            raise InputError(
                f"{path}: {header[i]!r} may hold ids or {wanted[side]} text; "
                "if it holds text, name it in full, such as Indonesian or Norwegian."
            )
        if rank in (_BY_ROLE, _BY_SYNONYM):
            pattern = f"(?:{_SIDES[side]})[ _-]?(?:lang|language|locale)(?:[ _-]?code)?"
            stated[side] = next((j for j in others if re.fullmatch(pattern, names[j])), None)
    context = next((i for i in others if names[i] in _CONTEXTS), None)
    return Fields(chosen[0], chosen[1], key, (stated[0], stated[1]), context)


def is_header(cells: list[str]) -> bool:
    """Whether two different cells name a role or a language, which text and its translation hardly do."""
    names = {cell.strip().lower() for cell in cells if len(cell) < 40}
    roles = {name for name in names if name in _KEYS or re.fullmatch(_ROLE, name)}
    return sum(name in roles or is_common(name) or is_common(_tag(name)) for name in names) > 1


def wrong_fields(names: list[str], languages: LanguagePair, path: FilePath) -> InputError:
    languages.seen.update(tag for tag in map(_tag, names) if tag.lower() != "id" and is_common(tag))
    if languages.seen:
        return languages.refusal(path)
    return InputError(f"{path} has the fields {', '.join(names)[:200]}; {NAMING}.")
