"""Results in filled documents."""

import polib
import pytest
from lxml import etree

from translate.formats import fill, read_memory
from translate.result import Nearest, Result, Review

NEAREST = Nearest("id", 'Wait 5 "days"\n<b>&', "Warte 5 Tage\x0c→")
HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=ISO-8859-1\\n"\n\n'


def results(texts):
    return [Result("Warte 5 Tage", "adapted", 80, NEAREST, 0.5, ("numbers", "length")) for _ in texts]


def test_a_catalogue_gets_translator_comments_in_the_place_of_earlier_ones(write):
    entry = '# Mine\n# subset-knn: model\n#: a.c:1\nmsgid "Wait 7 days"\nmsgstr ""\n'
    filled, _ = fill(write("a.po", HEADER + entry), "en", "de", results, review := Review())
    (found,) = polib.pofile(filled.decode("latin-1"))
    assert found.fuzzy and found.tcomment.split("\n") == [
        "subset-knn: adapted, 80% match, confidence 0.50, check numbers and length",
        r'subset-knn: nearest: "Wait 5 \"days\"\n<b>&" -> "Warte 5 Tage\f?"',
        "subset-knn: source 8f6ea44f",
        "Mine",
    ]
    assert str(review) == "Translated 1 segment(s) (1 adapted); 1 flagged.\n  numbers: line 11\n  length: line 11"
    assert filled.split(b"\n")[11 - 1] == b'msgstr "Warte 5 Tage"'


@pytest.mark.parametrize("target", ["", "<target/>"])
def test_xliff_1_gets_a_note_and_the_match_after_its_target(write, target):
    unit = f'<trans-unit id="u1"><source>Wait 7 days</source>{target}<note>Mine</note></trans-unit>'
    path = write("a.xlf", f'<xliff version="1.2"><file source-language="en"><body>{unit}</body></file></xliff>')
    filled, _ = fill(path, "en", "de", results, review := Review())
    found = etree.fromstring(filled).find(".//trans-unit")
    assert [child.tag for child in found] == ["source", "target", "note", "alt-trans", "note"]
    assert found[2].get("from") == "subset-knn" and "check numbers and length" in found[2].text
    assert (found[3].get("match-quality"), found[3][0].text) == ("80%", NEAREST.source)
    assert review.places["numbers"] == ["unit u1"] and not list(read_memory(write("b.xlf", filled), "en", "de"))


@pytest.mark.parametrize("notes", ["", "<notes><note>Mine</note></notes>"])
def test_xliff_2_gets_one_list_of_notes_before_its_segments(write, notes):
    segments = "".join(f'<segment id="{n}"><source>Wait {n} days</source></segment>' for n in (7, 8))
    path = write(
        "a.xlf", f'<xliff version="2.0" srcLang="en"><file><unit id="u">{notes}{segments}</unit></file></xliff>'
    )
    found = etree.fromstring(fill(path, "en", "de", results)[0]).find(".//unit")
    assert [child.tag for child in found] == ["notes", "segment", "segment"]
    assert [note.text[:18] for note in found[0]] == ["Mine"] * bool(notes) + [f"segment {n}: adapted" for n in (7, 8)]
