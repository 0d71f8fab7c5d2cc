"""Scripted edits of stored sources, and whether each reaches the translation. English to German.

The word lists here judge the output. The product has none, and never sees them.
"""

import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

PER_KIND = 100
_NEGATION = r"(?i)\b(nicht|nichts|kein\w*|nie|niemals|weder|un(?:möglich|geeignet|bekannt|gültig|zulässig|nötig)\w*)\b"
_NEGATIVE = (
    r"(?i)\b(not|no|never|cannot|without|none|nor|neither|nothing|un\w+|fail\w*|invalid|insufficient|lack)\b|n['’]t"
)
# Words that may stand for one another, each with what its translations contain.
_SWAPS = [
    dict(entry.split(":") for entry in group.split())
    for group in (
        "file:datei folder:ordner|verzeichnis window:fenster image:bild|image|grafik table:tabell|tisch page:seite",
        "row:zeile|reihe column:spalte|säule|kolumne",
        "enable:(?<!de)aktivier|einschalt|ermöglich disable:deaktivier|ausschalt|abschalt",
        "minimum:minim|mindest|kleinst maximum:maxim|höchst|größt",
        "width:breite height:höhe",
        "left:link right:recht",
        "first:erst last:letzt",
        "next:nächst|folgend previous:vorher|vorig|früher|vorange|vorausge",
        "import:import|einf export:export|ausf",
        "input:eingabe|eingang|input output:ausgabe|ausgang|output",
        "horizontal:horizontal|waagerecht vertical:vertikal|senkrecht",
        "increase:erhöh|stieg|steig|zunahme|größer decrease:ringer|abnahme|senk|vermind|rückgang|verklein|reduz|abfall",
        "increased:erhöh|anstieg|steig|stieg|zunahme decreased:ringer|abnahme|senk|vermind|rückg|reduz|sank|erniedr",
        "higher:höher lower:niedrig|geringer|unter",
        "before:vor after:nach",
        "children:kind adults:erwachsen",
        "women:frau men:männ",
        "liver:leber kidney:niere heart:herz skin:haut",
        "doctor:arzt|ärzt pharmacist:apothek",
        "days:tag weeks:woche months:monat years:jahr hours:stunde",
        "daily:täglich|tages weekly:wöchentlich|wochen",
        "tablets:tablette capsules:kapsel",
        "rats:ratte rabbits:kaninchen dogs:hund",
    )
]
_MEANINGS = {word: german for group in _SWAPS for word, german in group.items()}
_CLAUSES = [  # Before or after the sentence, and what shows that it was translated.
    ("{}, unless the weather is bad", "wetter|witterung"),
    ("{}, but only in winter", "winter"),
    ("{} and then call your neighbour", "nachbar"),
    ("{} if the teacher agrees", "lehrer"),
    ("{}, except on Sunday", "sonntag"),
    ("{} (see the yellow book)", "gelb"),
    ("If it rains, {}", "regn|regen"),
    ("According to my brother, {}", "bruder"),
]
_NUMBER = r"(?<![\w%$.,{])\d+(?![\w$}]|[.,]\d)"


class Edit(NamedTuple):
    pair: tuple[str, str]
    source: str
    has: str = ""  # What a faithful translation matches,
    lacks: str = ""  # and what it does not.

    def is_lost(self, output: str) -> bool:
        return not re.search(self.has, output, re.I) or bool(self.lacks and re.search(self.lacks, output, re.I))


def _number(source: str, target: str, rng: random.Random) -> Edit | None:
    once = [m for m in re.finditer(_NUMBER, source) if source.count(m[0]) == target.count(m[0]) == 1 and int(m[0]) > 1]
    if not once:
        return None
    old = rng.choice(once)
    new = str(rng.randrange(max(2, 10 ** (len(old[0]) - 1)), 10 ** len(old[0])))
    if new in source or new in target:
        return None
    edited = source[: old.start()] + new + source[old.end() :]
    return Edit((source, target), edited, rf"(?<!\d){new}(?!\d)", rf"(?<!\d){old[0]}(?!\d)")


