"""Matching the language tags in a file to the pair that was asked for."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

import babel
from langcodes import Language

from translate.errors import InputError

_NAMED_IN = "en", "de", "fr", "es"  # The languages in which a header may name a language.


@cache
def _common() -> frozenset[str]:
    """The languages that some country has as an official one. Any two or three letters may be a rarer one's code."""
    countries = babel.core.get_global("territory_languages").values()
    found = {
        Language.get(code).language or ""
        for spoken in countries
        for code, facts in spoken.items()
        if facts["official_status"] in ("official", "de_facto_official")
    }
    return frozenset(code for code in found if len(code) == 2)


@cache
def _codes() -> dict[str, str]:
    """Language codes by their lower-case names."""
    named = {name: code for each in reversed(_NAMED_IN) for code, name in babel.Locale(each).languages.items()}
    return {name.lower(): code for name, code in named.items() if len(name) > 3}


@lru_cache(maxsize=1024)
def _parse(tag: str) -> Language | None:
    """Read a BCP 47 tag, a POSIX locale or a language's name."""
    tag = re.split(r"[.@(]", tag.lower())[0].strip()
    try:
        language = Language.get(_codes().get(tag, tag) if re.fullmatch(r"[^\W\d_]{4}[^\d_-]*", tag) else tag)
    except ValueError:
        return None
    return language if language.language else None


@lru_cache(maxsize=1024)
def distance(tag: str, wanted: str) -> int | None:
    """0 for the same tag, more for a looser match, and None if the two contradict each other."""
    have, want = _parse(tag), _parse(wanted)
    if have is None or want is None or have.language != want.language:
        return None
    if have == want:
        return 0
    if not (want.script or want.territory):
        return 1
    same_script = have.maximize().script == want.maximize().script
    if not (have.script or have.territory):
        return 1 if same_script else 3  # For zh-TW, zh-Hant is nearer than zh.
    regions_differ = have.territory and want.territory and have.territory != want.territory
    return None if regions_differ or not same_script else 2


def is_valid(tag: str) -> bool:
    """Whether every part of `tag` is registered. "de_notes" is well formed, but not valid."""
    language = _parse(tag)
    return language is not None and language.is_valid()


def is_common(tag: str) -> bool:
    """Whether `tag` names a widely used language, so that a table cell holding it is a header."""
    language = _parse(tag)
    return language is not None and language.language in _common()


class OtherLanguages(InputError):
    """A file is not in the languages that were asked for."""


class LanguagePair:
    """The languages to read, and the tags met while looking for them."""

    def __init__(self, source: str, target: str) -> None:
        for tag in (source, target):
            if _parse(tag) is None:
                raise InputError(f"{tag!r} is not a language tag; use one such as en or pt-BR.")
        self.source, self.target = source, target
        self.seen: set[str] = set()
        self.found = False

    def pick(self, tags: Iterable[str]) -> tuple[int | None, int | None]:
        """The positions of the tags that best match the source and the target language."""
        tags = tuple(tags)
        if len(self.seen) < 100:
            self.seen.update(tags)
        source, target = _pick(tags, self.source, self.target)
        self.found |= source is not None and target is not None
        return source, target

    def direction(self, source: str | None, target: str | None) -> int:
        """1 if a bilingual file runs the way asked for, -1 if the other way, 0 if it has other languages."""
        fits = []
        for sign, (first, second) in ((1, (self.source, self.target)), (-1, (self.target, self.source))):
            near, far = distance(source or first, first), distance(target or second, second)
            if near is not None and far is not None:
                fits.append((near + far, sign))
        if fits:  # Both ways may fit two variants of one language.
            self.found = True
            return min(fits, key=lambda fit: fit[0])[1]
        self.seen.update(tag for tag in (source, target) if tag)
        return 0

    def refusal(self, name: object, hint: str = "") -> InputError:
        have = ", ".join(sorted(tag[:40] for tag in self.seen if tag)) or "not stated"
        return OtherLanguages(f"{name} has no {self.source} to {self.target} text; its languages are {have}.{hint}")


@lru_cache(maxsize=1024)
def _pick(tags: tuple[str, ...], source: str, target: str) -> tuple[int | None, int | None]:
    sides: list[int | None] = [None, None]
    matches = [
        (far, position, side)
        for side, wanted in enumerate((source, target))
        for position, tag in enumerate(tags)
        if (far := distance(tag, wanted)) is not None
    ]
    for _, position, side in sorted(matches):
        if sides[side] is None and position not in sides:
            sides[side] = position
    return sides[0], sides[1]
