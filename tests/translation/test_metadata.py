"""The stores in metadata-1/ were written by release 0.1.0, from the first six lines of the example memory."""

import dataclasses
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from kvstore_tools.store import main as kvstore_command

import kvstore
import translate
from translate.metadata import TREATMENT, VERSION, Metadata, Terms, Tuned

from .conftest import LANGUAGES
from .tiny import PAIRS


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(Path(__file__).with_name("metadata-1"), tmp_path / "released")


def rewrite(path, change):
    with kvstore.Store.open(path) as store, store.writer() as writer:
        writer.set_metadata(change(store.metadata))


def test_a_released_translation_store_opens_whole(released):
    with translate.Translator.open(released / "translation", device="cpu") as translator:
        metadata = Metadata.read(translator.store)
        assert [(pair.text["source"], pair.text["target"]) for pair in translator.store] == PAIRS[:6]
        assert translator.translate([source for source, _ in PAIRS[:6]], exact=False) == [t for _, t in PAIRS[:6]]
    assert (metadata.identity.treatment, metadata.fingerprint.name) == (1, "google-t5/t5-small")
    assert metadata.settings == Tuned("hybrid", n=32, k=16)
    fitted = metadata.calibration
    assert (fitted.sentences, fitted.scale, fitted.length_ratio) == (6, pytest.approx(2840.08), 1.071)
    assert fitted.terms == Terms(
        heat=-2.308, growth=0.489, trust=0.224, bias=-3.253, distance=-1.19, agreement=3.059, confidence=-1.534
    )


def test_a_released_language_model_store_answers_as_it_did(released):
    lines = [source for source, _ in PAIRS]
    with translate.LanguageModel.open(released / "lm", device="cpu") as lm:
        assert lm.perplexity(lines[4:9]) == pytest.approx({"base": 26.104, "knn": 20.864, "tokens": 34}, rel=1e-3)
        assert lm.generate(lines[0], 12) == " Add a new colony. Add a new inspection. Add a"


def test_a_fit_writes_todays_schema_and_keeps_a_users_keys(released):
    rewrite(released / "translation", lambda old: old | {"owner": "north"})
    with translate.Translator.open(released / "translation", device="cpu") as translator:
        before = Metadata.read(translator.store)
        translate.tune(translator)
        written = translator.store.metadata
        assert Metadata.read(translator.store).identity == dataclasses.replace(before.identity, precision="int8")
    assert written.keys() - {"kind", "version", "identity", "calibration", "settings"} == {
        "pending_quantizer",
        "precision",
        "owner",
    }
    assert written["version"] == VERSION and written["calibration"]["terms"].keys() == set(Terms._fields)


def test_a_released_store_merges_with_a_new_one(released, tmp_path):
    translate.build(tmp_path / "new", PAIRS[6:8], model="google-t5/t5-small", **LANGUAGES)
    result = CliRunner().invoke(kvstore_command, ["merge", str(tmp_path / "new"), str(released / "translation")])
    assert "now has 8 sentences" in result.output


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda old: old | {"version": VERSION + 1}, kvstore.UnsupportedFormat, "upgrade"),
        (
            lambda old: old | {"identity": old["identity"] | {"treatment": TREATMENT + 1}},
            kvstore.UnsupportedFormat,
            "text treatment",
        ),
        (lambda old: old | {"calibration": {"scales": 1}}, translate.ModelError, "altered"),
        (lambda old: {}, translate.ModelError, "not a translation memory"),
    ],
)
def test_metadata_that_this_release_cannot_read_is_refused(store, change, error, message):
    rewrite(store, change)
    with pytest.raises(error, match=message):
        translate.Translator.open(store)
