"""Steps that give a model the plain form of a text, and give its translation the source's form."""

import re
import unicodedata
from bisect import bisect_left

import regex

from translate.languages import primary

from . import accelerators
from .cuts import Cut, Languages, Segment, spliced
from .lexicon import has_dictionary, is_known, lemma
from .patterns import HIDDEN, in_prose, shadow, syntax_of

_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")  # Not the joiners, which some scripts spell with.
_FIXED_SPACE = re.compile(r"(?<=\S)[\u00a0\u2007\u2009\u202f](?=\S)")
_BREAK = re.compile(r"(?<=\S)[ \t]{0,80}\r?\n[ \t]{0,200}(?=\S)")
_COLUMNS = re.compile(r"\S(?: {2,}|\t)[^\sA-Z]|\S(?: {3,}|\t)")
_ITEM = re.compile(r"[-*•–]|\w{1,3}[.)] ")
_FULL_LINE = 60  # Characters. A line this long may have been broken for its width.
_UNFINISHED = regex.compile(r"(?:,| \p{Ll}{1,4})$")  # A comma, or a word as short as an article.
_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’&]\p{L}+)?\d*")
# Ordinary words, which spare most texts a closer look, or the options of a usage line.
_NOT_SHOUTED = re.compile(r"^[A-Z]?[a-z]+ | [a-z]+ [a-z]+ |(?:^|[\s\[])--?[a-z]")


def visible(segment: Segment, languages: Languages) -> Cut:
    """Compose accents, drop soft hyphens, and make spaces plain. Words that were tied together are tied again."""
    text = segment.text
    if text.isascii():
        return Cut.one(segment, text)
    text = in_prose(text, lambda prose: unicodedata.normalize("NFC", _INVISIBLE.sub("", prose)))
    ties = {_tie(text, found.start()): found[0] for found in _FIXED_SPACE.finditer(text)}

    def restore(output: str) -> str:
        return re.sub(" ", lambda space: ties.get(_tie(output, space.start()), " "), output) if ties else output

    return Cut.one(segment, in_prose(text, lambda prose: _FIXED_SPACE.sub(" ", f"x{prose}x")[1:-1]), restore)


def _tie(text: str, at: int) -> tuple[str, ...]:
    """What tells a space from others: a number or placeholder beside it, or else both of its words."""
    left, right = re.split(r"\s", text[max(at - 40, 0) : at])[-1], re.split(r"\s", text[at + 1 : at + 40])[0]
    right = right.rstrip(".,:;!?)")
    if re.search(r"[\d%{]", left):
        return left, ""
    return ("", right) if re.search(r"[\d%{]", right) else (left, right)


def unwrapped(segment: Segment, languages: Languages) -> Cut:
    """Join the lines of a wrapped sentence, and break its translation at about the same places."""
    text = segment.text
    wraps = _wraps(text) if "\n" in text else []
    if not wraps:
        return Cut.one(segment, text)
    joined = spliced(text, [(wrap.span(), " ") for wrap in wraps])

    def restore(output: str) -> str:
        spaces = [found.start() for found in re.finditer(r"(?<=\S) (?=\S)", shadow(output))]
        edits, first = [], 0
        for wrap in wraps:
            if first < len(spaces):
                ideal = wrap.start() * len(output) / len(text)
                at = min(bisect_left(spaces, ideal, first), len(spaces) - 1)
                at -= at > first and ideal - spaces[at - 1] < spaces[at] - ideal
                edits.append(((spaces[at], spaces[at] + 1), wrap[0]))
                first = at + 1
        return spliced(output, edits)

    return Cut.one(segment, joined, restore)


def _wraps(text: str) -> list[re.Match[str]]:
    """The line breaks that only keep lines short."""
    block = bool(re.match(r"\r?\n[ \t]", text))  # Laid out as the markup around it is.
    prose, found = shadow(text, "x"), []
    for wrap in _BREAK.finditer(prose):
        line = prose[prose.rfind("\n", 0, wrap.start()) + 1 : wrap.start()].strip()
        following = prose[wrap.end() : wrap.end() + 200].partition("\n")[0]
        if not (line[-1].isalnum() or line[-1] in ",\"')") or _ITEM.match(following):
            continue
        indented, lower = wrap[0][-1] != "\n", text[wrap.end()].islower()
        if indented and (_COLUMNS.search(line) or _COLUMNS.search(following) or not (block or " " in line)):
            continue
        full = len(line) >= _FULL_LINE and not _COLUMNS.search(line)
        after_word = text[wrap.start() - 1].isalnum() or line[-1] == ","
        unfinished = after_word and _UNFINISHED.search(line[-6:]) and text[wrap.end()].isalpha()
        if block or (lower and (after_word or indented or full)) or (full and unfinished):
            found.append(wrap)
    return found


def lowered(segment: Segment, languages: Languages) -> Cut:
    """Translate a sentence in capitals as an ordinary one."""
    text = sentence_case(segment.text, languages.source)
    if text == segment.text:
        return Cut.one(segment, text)
    dotted = "İ" if primary(languages.target) in ("tr", "az") else "I"
    syntax = syntax_of(segment.formats)
    return Cut.one(segment, text, lambda out: in_prose(out, lambda prose: prose.replace("i", dotted).upper(), syntax))


def sentence_case(text: str, lang: str) -> str:
    """A text in capitals as it is ordinarily written. Acronyms stay, and so does a text of nothing else."""
    if _NOT_SHOUTED.search(text) or not (prose := shadow(text)).isupper():
        return text
    ordinary = {word: _ordinary(word, lang) for word in _WORD.findall(prose)}
    changed = [word for word, form in ordinary.items() if form != word]
    if sum(map(len, changed)) < 4 and not (len(changed) == len(ordinary) == 1 and re.search("[AEIO].|.[AEIO]", prose)):
        return text
    if changed == ["OK"]:
        return text
    text = in_prose(text, lambda part: _WORD.sub(lambda word: ordinary.get(word[0], word[0]), part))
    first = _WORD.search(prose)
    at = first.start() if first and HIDDEN not in prose[: first.start()] else len(text)
    return text[:at] + text[at : at + 1].upper() + text[at + 1 :]


def _ordinary(word: str, lang: str) -> str:
    lower = word.lower()
    if not has_dictionary(lang):
        return lower if word.isalpha() and len(word) > 3 else word
    if not is_known(re.split("['’]", lower)[0], lang) and not regex.fullmatch(r"\p{L}{6,}|\p{L}+['’]\p{L}+", word):
        return word
    entry = lemma(lower, lang)
    return word if entry == word else lower.capitalize() if entry.istitle() else lower


def skeleton(text: str) -> str:
    """What all spellings of a text share, whatever its language. Other texts may share it too."""
    text = text if text.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(re.sub("[&_~]", "", text).split())


def _plain_source(text: str, lang: str) -> str:
    segment = Segment(text)
    for step in LABEL_STEPS:
        (segment,) = step(segment, Languages(lang, lang)).parts
    return segment.text


def plain_pair(source: str, target: str, languages: Languages) -> tuple[str, str]:
    """A stored pair as the steps would give it to a model, and take it back."""
    if (at := accelerators.marker_at(_INVISIBLE.sub("", source), languages.source)) is not None:
        target = accelerators.without(target, _INVISIBLE.sub("", source)[at])
    target = unwrapped(Segment(_INVISIBLE.sub("", target)), languages).parts[0].text
    return _plain_source(source, languages.source), target


LABEL_STEPS = visible, accelerators.take_out, unwrapped
