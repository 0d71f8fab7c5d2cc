"""Software strings: awkward text, glossaries and accelerators, on a store of 20,000 `it` pairs with `fast`.

python -m benchmarks.release --data DIR --stores DIR. `accelerators` also needs Debian's libgtk2.0-common
and libgtk-3-common.
"""

import itertools
import json
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import translate
from translate.formats import read_memory
from translate.reports.evaluation import score
from translate.text.cuts import Languages
from translate.text.lexicon import lemma
from translate.text.patterns import shadow

from . import corpora, report
from .corpora import MODEL, Corpora

STORED, TERMS, ENTRIES, LABELS = 20_000, 200, 50_000, 200
CASES = Path(__file__).parents[1] / "tests" / "translation"
GTK = [Path(f"/usr/share/locale/de/LC_MESSAGES/gtk{version}0.mo") for version in (2, 3)]
_MARKER = re.compile(r"[&_~](?=\w)")


def _translator(data: Corpora) -> translate.Translator:
    pairs = data.pairs("it", "train", STORED)
    return translate.Translator.open(data.kept("it-20000", lambda path: translate.build(path, pairs, **MODEL)))


def _cases(name: str) -> list[dict]:
    return list(map(json.loads, (CASES / name).read_text().splitlines()))


def _has_one_marker(text: str, marker: str) -> bool:
    return re.findall(rf"{marker}(.?)", text.replace(marker * 2, "")) in ([c] for c in text if c.isalnum())


def _passes(case: dict, output: str, like: str) -> bool:
    marker = case.get("marker")
    return (
        all(re.search(pattern, output) for pattern in case.get("has", []))
        and not any(re.search(pattern, output) for pattern in case.get("lacks", []))
        and (not like or (output.replace(marker, "") if marker else output).split() == like.split())
        and (not marker or _has_one_marker(output, marker))
    )


def cases(data: Corpora) -> None:
    """The model-written cases of text and of terms, with default settings."""
    texts, terms = _cases("text.jsonl"), _cases("terms.jsonl")
    with _translator(data) as translator:
        outputs, likes = (translator.translate([case.get(key, "") for case in texts]) for key in ("source", "like"))
        failed = [
            (c["source"], out) for c, out, like in zip(texts, outputs, likes, strict=True) if not _passes(c, out, like)
        ]
        held = sum(
            case["translation"]
            in translator.translate([case["source"]], glossary={case["term"]: case["translation"]})[0]
            for case in terms
        )
    print(f"text: {len(texts) - len(failed)} of {len(texts)}; terms: {held} of {len(terms)}", *failed, sep="\n")


def mined(data: Corpora) -> dict[str, str]:
    """The most frequent English words that have one German noun with them, by the Dice coefficient."""
    english, german, both = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    for pair in data.pairs("it", "train", 10**6):
        ours = {word for word in re.findall(r"\b[a-z]{4,}\b", pair.source) if not word.endswith(("s", "ed", "ing"))}
        theirs = set(re.findall(r"(?<=[a-zäöü] )[A-ZÄÖÜ][a-zäöüß]{3,}\b", pair.target))
        english.update(ours), german.update(theirs), both.update(itertools.product(sorted(ours), sorted(theirs)))
    terms: dict[str, str] = {}
    for (one, found), count in both.most_common():
        if (
            one != (other := lemma(found, "de")).lower()
            and other.istitle()
            and 2 * count > 0.3 * (english[one] + german[found])
            and len(terms) < TERMS
        ):
            terms.setdefault(one, other)
    return terms


def _uses(text: str, term: str) -> bool:
    """A check of its own, looser than the product's: the term's stem, with or without an umlaut."""
    plain = str.maketrans("äöü", "aou")
    return re.sub("(?:[eo]|um)$", "", term.lower()).translate(plain) in text.lower().translate(plain)


