"""Terms that a translation must use, and finding them in any letter case and inflection."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple, Self

from .errors import InputError
from .languages import primary
from .text import is_spaced_script, is_word, words
from .text.cuts import Languages
from .text.lexicon import inflections, is_known, lemma, plurals
from .text.patterns import HIDDEN, shadow
from .text.words import word_spans

MOST_CHARS = 200  # Of a term.
_ENDING = 3  # Letters by which the forms of a word may differ, where no dictionary has it.
_FORMS = 4  # Of a translation, that are tried.
_PART = 4  # Letters of the shortest word that is looked for inside a compound.
_ENGLISH_PLURALS = "s", "ren", "men", "ice", "eet", "eeth", "eese", "a", "i", "ae"  # Unlike "ordered" for "order".
_REGULAR = (r"(?<=..[^s])s$", ""), (r"(?<=..[sxzh])es$", ""), (r"(?<=..)ies$", "y")
_Key = tuple[str, ...]


class Term(NamedTuple):
    source: str
    targets: tuple[str, ...]  # The first is preferred, and all are accepted.

    @property
    def is_name(self) -> bool:
        return self.targets[0] == self.source


class Use(NamedTuple):
    """A term in a text."""

    start: int
    end: int
    term: Term
    inflected: bool
    translation: str  # As it would be written in that place.

    def forms(self, languages: Languages) -> list[str]:
        """What the translation may have to be, if the source is inflected. Either end of a phrase may inflect."""
        if not self.inflected or self.term.is_name:
            return [self.translation]

        def of(word: str) -> list[str]:
            in_plural = primary(languages.source) == "en"  # Its nouns have no other form.
            return plurals(word, languages.target) if in_plural else [word, *inflections(word, languages.target)]

        parts = re.split(r"([ -])", self.translation)
        last = ["".join([*parts[:-1], form]) for form in of(parts[-1])]
        first = ["".join([form, *parts[1:]]) for form in of(parts[0])] if " " in parts else []
        return list(dict.fromkeys(form for pair in zip_longest(last, first) for form in pair if form))[:_FORMS]


class _Index(NamedTuple):
    entries: dict[_Key, list[str]]
    prefixes: set[_Key]


class Glossary:
    """Source terms with their translations. A name that must not be translated is its own translation.

    Make one to use a glossary in many calls; threads may share it.
    """

    def __init__(self, terms: Mapping[str, str] | Iterable[tuple[str, str]]) -> None:
        self._targets: dict[str, tuple[str, ...]] = {}
        self._indexes: dict[str, _Index] = {}
        for entry in terms.items() if isinstance(terms, Mapping) else terms:
            source, target = _checked(entry)
            self._targets[source] = (*self._targets.get(source, ()), target)

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], source_lang: str, target_lang: str, encoding: str | None = None
    ) -> Self:
        """Read TBX, a table, or a text file with a name on each line."""
        from .formats.terms import read_terms

        return cls(read_terms(path, source_lang, target_lang, encoding))

    def __len__(self) -> int:
        return len(self._targets)

    def uses(self, text: str, languages: Languages) -> list[Use]:
        """The terms in a text's prose, from left to right. Of two that overlap, the longer wins."""
        prose = shadow(text)
        spans = [(a, b) for a, b in word_spans(text) if text[a:b] != "-"]
        forms = [_forms(text[a:b].lower(), languages.source) for a, b in spans]
        found = [
            use
            for first in range(len(spans))
            for last, source in self._matches(forms, first, languages.source)
            if _is_prose(prose, spans[first][0], spans[last][1])
            and (use := _use(text, spans[first][0], spans[last][1], Term(source, self._targets[source]), languages))
        ]
        chosen, taken = [], set[int]()
        for use in sorted(found, key=lambda u: (u.start - u.end, u.inflected, text[u.start : u.end] != u.term.source)):
            if taken.isdisjoint(own := range(use.start, use.end)):
                taken.update(own)
                chosen.append(use)
        # Beside the term as a word, the term in capitals is a keyword.
        worded = {use.term for use in chosen if not text[use.start : use.end].isupper()}
        return sorted(use for use in chosen if use.term not in worded or not text[use.start : use.end].isupper())

    def holds(self, source: str, translation: str, languages: Languages) -> bool:
        """Whether the translation has each of the source's terms."""
        distinct = {use.term: use for use in self.uses(source, languages)}
        return not missed(distinct.values(), translation, languages.target)

    def _matches(self, forms: list[list[str]], first: int, lang: str) -> Iterator[tuple[int, str]]:
        """The entries that begin at a word, each with the place of its last word."""
        entries, prefixes = self._index(lang)
        keys: list[_Key] = [()]
        for last in range(first, len(forms)):
            keys = [(*key, form) for key in keys for form in forms[last]]
            yield from ((last, source) for key in keys for source in entries.get(key, ()))
            if not (keys := [key for key in keys if key in prefixes]):
                return

    def _index(self, lang: str) -> _Index:
        if lang not in self._indexes:
            entries: dict[_Key, list[str]] = {}
            agrees = primary(lang) != "en"  # The words of a phrase inflect together.
            for source in self._targets:
                entries.setdefault(key := _key(source), []).append(source)
                if agrees and len(key) > 1 and (base := tuple(lemma(word, lang).lower() for word in key)) != key:
                    entries.setdefault(base, []).append(source)
            self._indexes[lang] = _Index(entries, {key[:size] for key in entries for size in range(1, len(key))})
        return self._indexes[lang]


