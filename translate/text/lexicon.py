"""Whether a language has a word, and its dictionary form. A language's dictionary loads on first use."""

import functools
import re

_ALIASES = {"no": "nb", "hr": "hbs", "sr": "hbs", "bs": "hbs", "fil": "tl"}


def primary(lang: str) -> str:
    """The language of a tag such as "pt-BR"."""
    return re.split("[-_]", lang.lower())[0]


@functools.lru_cache(maxsize=64)
def _dictionary(lang: str) -> str | None:
    import langcodes
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    code = primary(lang)
    code = langcodes.standardize_tag(code) if langcodes.tag_is_valid(code) else code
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
