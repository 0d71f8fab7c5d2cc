import shutil
import subprocess

import polib
import pytest

from translate.errors import InputError
from translate.formats import can_fill, fill, read_memory

from .conftest import translating, without_notes

HEADER = r"""msgid ""
msgstr ""
"Language: de_DE\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"
"""
DONE = r"""
#. Odd   layout stays.
msgctxt "menu"
msgid "Open"
msgstr   "Öff"
  "nen"
msgid "Open"
msgstr "\"Offen\"\t\303\244"

msgid "%d cat"
msgid_plural "%d cats"
msgstr[0] "%d Katze"
msgstr[1] "%d Katzen"

#, fuzzy
msgid "Close"
msgstr "Nah"

#~ msgid "Old"
#~ msgstr ""
#~ "Alt"
"""
TODO = r"""
#: main.c:1
#, c-format
msgid "say \"%s\"\n"
"twice\n"
msgstr ""

#| msgid "a dog"
msgid "one dog"
msgid_plural "%d dogs"
msgstr[0] ""
msgstr[1] ""
"""
FILLED = r"""
#: main.c:1
#, fuzzy, c-format
msgid "say \"%s\"\n"
"twice\n"
msgstr ""
"ßay \"%s\"\n"
"twice\n"

#, fuzzy
#| msgid "a dog"
msgid "one dog"
msgid_plural "%d dogs"
msgstr[0] "one dog"
msgstr[1] "%d dogß"
"""
PAIRS = [("Open", "Öffnen"), ("Open", '"Offen"\tä'), ("%d cat", "%d Katze"), ("%d cats", "%d Katzen")]


translate = translating(lambda text: text.strip().replace("s", "ß").replace("%ß", "%s"))


def test_reading(read):
    assert read("a.po", HEADER + DONE + TODO) == PAIRS
    assert read.skipped == {"fuzzy": 1, "obsolete": 1, "untranslated": 2}
    assert read("a.po", HEADER + DONE, "de", "en") == [pair[::-1] for pair in PAIRS]


def test_an_empty_catalogue(read, write):
    assert read("a.po", "") == [] and fill(write("a.po", ""), "en", "de", None) == (b"", 0)


def test_the_declared_charset_is_used(read):
    content = "# Jürgen\n" + HEADER.replace("UTF-8", "ISO-8859-1") + 'msgid "Size"\nmsgstr "Größe"'
    assert read("a.po", content, encoding="latin-1") == [("Size", "Größe")]


def test_mo_gives_the_pairs_of_its_po(read):
    entries = 'msgctxt "a"\nmsgid "ox"\nmsgid_plural "oxen"\nmsgstr[0] "Öx"\nmsgstr[1] "Öxe"\n\n'
    content = f'{HEADER}\n{entries}msgctxt "b"\nmsgid "Go"\nmsgstr "Los"\n'
    assert read("a.mo", polib.pofile(content).to_binary()) == read("a.po", content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.po", HEADER.replace("de_DE", "fr"), "languages are en, fr"),
        ("a.po", HEADER + '"X-Source-Language: ja\\n"', "languages are de_DE, ja"),
        ("a.po", HEADER + 'msgid "a\nmsgstr "b"', "line 6: not valid PO"),
        ("a.po", HEADER + 'msgid "a"\n', "line 6: .*lacks"),
        ("a.po", HEADER.replace("UTF-8", "runes"), "charset runes"),
        ("a.mo", "just text", "not a readable MO"),
    ],
)
def test_refusals_name_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_filling_changes_only_untranslated_entries(write, newline):
    path = write("a.po", (HEADER + DONE + TODO).replace("\n", newline))
    assert can_fill(path) and not can_fill("a.txt")
    filled, count = fill(path, "en", "de", translate, fuzzy=False)
    assert (without_notes(filled.decode()), count) == ((HEADER + DONE + FILLED).replace("\n", newline), 2)
    assert fill(write("a.po", filled), "en", "de", None, fuzzy=False) == (filled, 0)
    assert len(list(read_memory(path, "en", "de"))) == len(PAIRS)


def test_a_form_that_serves_many_numbers_keeps_the_number(write):
    rule = "3; plural=n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 ? 1 : 2"
    path = write("a.po", HEADER.replace("2; plural=(n != 1)", rule) + TODO)
    filled = polib.pofile(fill(path, "en", "de", translate)[0].decode())
    assert filled[1].msgstr_plural == dict.fromkeys(range(3), "%d dogß")


