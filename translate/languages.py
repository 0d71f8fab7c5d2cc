"""What a language tag means. Every other module asks here, so that all spellings of a language act alike."""

import functools
import re
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    import babel
    from langcodes import Language

_NAMED_IN = "en", "de", "fr", "es"  # The languages in which a table's header may name a language.
_PRIVATE = {"pob": "pt-BR"}  # OPUS's.
_SAME = {"no": "nb", "pbt": "ps", "tl": "fil"}  # Models and memories use either.
_MODIFIERS = {"latin": "Latn", "latn": "Latn", "ijekavianlatin": "Latn", "cyrillic": "Cyrl", "devanagari": "Deva"}


@functools.cache
def _codes() -> dict[str, str]:
    """Language codes by their lower-case names."""
    import babel

    named = {name: code for each in reversed(_NAMED_IN) for code, name in babel.Locale(each).languages.items()}
    return {name.lower(): code for name, code in named.items() if len(name) > 3}


@functools.lru_cache(maxsize=2048)
def parse(tag: str) -> "Language | None":
    """Read a BCP 47 tag, a model's code such as `deu_Latn`, a POSIX locale, or a language's name."""
    from langcodes import Language

    code, script = re.split(r"[.@(]", tag.lower())[0].strip(), _MODIFIERS.get(tag.lower().partition("@")[2])
    code = _codes().get(code, code) if re.fullmatch(r"[^\W\d_]{4}[^\d_-]*", code) else _PRIVATE.get(code, code)
    try:
        found = Language.get(code).prefer_macrolanguage()
    except ValueError:
        return None
    if not found.language:
        return None
    return found.update_dict({"language": _SAME.get(found.language, found.language), "script": script or found.script})


def require(tag: str) -> "Language":
    if (found := parse(tag)) is None:
        raise InputError(f"{tag!r} is not a language tag; write one like en, de or pt-BR.")
    return found


def primary(tag: str) -> str:
    """The shortest code of the language alone: `de` for `deu_Latn` or `de-AT`."""
    found = parse(tag)
    return (found and found.language) or tag


def script(tag: str) -> str | None:
    """The one that it states, or else its usual one."""
    found = parse(tag)
    return found.maximize().script if found else None


def same(tag: str, other: str) -> bool:
    """Whether two tags name one language, whatever their regions."""
    return require(tag).language == require(other).language


@functools.lru_cache(maxsize=1024)
def distance(tag: str, wanted: str) -> int | None:
    """0 for the same tag, more for a looser match, and None if the two contradict each other."""
    have, want = parse(tag), parse(wanted)
    if have is None or want is None or have.language != want.language:
        return None
    if have == want:
        return 0
    if not (want.script or want.territory):
        return 1
    same_script = script(tag) == script(wanted)
    if not (have.script or have.territory):
        return 1 if same_script else 3  # For zh-TW, zh-Hant is nearer than zh.
    regions_differ = have.territory and want.territory and have.territory != want.territory
    if regions_differ or not same_script:
        return None
    return 1 if have.territory == want.territory else 2


def locale(tag: str) -> "babel.Locale | None":
    """CLDR's facts about the language, if it has any."""
    import babel

    try:
        return babel.Locale.parse(primary(tag))
    except (ValueError, TypeError, babel.UnknownLocaleError):
        return None
