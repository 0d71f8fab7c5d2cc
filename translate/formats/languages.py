"""Matching the language tags in a file to the pair that was asked for."""

from collections.abc import Iterable
from functools import cache, lru_cache

import babel

from translate.errors import InputError
from translate.languages import distance, parse, primary, require


@cache
def _common() -> frozenset[str]:
    """The languages that some country has as an official one. Any two or three letters may be a rarer one's code."""
    countries = babel.core.get_global("territory_languages").values()
    found = {
        primary(code)
        for spoken in countries
        for code, facts in spoken.items()
        if facts["official_status"] in ("official", "de_facto_official")
    }
    return frozenset(code for code in found if len(code) == 2)


def is_valid(tag: str) -> bool:
    """Whether every part of `tag` is registered. "de_notes" is well formed, but not valid."""
    language = parse(tag)
    return language is not None and language.is_valid()


def is_common(tag: str) -> bool:
    """Whether `tag` names a widely used language, so that a table cell holding it is a header."""
    language = parse(tag)
    return language is not None and language.language in _common()


class OtherLanguages(InputError):
    """A file is not in the languages that were asked for."""


class LanguagePair:
    """The languages to read, and the tags met while looking for them."""

    def __init__(self, source: str, target: str) -> None:
        for tag in (source, target):
            require(tag)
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