def test_filling_refuses_the_wrong_direction_or_a_narrow_charset(write):
    with pytest.raises(InputError, match="translates into de_DE, not en"):
        fill(write("a.po", HEADER + TODO), "de", "en", translate)
    with pytest.raises(InputError, match=r"cannot hold 'ß'.*msgconv"):
        fill(write("a.po", HEADER.replace("UTF-8", "ASCII") + TODO), "en", "de", translate)


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
def test_msgfmt_accepts_a_filled_file(write):
    filled, _ = fill(write("a.po", HEADER + DONE + TODO), "en", "de", translate)
    command = ["msgfmt", "--check", "--use-fuzzy", "-o", "-", write("b.po", filled)]
    assert "dogß".encode() in subprocess.check_output(command)


@pytest.mark.parametrize("languages", [("de", "en"), ("en", "de")])
def test_a_catalogue_into_english_is_english_unless_it_states_its_source(read, languages):
    header, entry = HEADER.replace("de_DE", "en_GB"), 'msgid "Color"\nmsgstr "Colour"\n'
    with pytest.raises(InputError, match=r"languages are en, en_GB.*X-Source-Language"):
        read("a.po", header + entry, *languages)
    assert read("a.po", header + entry, "en", "en-GB") == [("Color", "Colour")]
    assert read("a.po", header + entry, "en-GB", "en") == [("Colour", "Color")]
    stated = header + '"X-Source-Language: de\\n"\nmsgid "de"\nmsgstr "en"\n'
    assert read("a.po", stated, *languages) == [languages]


def test_a_catalogue_that_states_no_language_is_not_swapped(read):
    with pytest.raises(InputError, match="states no language"):
        read("a.po", 'msgid "Farbe"\nmsgstr "Colour"\n', "de", "en")


def test_a_fuzzy_entry_is_filled_once_for_each_source(write):
    filled, count = fill(write("a.po", HEADER + DONE), "en", "de", translate)
    (entry,) = polib.pofile(filled.decode()).fuzzy_entries()
    assert (count, entry.msgstr) == (1, "Cloße") and 'subset-knn: was: "Nah"' in entry.tcomment
    assert fill(write("a.po", filled), "en", "de", None) == (filled, 0)
    merged = filled.replace(b'msgid "Close"', b'msgid "Closes"')  # As msgmerge carries an entry over.
    assert 'msgstr "Cloßeß"' in fill(write("a.po", merged), "en", "de", translate)[0].decode()


def test_only_the_missing_forms_of_a_half_translated_plural_are_filled(write):
    entry = 'msgid "%d cat"\nmsgid_plural "%d cats"\nmsgstr[0] "%d Katze"\nmsgstr[1] ""\n'
    (found,) = polib.pofile(fill(write("a.po", HEADER + entry), "en", "de", translate)[0].decode())
    assert found.fuzzy and found.msgstr_plural == {0: "%d Katze", 1: "%d catß"}


@pytest.mark.parametrize(("lang", "numbers"), [("ro", [1, 2, 20]), ("ru", [1, 2, 5]), ("ja", [1]), ("de-AT", [1, 2])])
@pytest.mark.parametrize(
    "stated",
    [
        "",
        "Language: \\nContent-Type: text/plain; charset=CHARSET\\nPlural-Forms: nplurals=INTEGER;\\n",
    ],
)
def test_a_template_gets_the_forms_of_the_language(write, lang, numbers, stated):
    header = f'msgid ""\nmsgstr "{stated}"\n\n' if stated else ""
    entry = '#, c-format\nmsgctxt "pets"\nmsgid "%d cat"\nmsgid_plural "%d cats"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    filled = polib.pofile(fill(write("a.pot", header + entry), "en", lang, translate)[0].decode())
    assert [segment[1:] for segment in translate.asked] == [("pets", n, {"c-format"}) for n in numbers]
    assert (
        len(filled[0].msgstr_plural) == len(numbers) and f"nplurals={len(numbers)};" in filled.metadata["Plural-Forms"]
    )
    assert (filled.metadata["Language"], filled.metadata["Content-Type"][-5:]) == (lang.replace("-", "_"), "UTF-8")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_catalogue_in_utf_16(write, read, encoding):
    assert read("a.po", "\ufeff" + HEADER + DONE, encoding=encoding) == PAIRS
    filled = fill(write("a.po", "\ufeff" + HEADER + TODO, encoding), "en", "de", translate)[0]
    assert without_notes(filled.decode(encoding)) == "\ufeff" + HEADER + FILLED
