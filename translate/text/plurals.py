"""A language's plural categories, and the numeral that makes a model write the form for one."""

import functools
import re

from translate import languages

from .patterns import Syntax

COUNTS = (*range(1, 202), 0)  # Every category that whole numbers have in practice shows among these.
_COUNT = re.compile(r"\{#\}|\W*(?i:n|num\w*|\w*count(?:er|s)?|total)\W*(?:[sd]|number\})?")
_INTEGER = re.compile(r"%(?:\d\$|\(\w+\))?'?(?:hh|ll|[hlzjtL])?[diun]")


@functools.lru_cache(maxsize=64)
def categories(lang: str, ordinal: bool = False) -> dict[str, list[int]]:
    """The `COUNTS` of each category, by CLDR's rules. A language that it lacks has none."""
    if not (locale := languages.locale(lang)):
        return {}
    found: dict[str, list[int]] = {}
    for count in COUNTS:
        found.setdefault((locale.ordinal_form if ordinal else locale.plural_form)(count), []).append(count)
    return found


def has_several_plurals(lang: str) -> bool:
    """Whether the plural of a source does not say which form its translation needs."""
    return len(categories(lang)) > 2


def numeral(text: str, number: int, lang: str, syntax: Syntax) -> tuple[str, str] | None:
    """The placeholder that holds the count, and digits that call for the same form as `number` does.

    A model takes a mask for a name, as in "the files Z1", and cannot tell which plural follows it.
    """
    own = categories(lang)
    alike = next((counts for counts in own.values() if number in counts), own.get("other", []))
    found = [each for each in syntax.placeholders(text) if each[0] in "%{$:" and each != "%%"]
    only = found * (len(found) == 1 and number != 1 and not re.fullmatch(r"\{[A-Za-z]\w*\}", found[0]))
    counts = [*filter(_COUNT.fullmatch, found), *filter(_INTEGER.fullmatch, found), *only]
    # Models write the smallest numbers as words.
    digits = [str(n) for n in sorted(alike, key=lambda n: (n == 0, n < 3)) if str(n) not in text]
    if not (counts and digits):
        return None
    # Of several, the count is most likely the first that a word follows.
    counted = [each for each in counts if re.search(rf"{re.escape(each)} [^\W\d]", text)]
    return (counts if _COUNT.fullmatch(counts[0]) else counted or counts)[0], digits[0]
