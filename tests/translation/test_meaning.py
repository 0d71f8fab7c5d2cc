"""t5-small follows the source where it differs from a stored one. near-matches.jsonl is model-written."""

import json
import re
from pathlib import Path

import pytest

import translate
from translate.checking import ladder
from translate.formats import Pair
from translate.text import Segment

from .conftest import LANGUAGES
from .tiny import PAIRS

MODEL = "google-t5/t5-small"
CASES = list(map(json.loads, Path(__file__).with_name("near-matches.jsonl").read_text("utf-8").splitlines()))


def holds(case, output):
    return all(re.search(p, output) for p in case["has"]) and not any(re.search(p, output) for p in case["lacks"])


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    path = tmp_path_factory.mktemp("meaning") / "store"
    translate.build(path, PAIRS + [tuple(case["memory"]) for case in CASES], model=MODEL, device="cpu", **LANGUAGES)
    with translate.Translator.open(path, device="cpu") as opened:
        yield opened


@pytest.fixture(scope="module")
def solvable(translator):
    """The cases that the model alone gets right."""
    alone = translator.translate([case["source"] for case in CASES], weight=0)
    cases = [case for case, output in zip(CASES, alone, strict=True) if holds(case, output)]
    assert len(cases) > 20
    return cases


@pytest.mark.parametrize("settings", [{}, {"fast": True}, {"n": 1}, {"retrieval": "full"}], ids=str)
def test_what_differs_from_a_stored_source_reaches_the_output(translator, solvable, settings):
    outputs = translator.translate([case["source"] for case in solvable], **settings)
    assert [output for case, output in zip(solvable, outputs, strict=True) if not holds(case, output)] == []


def test_greedy_search_keeps_numbers_and_negations_too(translator, solvable):
    cases = [case for case in solvable if case["kind"] != "word"]
    assert all(map(holds, cases, translator.translate([case["source"] for case in cases], beam=1)))


def test_digits_that_the_model_alone_writes_too_are_flagged_and_kept(translator):
    source = "The shop closes at 9 pm."
    (alone,), (result,) = (translator.results([source], weight=weight) for weight in (0, None))
    assert "21" in alone.text and "21" in result.text and result.flags == ("numbers",)


def test_a_suspect_translation_that_nothing_can_replace_is_flagged(translator, monkeypatch):
    monkeypatch.setattr(ladder, "_STEPS", ())
    monkeypatch.setattr(ladder.Case, "best", property(lambda case: case.attempts[0]))
    (result,) = translator.results(["Turn the dial counterclockwise."])
    assert (result.text, result.flags) == ("Regler im Uhrzeigersinn drehen.", ("meaning",))


def test_one_edit_does_not_hide_another(translator):
    (output,) = translator.translate(["The update was not completed before the restart."])
    assert "nicht" in output and "Sicherung" not in output


def test_a_difference_around_a_count_is_not_lost(tmp_path):
    pairs = [
        Pair(str(form), "Please submit %d or fewer forms.", f"Bitte höchstens %d {noun} abschicken.", context=noun)
        for form, noun in enumerate(["Formular", "Formulare"])
    ]
    translate.build(tmp_path / "s", pairs, model=MODEL, **LANGUAGES)
    one, many = "Please submit at least %(num)d form.", "Please submit at least %(num)d forms."
    with translate.Translator.open(tmp_path / "s") as translator, translator.store.snapshot() as view:
        segments = [Segment(many), Segment(one, number=1), Segment(many, number=2)]
        results = translator.run(segments, translator.memory(view))[0]
    assert [result.text for result in results if "mindestens" not in result.text] == []


def test_the_papers_method_is_left_as_it_is_and_flagged(translator):
    (result,) = translator.results(["Tighten the wheel nuts to 140 Nm."], preset="paper", weight=0.99)
    assert "110" in result.text and result.flags == ("numbers",)


def test_the_memorys_wording_stays_around_a_changed_number(translator):
    (result,) = translator.results(["Tighten the wheel nuts to 140 Nm."])
    assert (result.text, result.origin, result.flags) == ("Radmuttern mit 140 Nm festziehen.", "adapted", ())
    assert (result.match, result.nearest.source) == (88, "Tighten the wheel nuts to 110 Nm.")


def test_a_callers_own_generate_follows_the_source_too(translator):
    sources = ["Tighten the wheel nuts to 140 Nm.", "The backup was not completed before the restart."]
    with translate.LogitsProcessor(translator, sources) as processor:
        output = translator.model.checkpoint.module.generate(
            **processor.inputs, num_beams=4, logits_processor=[processor]
        )
    number, negation = processor.decode(output)
    assert "140" in number and "nicht" in negation and "Sicherung" in negation


def test_a_sentence_of_a_stored_paragraph_is_a_rival(tmp_path):
    sources = "Park the car on level ground. Switch on the ignition. Check all the warning lamps. Then drive off."
    targets = "Wagen eben abstellen. Die Zündung einschalten. Alle Warnleuchten prüfen. Dann losfahren."
    translate.build(tmp_path / "s", [(sources, targets)], model=MODEL, **LANGUAGES)
    with translate.Translator.open(tmp_path / "s") as one:
        (output,) = one.translate(["Switch off the ignition."])
    assert re.search("aus|ab", output) and "einschalten" not in output


def test_another_language_gets_no_empty_line_loop_or_lost_negation(tmp_path):
    pairs = [
        ("Wait 10 minutes before you restart.", "Patientez 10 minutes avant de redémarrer."),
        ("The file is locked.", "Le fichier est verrouillé."),
        ("0", "0"),
        ("Done", "Terminé"),
    ]
    translate.build(tmp_path / "s", pairs, model=MODEL, source_lang="en", target_lang="fr")
    with translate.Translator.open(tmp_path / "s") as french:
        *short, negated = french.translate(["OK", "42", "30 minutes", "The file is not locked."])
    assert short == ["OK", "42", "30 minutes"] and "pas" in negated


def test_a_letter_from_another_stored_word_is_not_written(translator):
    codec = translator.model.codec
    (wrong,) = codec.targets(["Äffnen Sie die Beute."])
    assert codec.decode(wrong, attested=["Änderungen speichern"]) == "Öffnen Sie die Beute."
    assert codec.decode(wrong, attested=["Äffnen"]) == codec.decode(wrong) == "Äffnen Sie die Beute."
    assert "Äff" not in translator.translate(["Do not open the hive."])[0]


def test_results_say_where_a_translation_came_from(translator):
    texts = [PAIRS[0][0], "Add a new hive to the map.", "She plays the violin in an orchestra.", ""]
    exact, adapted, alone, blank, both = translator.results([*texts, f"{texts[0]} {texts[2]}"])
    assert (exact.origin, exact.match, exact.confidence, exact.nearest.target) == ("exact", 100, 1, PAIRS[0][1])
    assert (adapted.origin, alone.origin, both.origin, blank.text) == ("adapted", "model", "adapted", "")
    assert 100 > adapted.match > both.match > alone.match and 1 > adapted.confidence > alone.confidence > 0
    assert not any(result.flags for result in (exact, adapted, alone, blank, both))
    (without,) = translator.results(texts[:1], weight=0)
    assert (without.origin, without.match, without.nearest) == ("model", 0, None)


def test_an_explanation_shows_the_attempt_that_failed(translator, solvable):
    reports = [translate.explain(translator, case["source"])["sentences"][0] for case in solvable[:6]]
    rejected = [report for report in reports if "rejected" in report]
    assert rejected and all(report["rejected"] != report["translation"] for report in rejected)
