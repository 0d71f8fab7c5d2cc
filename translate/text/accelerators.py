"""The marker before the letter that selects a menu item or button, as in "&Close", "Cu_t" and "Hi~de"."""

import re

import regex

from .cuts import Cut, Languages, Segment
from .lexicon import has_dictionary, is_known
from .patterns import Syntax, shadow, syntax_of

_MARKERS = "&_~"
_ANY = re.compile(f"[{_MARKERS}]")
_DECLARED = "accelerator:"
_LABEL_CHARS = 200  # Longer text is no label.
_APPENDED = r" ?[(（]{}[A-Za-z0-9][)）]"  # As in Chinese, Japanese and Korean: "閉じる(&C)".
_WORD = regex.compile(r"[\s\"(\[\ufffc/|«»„“'’-]?([\p{L}\p{M}]*)$")
_REST = regex.compile(r"([\p{L}\p{M}\d]+)(?=$|[\s)\]\ufffc/'’\"…,:;!?«»“”-]|\.(?!\w)|\(s\))")
_CLOSING = re.compile(r"(?:\.\.\.|[\s…:：])*")


def declared(markers: str) -> frozenset[str]:
    """The format of a text whose file names its markers. With none, it has no accelerators."""
    return frozenset([_DECLARED + markers])


def marker_at(text: str, lang: str, formats: frozenset[str] = frozenset()) -> int | None:
    """Where the accelerator's marker is, if the text has one."""
    stated = next((flag.removeprefix(_DECLARED) for flag in formats if flag.startswith(_DECLARED)), None)
    if len(text) > _LABEL_CHARS or not (stated or _ANY.search(text)):
        return None
    prose = shadow(text, syntax=syntax_of(formats, code=False))
    for marker in _MARKERS if stated is None else stated:
        places = _singles(prose, marker)
        if len(places) == 1 and (stated or _is_accelerator(prose, places[0], lang)):
            return places[0]
    return None


def _singles(prose: str, marker: str) -> list[int]:
    """A doubled marker is the sign itself."""
    sign = re.escape(marker)
    return [found.start() for found in re.finditer(rf"{sign}{sign}|{sign}(?=[^\W_])", prose) if len(found[0]) == 1]


def _is_accelerator(prose: str, at: int, lang: str) -> bool:
    """Not so in "R&D", "max_size", "_emphasis_", "call _exit" or Lisp's "~a"."""
    marker, head, rest = prose[at], _WORD.search(prose[:at]), _REST.match(prose, at + 1)
    if not (head and rest) or (head.start() > 0 and head[0] == head[1]) or (marker == "_" and prose.count("_") > 1):
        return False
    before, after = head[1], rest[1]
    word = before + after
    known = is_known(word.lower(), lang) or not has_dictionary(lang)
    label = not prose.lstrip()[0].islower()
    if re.match(_APPENDED.format(marker), prose[at - 1 :]):
        return True
    if not before:
        if after[0].isdigit() or (len(after) == 1 and not (at == 0 and after.isupper())):
            return marker == "_" or (marker == "&" and (after.isupper() or at == 0))
        return not after[0].islower() or (label and (known or marker == "&" or not prose.endswith(".")))
    if word.isupper():
        return known and (word == "OK" or (len(word) > 3 and (marker != "_" or word == prose.replace("_", ""))))
    two_words = len(before) > 2 and len(after) > 1 and is_known(before, lang) and is_known(after, lang)
    if marker != "_":
        return word[1:].islower() and (known or not two_words)
    return known and word[1:].islower() and label and (word.istitle() or (has_dictionary(lang) and not two_words))


def without(text: str, marker: str) -> str:
    """The text less its accelerator, given which marker that has."""
    if marker not in text:
        return text
    text, count = re.subn(_APPENDED.format(re.escape(marker)), "", text, count=1)
    places = [] if count else _singles(shadow(text, syntax=syntax_of(code=False)), marker)
    return (text[: places[0]] + text[places[0] + 1 :] if places else text).replace(marker * 2, marker)


def take_out(segment: Segment, languages: Languages) -> Cut:
    """Translate a label without its marker, and put that on a letter of the translation."""
    text, at = segment.text, marker_at(segment.text, languages.source, segment.formats)
    if at is None:
        return Cut.one(segment, text)
    marker, syntax = text[at], syntax_of(segment.formats)
    plain = without(text, marker)

    def restore(output: str) -> str:
        output = output if marker in plain else without(output, marker)  # An older store may write its own.
        if marker * 2 in text or marker not in plain:
            output = re.sub(rf"{re.escape(marker)}(?!#?\w+;)", marker * 2, output)
        return _marked(output, marker, text[at + 1], syntax)

    return Cut.one(segment, plain, restore)


def _marked(text: str, marker: str, key: str, syntax: Syntax) -> str:
    """The source's key if the text has it, best at a word's start; else its first letter that a keyboard has."""
    prose, sign = shadow(text, syntax=syntax), re.escape(marker)
    for letter in (rf"\b{re.escape(key)}", re.escape(key), r"\b[a-z]", "[a-z]", r"[\p{Lu}\p{Ll}\p{Hebrew}\p{Arabic}]"):
        if found := regex.search(rf"(?<!{sign}){letter}", prose, regex.IGNORECASE):
            return text[: found.start()] + marker + text[found.start() :]
    end = len(text) - len(_CLOSING.match(text[::-1])[0])  # type: ignore[index]
    return f"{text[:end]}({marker}{key.upper()}){text[end:]}"
