"""Matching the language tags in a file to the pair that was asked for."""

import re
from collections.abc import Iterable
from functools import lru_cache

from langcodes import Language

from translate.errors import InputError

# Column headers are often names. langcodes can look those up only with a 60 MB data package.
_NAMES = dict(
    entry.split(":")
    for entry in (  # noqa: SIM905
        "arabic:ar bulgarian:bg catalan:ca chinese:zh croatian:hr czech:cs danish:da dutch:nl english:en "
        "estonian:et finnish:fi french:fr german:de greek:el hebrew:he hindi:hi hungarian:hu indonesian:id "
        "italian:it japanese:ja korean:ko latvian:lv lithuanian:lt norwegian:no persian:fa polish:pl "
        "portuguese:pt romanian:ro russian:ru serbian:sr slovak:sk slovenian:sl spanish:es swedish:sv "
        "thai:th turkish:tr ukrainian:uk vietnamese:vi deutsch:de englisch:en français:fr español:es"
    ).split()
)


@lru_cache(maxsize=1024)
def _parse(tag: str) -> Language | None:
    """Read a BCP 47 tag, a POSIX locale or a common language name."""
    tag = re.split(r"[.@(]", tag.lower())[0].strip()
    try:
        language = Language.get(_NAMES.get(tag, tag))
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
    return language is not None and language.language in _NAMES.values()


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
        return InputError(f"{name} has no {self.source} to {self.target} text; its languages are {have}.{hint}")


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