def terms(data: Corpora, split: str = "test") -> None:
    """A mined glossary: how often its terms hold, BLEU where the reference has them, and the cost of its size."""
    glossary, pairs = mined(data), list(data.pairs("it", split, 1000))
    sources = [pair.source for pair in pairs]

    def due(text: str) -> list[str]:
        return [target for term, target in glossary.items() if re.search(rf"(?i)\b{term}(?:e?s)?\b", text)]

    rng, letters = random.Random(0), "abcdefghijklmnopqrstuvwxyz"
    filler = (" ".join("".join(rng.choices(letters, k=8)) for _ in range(1 + at % 3)) for at in range(ENTRIES - TERMS))
    with _translator(data) as translator, tempfile.TemporaryDirectory() as folder:
        rows = [("en", "de"), *glossary.items(), *((word, word[::-1]) for word in filler)]
        (large := Path(folder, "terms.tsv")).write_text("".join(f"{one}\t{other}\n" for one, other in rows))
        translator.translate(sources[:20], fast=True)
        runs, seconds = {}, {}
        for name, given in {
            "none": None,
            f"{TERMS} terms": glossary,
            f"{ENTRIES:,} entries, from a file": large,
        }.items():
            start = time.process_time()
            runs[name] = translator.results(sources, glossary=given, fast=True)
            seconds[name] = time.process_time() - start
        start = time.process_time()
        loaded = translate.Glossary.read(large, "en", "de")
        for source in sources:
            loaded.uses(source, Languages("en", "de"))
        print(f"Reading {ENTRIES:,} entries and finding them in all lines: {time.process_time() - start:.2f} s")
    wanted = {at: found for at, source in enumerate(sources) if (found := due(shadow(source)))}
    agreed = [at for at, found in wanted.items() if all(_uses(pairs[at].target, term) for term in found)]
    print(f"{len(wanted)} lines have a term outside code, and {len(agreed)} references use it.")

    def row(name: str, results: list[translate.Result]) -> tuple[object, ...]:
        held = sum(all(_uses(results[at].text, term) for term in found) for at, found in wanted.items())
        bleu = score([results[at].text for at in agreed], [pairs[at].target for at in agreed], "de")["bleu"]
        return name, f"{held / len(wanted):.1%}", sum("terms" in r.flags for r in results), bleu, seconds[name]

    report.table(
        ["glossary", "lines that hold", "flagged", "BLEU", "CPU seconds"], itertools.starmap(row, runs.items())
    )


def _labels(data: Corpora) -> list[tuple[str, str]]:
    """Unseen pairs with one marker on each side: GTK's, less its names of keys, and `it`'s that begin a word."""
    gtk = [pair for path in GTK for pair in read_memory(path, "en", "de") if pair.context != "keyboard label"]
    unseen = itertools.islice(data.pairs("it", "train", 10**6), STORED, None)
    found = []
    for pair in [*gtk, *(pair for pair in unseen if re.search(r"(?:^| )[&_~][A-Z][a-z]", pair.source))]:
        ours, theirs = (re.findall("[&_~]", text) for text in (pair.source, pair.target))
        word = re.search(r"\w*[&_~]\w+", pair.source)
        if len(ours) == 1 and ours == theirs and word and word[0] not in pair.target:  # Else it may be a name.
            found.append((pair.source, pair.target))
    return random.Random(0).sample(sorted(dict(found).items()), LABELS)


def accelerators(data: Corpora) -> None:
    """Real labels with their markers, and without."""
    sources, targets = zip(*_labels(data), strict=True)
    markers = [_MARKER.findall(source)[0] for source in sources]

    def bare(texts: list[str]) -> list[str]:
        return [text.replace(marker, "") for text, marker in zip(texts, markers, strict=True)]

    with _translator(data) as translator:
        marked, plain = (translator.translate(texts, fast=True) for texts in (sources, bare(sources)))
    invalid = [
        (s, out) for s, out, marker in zip(sources, marked, markers, strict=True) if not _has_one_marker(out, marker)
    ]
    with_, without = (score(texts, bare(targets), "de")["chrf"] for texts in (bare(marked), plain))
    print(f"chrF {with_:.2f} with markers, {without:.2f} without; {LABELS - len(invalid)} have one valid marker")
    print(*invalid, sep="\n")


if __name__ == "__main__":
    corpora.run(__doc__, {each.__name__: each for each in (cases, terms, accelerators)})
