"""Whether a language has a word, and its forms. A language's dictionary loads on first use."""

import functools
import re
from collections.abc import Mapping

from translate.languages import primary

_SHORTEST_PART = 4
_ALIASES = {"no": "nb", "hr": "hbs", "sr": "hbs", "bs": "hbs", "fil": "tl"}


@functools.lru_cache(maxsize=64)
def _dictionary(lang: str) -> str | None:
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    code = primary(lang)
    code = _ALIASES.get(code, code)
    return code if code in SUPPORTED_LANGUAGES else None


def has_dictionary(lang: str) -> bool:
    return _dictionary(lang) is not None


def is_known(word: str, lang: str) -> bool:
    """False for every word of a language without a dictionary."""
    import simplemma

    return bool(word and (code := _dictionary(lang)) and simplemma.is_known(word, code))


def lemma(word: str, lang: str) -> str:
    """In the letter case that the dictionary has, or else the word itself."""
    import simplemma

    return simplemma.lemmatize(word, code) if word and (code := _dictionary(lang)) else word


@functools.lru_cache(maxsize=4096)
def inflections(word: str, lang: str) -> list[str]:
    """The other forms of a dictionary word, shortest first. An unknown compound inflects as its last part does."""
    if not (code := _dictionary(lang)):
        return []
    entries = _entries(code)
    for at in range(max(1, len(word) - _SHORTEST_PART + 1)):
        for part in dict.fromkeys([word[at:].capitalize() if word.istitle() else word[at:], word[at:].lower()]):
            if entries.get(part) == part:
                stem = "".join("." if letter.lower() in "aeiou" else re.escape(letter) for letter in part[:-1])
                near = re.findall(rf"\n({stem}.{{0,5}})(?=\n)", _listing(code))
                forms = sorted((form for form in near if entries[form] == part != form), key=len)
                return [
                    word[:at] + (form.lower() if at else form.capitalize() if word.istitle() else form)
                    for form in forms
                ]
    return []


def _entries(code: str) -> Mapping[str, str]:
    from simplemma.strategies.dictionaries.dictionary_factory import DEFAULT_DICTIONARY_FACTORY

    return DEFAULT_DICTIONARY_FACTORY.get_dictionary(code)


@functools.lru_cache(maxsize=4)
def _listing(code: str) -> str:
    """Every form on a line. Searching this takes milliseconds, and far less memory than an index by lemma."""
    return "\n".join(["", *_entries(code), ""])


def plurals(word: str, lang: str) -> list[str]:
    """The forms among which a noun's plural is. The dictionary does not name them, but German ones tell."""
    forms = inflections(word, lang)
    if primary(lang) != "de":
        return forms or [word]
    strong = not word.endswith("e") and any(form.endswith("s") for form in forms)
    if found := [form for form in (*forms, word) if strong and form + "n" in forms]:  # The dative plural adds an n.
        return found
    return [form for form in forms if form.endswith("n")] or [word] * word.endswith("en") or forms[-1:] or [word]
