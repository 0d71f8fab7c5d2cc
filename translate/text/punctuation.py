"""Punctuation beside placeholders, which models drop because they see no words around it."""

import re
import unicodedata

_QUOTES = "\"'«»‘’‚“”„‹›「」"
_ALIKE = str.maketrans({"–": "-", "—": "-", "。": ".", "、": ",", "،": ",", "؛": ";", "؟": "?", "।": "."})


def _marks(text: str) -> set[str]:
    plain = unicodedata.normalize("NFKC", text).translate(_ALIKE)
    return {char for char in plain if not char.isspace() and char not in _QUOTES}


def _is_bare(text: str) -> bool:
    return not any(map(str.isalnum, text))


def kept(source: str, output: str) -> str:
    """The output's stretch between two placeholders, or after the last, given the same stretch of the source."""
    if not (_is_bare(source) and _is_bare(output)) or _marks(source) <= _marks(output):
        return output
    opening = output[len(output.rstrip(_QUOTES)) :] if source.endswith(tuple(_QUOTES)) and _marks(source[:-1]) else ""
    closing = re.match(f"[{_QUOTES}]*", output.removesuffix(opening))[0] if source[0] in _QUOTES else ""  # type: ignore[index]
    return closing + source[bool(closing) : len(source) - bool(opening)] + opening


def with_colon(source: str, output: str) -> str:
    """The output's words after a placeholder, with the colon that made it their label in the source."""
    return ": " + output.lstrip(" ,") if source.startswith(": ") and output.startswith((" ", ", ")) else output


def with_end(source: str, output: str) -> str:
    """A whole output, with the source's closing colon or dots, and its stop after a last placeholder."""
    end = re.search(r"(?::|\.\.\.|(?<=\d)[.!?])$", source[-4:])
    last = output.rstrip(_QUOTES + ") ")[-3:]
    if not (end and output) or unicodedata.normalize("NFKC", last).translate(_ALIKE).endswith(end[0]):
        return output
    return output.rstrip(" .,;:") + end[0] if end[0] in (":", "...") or output[-1].isalnum() else output
