import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from translate.text import Masker, placeholders

masker = Masker(lambda char: char in "äöüß»«を個のファイル" or (char.isascii() and char not in "<>{}\\^`~"))


@pytest.mark.parametrize(
    "item",
    [
        *["%s", "%2$d", "%-10.3f", "%.*s", "%llu", "%(name)s", "%qs", "%qD", "%<", "%>", "%%", "%1", "%L2"],
        *["{}", "{0}", "{name:>8}", "{{ user }}", "${HOME}", "$HOME", "%PRODUCTNAME", "&amp;"],
        *["<b>", "</b>", "<br/>", '<a href="x y">', "<file>", "https://example.org/a?b=1%20c"],
    ],
)
def test_placeholder_kinds(item):
    assert placeholders(f"see ({item}), then go") == [item]


@pytest.mark.parametrize("prose", ["100% sure", "zu 100%ig", "a 50%-off sale", "if a < b and c > d", "US$5"])
def test_prose_has_no_placeholders(prose):
    assert placeholders(prose) == []


@pytest.mark.parametrize("output", ["Z1 %50 Z2", "Z1 20 %ige Z2", "Z1 5% d Z2%", "%Z1 %n Z2 %5.2f", "Z1%ig Z2 100%%"])
def test_a_format_string_still_takes_its_arguments(output):
    formatted = masker.mask("%s of %d").restore(output) % ("<name>", 7)
    assert "<name>" in formatted and "7" in formatted


@pytest.mark.parametrize(
    ("source", "seen", "output", "expected"),
    [
        ("<b>Alpha</b>", "Alpha", "Anfang", "<b>Anfang</b>"),
        ("Use <i>it</i>.", "Use Z1 it Z2.", "Nimm Z1 es Z2 .", "Nimm <i>es</i>."),
        ("open '%s%s'", "open 'Z1'", "' Z1 ' öffnen", "'%s%s' öffnen"),
        ("%dkB free", "Z1 kB free", "Z1 kB frei", "%dkB frei"),
        ("to São Paulo…", "to Z1 Paulo", "nach Z1 Paulo", "nach São Paulo…"),
        ("one:\ttwo", "one: Z1 two", "eins: Z1 zwei", "eins:\tzwei"),
        ("the Z2 in %s", "the Z1 in Z2", "der Z1 in Z2", "der Z2 in %s"),
        ("add %<auto%> here", "add Z1 here", "hier Z1 einfügen", "hier %<auto%> einfügen"),
        ("ファイルを%d個", "ファイルを Z1 個", "take Z1 files", "take %d files"),
        # Moving is fine for numbered arguments, and not for sequential ones or across tags.
        ("%1 of %2", "Z1 of Z2", "von Z2 Z1", "von %2 %1"),
        ("%s has %d", "Z1 has Z2", "Z2 hat Z1", "%s hat %d"),
        ("a <b>b</b> c", "a Z1 b Z2 c", "a Z2 b Z1 c", "a <b>b</b> c"),
        # Dropped, repeated and invented.
        ("%s: cannot read %s.", "Z1: cannot read Z2.", "kann nicht lesen.", "%s kann nicht lesen %s."),
        ("See the log. %s", "See the log. Z1", "Siehe Log.", "Siehe Log. %s"),
        ("%MOD1 copies", "Z1 1 copies", "Kopiert", "%MOD Kopiert"),
        ("from %1 to %2", "from Z1 to Z2", "von Z1 bis Z1", "von %1 bis %2"),
        ("read %s", "read Z1", "lies Z1 Z1 Z7 %d", "lies %s"),
        ("plain", "plain", "Z1 schlicht", "schlicht"),
        ("plain", "plain", "schlicht %s", "schlicht"),
        # Prose that looks like a placeholder stays, in a form that the source's format allows.
        ("50% off", "50% off", "%50 indirim", "%50 indirim"),
        ("a 20% solution", "a 20% solution", "eine 20 %ige Lösung", "eine 20 %ige Lösung"),
        ("{n} is 100% new", "Z1 is 100% new", "Z1 %100 yeni", "{n} %100 yeni"),
        ("20 dollars", "20 dollars", "20 $US", "20 $US"),
        ("%s is half full", "Z1 is half full", "Z1 %50 dolu", "%s %%50 dolu"),
        ("%d percent done", "Z1 percent done", "Z1 % fertig", "%d %% fertig"),
        ("%1 is 50% full", "Z1 is 50% full", "Z1 %50 dolu", "%1 % 50 dolu"),
        ("%s is 50% full", "Z1 is 50% full", "Z1 ist 50% voll", "%s ist 50% voll"),
        ("%s at www.a.org", "Z1 at Z2", "Z1 bei Z2%", "%s bei www.a.org %%"),
        # Windows paths, commands and Apple's plural variables.
        (r"see C:\Program Files\App\a.txt.", "see Z1.", "siehe Z1.", r"siehe C:\Program Files\App\a.txt."),
        (r"open \\server\share now", "open Z1 now", "jetzt Z1 öffnen", r"jetzt \\server\share öffnen"),
        (r"use \section here", "use Z1 here", "hier Z1 nutzen", r"hier \section nutzen"),
        ("copy %#@files@ now", "copy Z1 now", "jetzt Z1 kopieren", "jetzt %#@files@ kopieren"),
    ],
)
def test_restore(source, seen, output, expected):
    masked = masker.mask(source)
    assert masked.text == seen
    assert masked.restore(output) == expected


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("%s in %s", "%s aus %s", "Z1 aus Z2"),
        ("%s in %d", "in %2$d ist %1$s", "in Z2 ist Z1"),
        ("{a} and {b}", "{b} und {a}", "Z2 und Z1"),
        ("read <file> now", "jetzt <Datei> lesen", "jetzt Z1 lesen"),
        ("no %<auto%> for %qs", "kein »auto« für »%s«", "kein Z1 für Z2"),
        ("open `%s' now", "jetzt »%s« öffnen", "jetzt Z1 öffnen"),
        ("<b>Save…</b>", "<b>Speichern…</b>", None),
        ("<b>Save</b>", "<b>Speichern</b>", "Speichern"),
        ("in {a}{b} now", "in {a} jetzt{b}", "in Z1 jetzt"),
    ],
)
def test_target_takes_the_masks_of_its_source(source, target, expected):
    masked = masker.mask(source)
    pair = masker.mask_pair(source, target)
    assert pair[0] == masked.text
    assert pair[1] == expected if expected else masked.restore(pair[1]) == target


