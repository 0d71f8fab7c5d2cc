"""t5-small, with the example memory."""

import json
from pathlib import Path

import pytest

import translate
from translate.building.teaching import Lesson, lessons
from translate.fitting.observation import Observation
from translate.networks.cpu.head import Screened
from translate.reports.evaluation import score
from translate.retrieval import matches

from .conftest import LANGUAGES, decoded, generate
from .tiny import PAIRS, UNSEEN, lines

MODEL = "google-t5/t5-small"


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "store"
    translate.build(path, PAIRS, model=MODEL, device="cpu", **LANGUAGES)
    with translate.Translator.open(path, device="cpu") as opened:
        yield opened


@pytest.mark.parametrize("width", [1, 5])
def test_weight_zero_equals_generate(translator, width):
    codec = translator.model.codec
    expected = [codec.decode(generate(translator.model, source, width)) for source in codec.sources(UNSEEN[:5])]
    assert translator.translate(UNSEEN[:5], weight=0, beam=width, precision="float32") == expected


@pytest.mark.parametrize("fast", [False, True])
def test_the_memory_improves_unseen_sentences(translator, fast):
    base, adapted = (translator.translate(UNSEEN, fast=fast, weight=weight) for weight in (0, None))
    assert score(adapted, lines("unseen.de"), "de")["bleu"] > score(base, lines("unseen.de"), "de")["bleu"] + 25


def test_unrelated_text_is_left_to_the_model(translator):
    texts = ["The government announced new taxes on Monday.", "She plays the violin in an orchestra."]
    assert translator.translate(texts) == translator.translate(texts, weight=0)


def test_teacher_forcing_gives_the_mixture_that_decoding_gave(translator):
    """So the combiner is fitted on the features that it is used with."""
    with translator.store.snapshot() as view:
        memory, piece = translator.memory(view), translator.model.piece(UNSEEN[1])
        found = decoded(memory, [piece])[0].hypotheses[0]
        seen = Observation.of(
            translator.model, memory.network, [Lesson.of(translator.model, 0, piece.text, piece.source, found.tokens)]
        )
        mixture = memory.retrieve(seen.texts, seen.vectors).consult(seen.rows)
    assert found.weight.max() > 0.5
    assert mixture.log_probability(seen.targets, seen.base) == pytest.approx(found.mixed, abs=2e-3)


def test_a_term_from_another_pair_counts_as_the_difference_showing(translator):
    outputs = translator.translate([UNSEEN[2], UNSEEN[9]])
    assert outputs == ["Prüfe den Brutraum auf Weiselzellen.", "Zähle die Rähmchen im Brutraum."]


def test_a_large_store_has_little_say_in_text_that_it_does_not_cover(translator, monkeypatch):
    text = "Last night a hungry bear stole the hive behind our village church, according to several shocked witnesses."

    def weight():
        return max(token["weight"] for token in translate.explain(translator, text)["sentences"][0]["tokens"])

    small = weight()
    monkeypatch.setattr(matches, "_LARGE", len(PAIRS))
    assert weight() < small / 2


def test_markup_survives_a_vocabulary_that_lacks_it(translator):
    assert translator.translate(["<b>Alpha</b>"]) == ["<b>Alpha</b>"]
    (output,) = translator.translate(["Copy {count} files to C:\\Temp as <i>%s</i>"])
    assert all(part in output for part in ("{count}", "Dateien", "C:\\Temp", "<i>%s</i>"))


def test_capitals_that_the_vocabulary_lacks_are_written(translator):
    outputs = translator.translate(["Open the door.", "Doctors in Austria", "Oil is expensive."], weight=0)
    assert outputs == ["Öffnen Sie die Tür.", "Ärzte in Österreich", "Öl ist teuer."]


def test_a_language_pair_that_the_model_lacks_is_refused(tmp_path):
    with pytest.raises(translate.ModelError, match="en to de"):
        translate.build(tmp_path / "s", PAIRS, model=MODEL, source_lang="de", target_lang="en")


def test_the_shortcuts_leave_the_predictions_nearly_as_they_are(translator):
    model, sketch = translator.model, translator.store.metadata["calibration"]["sketch"]
    taught = lessons(model, list(zip(UNSEEN, lines("unseen.de"), strict=True)))
    exact, quick = (Observation.of(model, n, taught) for n in (model.network("float32"), model.network(None, sketch)))
    assert model.recipe.precision == "int8" and isinstance(quick.rows.scores.logits, Screened)
    assert 0 < abs(quick.base - exact.base).mean() < 0.12
    assert (quick.rows.scores.tokens[:, 0] == exact.rows.scores.tokens[:, 0]).mean() > 0.93


def test_an_explanation_has_the_probabilities_of_the_network_that_decoded(translator):
    exact, fast = (translate.explain(translator, UNSEEN[0], precision=p)["sentences"][0] for p in ("float32", None))
    assert exact["translation"] == fast["translation"]
    gaps = [abs(a["model"] - b["model"]) for a, b in zip(exact["tokens"], fast["tokens"], strict=True)]
    assert 0 < max(gaps) < 0.1


def test_terms_and_names_hold(translator):
    cases = list(map(json.loads, Path(__file__).with_name("terms.jsonl").read_text().splitlines()))
    glossary = {case["term"]: case["translation"] for case in cases}
    results = translator.results([case["source"] for case in cases], glossary=glossary, fast=True)
    assert [case for case, r in zip(cases, results, strict=True) if case["translation"] not in r.text or r.flags] == []