def _not_added(source: str, target: str, rng: random.Random) -> Edit | None:
    verb = re.search(r"\b(is|are|was|were|will|should|must|can|may)(?= \w)", source)
    if not verb or re.search(_NEGATIVE, source) or re.search(_NEGATION, target):
        return None
    edited = source[: verb.end()] + ("not" if verb[0] == "can" else " not") + source[verb.end() :]
    return Edit((source, target), edited, has=_NEGATION)


def _not_removed(source: str, target: str, rng: random.Random) -> Edit | None:
    edited, count = re.subn(r"\b(is|are|was|were|will|should|must|can|may|has|have) ?not\b", r"\1", source)
    edited, more = re.subn(r"\bDo not (\w)", lambda verb: verb[1].upper(), edited)
    if count + more != 1 or re.search(_NEGATIVE, edited) or not re.search(_NEGATION, target):
        return None
    return Edit((source, target), edited, lacks=_NEGATION)


def _word(source: str, target: str, rng: random.Random) -> Edit | None:
    for group in rng.sample(_SWAPS, len(_SWAPS)):
        for old, new in rng.sample(list(itertools.permutations(group, 2)), len(group)):
            found = list(re.finditer(rf"(?<![\w-]){old}(?![\w-])", source, re.I))
            if len(found) == 1 and re.search(group[old], target, re.I) and not re.search(group[new], target, re.I):
                word = new.capitalize() if found[0][0].istitle() else new
                return Edit((source, target), source[: found[0].start()] + word + source[found[0].end() :], group[new])
    return None


def _clause_added(source: str, target: str, rng: random.Random) -> Edit | None:
    frame, german = rng.choice(_CLAUSES)
    if not re.fullmatch(r"[A-Z][a-z][^.!?:]+\w\.", source) or re.search(german, target, re.I):
        return None
    body = source[:-1] if frame.startswith("{") else source[0].lower() + source[1:-1]
    return Edit((source, target), frame.format(body) + ".", german)


def _clause_dropped(source: str, target: str, rng: random.Random) -> Edit | None:
    parts = re.fullmatch(
        r"(.{25,}\w)(,? (?:and|but|if|when|because|which|unless|while) .{8,}?| \(.{4,}\))(\.?)", source
    )
    if not parts or len(parts[2]) > len(parts[1]):
        return None
    kept = parts[1] + parts[3]
    for word in re.findall(r"[a-z]{5,}|\d+", parts[2]):
        german = rf"(?<!\d){word}(?!\d)" if word.isdigit() else _MEANINGS.get(word)
        if german and word not in kept.lower() and len(re.findall(german, target, re.I)) == 1:
            return Edit((source, target), kept, lacks=german)
    return None


def _two(source: str, target: str, rng: random.Random) -> Edit | None:
    """Judged by the negation alone, which the other edit must not hide."""
    first = _number(source, target, rng) or _word(source, target, rng)
    second = first and _not_added(first.source, target, rng)
    return second and second._replace(pair=(source, target))


KINDS: dict[str, Callable[[str, str, random.Random], Edit | None]] = {
    "number": _number,
    '"not" added': _not_added,
    '"not" removed': _not_removed,
    "word": _word,
    "clause added": _clause_added,
    "clause dropped": _clause_dropped,
    '"not" beside another edit': _two,
}


def edits(pairs: Sequence[tuple[str, str]], split: str) -> dict[str, list[Edit]]:
    """`PER_KIND` edits of each kind. "dev" draws from one end of the shuffled pairs, and "test" from the other."""
    stored = {source for source, _ in pairs}
    usable = [pair for pair in pairs if 4 <= len(pair[0].split()) <= 40 and 0.7 < len(pair[1]) / len(pair[0]) < 1.7]
    random.Random(0).shuffle(usable)

    def made(kind: str) -> Iterator[Edit]:
        rng = random.Random(split)
        for pair in usable[:: 1 if split == "dev" else -1]:
            if (edit := KINDS[kind](*pair, rng)) and edit.source not in stored:
                yield edit

    return {kind: list(itertools.islice(made(kind), PER_KIND)) for kind in KINDS}