PARTS = [*"%<>{}$\\`'\".:…ñ \t\nZ1s", "word", " and ", "%s", "%d", "%2$s", "%1", "{x}", "<b>", "</b>", "www.a.b"]
texts = st.lists(st.sampled_from(PARTS), max_size=12).map("".join)
outputs = st.lists(st.sampled_from([*PARTS, "Z1", "Z2", "Z3", " Z4 "]), max_size=12).map("".join)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(texts, outputs)
def test_any_output_restores_to_the_placeholders_of_the_source(source, output):
    masked = masker.mask(source)
    restored = masked.restore(output)
    added = Counter(placeholders(restored))
    added.subtract(placeholders(source))
    if added["%%"] > 0:  # A percent sign of the prose, escaped.
        del added["%%"]
    if not any(found.startswith("%") for found in placeholders(source)):  # Not a format string: "%11" is prose.
        assert not [found for found in added if added[found] and not found.startswith("%")]
    else:
        assert not any(added.values())
    assert sorted(re.findall(r"Z\d", restored)) == sorted(re.findall(r"Z\d", source))
    assert not re.search(r"[<>{}\\`…ñ\t\n]", masked.text)
    assert masker.mask_pair(source, output)[0] == masked.text


@settings(derandomize=True, max_examples=400, deadline=None)
@given(texts)
def test_a_copy_restores_to_the_source(source):
    masked = masker.mask(source)
    assert re.sub(" +", " ", masked.restore(masked.text)) == re.sub(" +", " ", source)
