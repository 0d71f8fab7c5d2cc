import pytest

from translate.text import checks, is_variant, reverted, words


@pytest.mark.parametrize(
    ("source", "output", "wrong"),
    [
        ("6 to 12 hours", "6-24 Stunden", 2),
        ("1,000.5 mg on 01/02", "1.000,5 mg am 1.2.", 0),
        ("2800 IU", "2 800 UI", 0),
        ("items 1,2,3", "Punkte 1, 2, 3", 0),
        ("Room 42", "غرفة ٤٢", 0),
        ("0.5 mg", "0,05 mg", 2),
        ("1.5 mg", "5,1 mg", 2),
        ("0.125 mg", "125 mg", 1),
        ("½ cup", "¼ Tasse", 2),
        ("at 12:30 on 1/2/2020", "um 12.30 am 02.01.2020", 0),
        ("5 and 5", "5", 1),
        ("Meetings", "(2) Tagungen", 1),
    ],
)
def test_numbers_may_change_their_form_but_not_their_value(source, output, wrong):
    assert checks.wrong_numbers(source, output) == wrong


@pytest.mark.parametrize(
    ("source", "output", "loops"),
    [
        ("30 minutes", "0 0 0 0 0", True),
        ("Save it", "die Datei, die Datei, die Datei", True),
        ("Save it", "保存保存保存保存", True),
        ("Shut it", "Machen Sie das Fenster zu. Machen Sie das Fenster zu.", True),
        ("No, no, no, no!", "Nein, nein, nein, nein!", False),
        ("Call your grandparents.", "अपने दादा-दादी को फ़ोन करें।", False),
        ("Those who", "die die die Regeln kennen", False),
        ("Index ......", "Inhalt ..........", False),
    ],
)
def test_a_loop_repeats_what_the_source_does_not(source, output, loops):
    assert checks.loops(source, output) == loops


def test_each_difference_is_reverted_by_itself():
    assert reverted("Do not take 3 pills, ever", "Take 2 pills ever again") == [
        "take 3 pills, ever",
        "Do not take 2 pills, ever",
        "Do not take 3 pills, ever again",
    ]
    assert reverted("不要打开文件", "打开目录") == ["打开文件", "不要打开目录"]


def test_only_a_small_number_that_the_stored_pair_words_is_excused():
    stored = "12 months from 1995, 2.5% of 12", "Zwölf Monate ab damals, etwas von 12"
    assert (
        checks.without_worded("12 months from 1995, 2.5% of 12 or 7", *stored) == " months from 1995, 2.5% of 12 or 7"
    )


def test_empty_and_untranslated_text():
    assert checks.is_empty("OK", " .") and not checks.is_empty("...", "…")
    assert checks.is_untranslated("Open the file %s", "open the file %s.")
    assert not checks.is_untranslated("OK %s https://example.org/a/b", "OK %s https://example.org/a/b")


@pytest.mark.parametrize(
    ("one", "other", "variant"),
    [
        ("Enable", "Disable", True),
        ("Open the file.", "Open the file, unless the weather is bad or your neighbour calls.", True),
        ("ファイルを開きます", "ファイルを開きません", True),
        ("She plays the violin in an orchestra.", "Select the frames that you want to replace.", False),
    ],
)
def test_variants(one, other, variant):
    assert is_variant(words(one), words(other)) == variant