Terms = Glossary | Mapping[str, str] | str | os.PathLike[str]


def as_glossary(terms: Terms | None, languages: Languages) -> Glossary | None:
    if terms is None or isinstance(terms, Glossary):
        return terms
    if not isinstance(terms, Mapping | str | os.PathLike):
        raise InputError(f"glossary must be a mapping, a path or a Glossary, not {terms!r:.60}.")
    return Glossary(terms) if isinstance(terms, Mapping) else Glossary.read(terms, *languages)


def _checked(entry: tuple[str, str]) -> tuple[str, str]:
    source, target = (" ".join(side.split()) if isinstance(side, str) else "" for side in entry)
    if not (0 < len(source) <= MOST_CHARS and 0 < len(target) <= MOST_CHARS):
        raise InputError(
            f"A glossary entry must be a term and its translation, each of 1 to {MOST_CHARS} characters, not "
            f"{entry!r:.80}. A name that must not be translated is its own translation."
        )
    return source, target


def _key(text: str) -> _Key:
    if text.isascii() and text.replace(" ", "").isalnum():
        return tuple(text.lower().split())
    return tuple(word for word in words(text) if word != "-")


def _forms(word: str, lang: str) -> list[str]:
    """The entries that a word in lower case may be a form of."""
    if len(word) < 3 or not word.isalpha():
        return [word]
    if primary(lang) == "en":
        irregular = [lemma(word, lang).lower()] * word.endswith(_ENGLISH_PLURALS)
        regular = [re.sub(ending, singular, word) for ending, singular in _REGULAR] if word.endswith("s") else []
        return list(dict.fromkeys([word, *irregular, *regular]))
    stems = [] if is_known(word, lang) else [word[:-size] for size in range(1, min(_ENDING + 1, len(word) - 1))]
    return list(dict.fromkeys([word, lemma(word, lang).lower(), *stems]))


def _is_prose(prose: str, start: int, end: int) -> bool:
    """A term may hold code whole, as "Node.js server" does, but be no part of any."""
    cuts = (prose[at - 1 : at + 1] for at in (start, end))
    return bool(prose[start:end].strip(HIDDEN)) and HIDDEN * 2 not in cuts


def _use(text: str, start: int, end: int, term: Term, languages: Languages) -> Use | None:
    """None where an ordinary word only looks like a name or an acronym, as "pages" and "it" do."""
    found, target = text[start:end], term.targets[0]
    proper = (term.is_name and not term.source.islower()) or term.source.isupper()
    ordinary = found.islower() or (term.source.isupper() and found.istitle())
    if proper and ordinary and is_known(found, languages.source):
        return None
    if term.is_name:
        target = target + found[len(target) :] if found.lower().startswith(target.lower()) else target
    elif target.istitle() and term.source[0].isupper() and found.islower():  # A glossary in headline style.
        target = target.lower() if lemma(target.lower(), languages.target).islower() else target
    if start == 0 and found[0].isupper() and target.islower() and not term.is_name:
        target = target[0].upper() + target[1:]
    return Use(start, end, term, _key(found) != _key(term.source), target)


def missed(uses: Iterable[Use], translation: str, lang: str) -> list[Use]:
    """The uses of each term that the translation has less often."""
    uses = list(uses)
    needed = Counter(use.term for use in uses)
    short = {term for term, count in needed.items() if _count(term, translation, lang, count) < count}
    return [use for use in uses if use.term in short]


def _count(term: Term, text: str, lang: str, enough: int) -> int:
    if term.is_name and not term.source.islower():
        return text.count(term.source)
    own, count = words(shadow(text, " ")), 0
    for target in dict.fromkeys(term.targets):
        wanted = list(filter(is_word, words(target)))
        if not wanted or not all(map(is_spaced_script, target[0] + target[-1])) or shadow(target) != target:
            count += text.lower().count(target.lower())
        elif (verbatim := min(map(own.count, wanted))) >= enough:  # Spares loading a dictionary.
            count += verbatim
        else:
            count += min(sum(_is_form(word, part, lang) for word in own) for part in wanted)
    return count


def _is_form(word: str, entry: str, lang: str) -> bool:
    """Whether a word is the entry, inflected or in a compound. "Verzweigung" is no form of "Zweig"."""
    base, own = lemma(word, lang).lower(), lemma(entry, lang).lower()
    if word == entry or own in (base, lemma(word.capitalize(), lang).lower()):
        return True
    stem = _unaccented(min(entry, own, key=len) if entry.startswith(own) else entry)
    stem = stem[:-1] if len(stem) > _PART and stem[-1] in "aeiouаеиоыя" else stem
    word = base if stem in _unaccented(base) else word
    at = _unaccented(word).rfind(stem)
    if at < 0 or len(stem) < _PART - (at == 0):
        return False
    part, rest = word[at:], word[at + len(stem) :]
    if part in (entry, own) or len(rest) > _ENDING or not is_known(word, lang):
        return True
    return lemma(part, lang).lower() == own or (len(rest) == _ENDING and lemma(rest, lang).istitle())


def _unaccented(word: str) -> str:
    """Of the same length."""
    return "".join(unicodedata.normalize("NFD", letter)[0] if letter < "\u0250" else letter for letter in word)
