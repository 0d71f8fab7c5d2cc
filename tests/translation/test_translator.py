import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kvstore
import translate
from translate.decoding.decoder import Decoder
from translate.text import Masked, placeholders

from .conftest import LANGUAGES, decoded
from .tiny import PAIRS, UNSEEN


def attempts(translator, texts, **settings):
    """The tokens of every attempt at each text. A random model's last one fails too, so the texts would say little."""
    with translator.store.snapshot() as view:
        answers = translator.run(texts, translator.memory(view, **settings))[1]
    return [[attempt.hypothesis.tokens for attempt in answer.case.attempts] for answer in answers]


@pytest.mark.parametrize("settings", [{}, {"preset": "paper"}, {"fast": True}, {"retrieval": "full"}, {"beam": 9}])
def test_batched_equals_one_at_a_time(translator, settings):
    alone = [attempts(translator, [text], **settings)[0] for text in UNSEEN[:5]]
    assert attempts(translator, UNSEEN[:5], **settings) == alone
    assert attempts(translator, UNSEEN[:5], batch_tokens=70, **settings) == alone


def test_every_sentence_as_the_subset_equals_full_search(translator):
    full = translator.translate(UNSEEN, retrieval="full", weight=0.5)
    assert (
        full == translator.translate(UNSEEN, n=len(PAIRS), weight=0.5) != translator.translate(UNSEEN, n=1, weight=0.5)
    )


def test_the_generic_step_gives_the_same_translations(translator, store):
    with translate.Translator.open(store, device="cpu", generic=True) as generic, ThreadPoolExecutor(2) as pool:
        outputs = list(
            pool.map(
                lambda each: each.translate(UNSEEN[:4], weight=0.5, precision="float32"), [generic, translator] * 2
            )
        )
    assert outputs == outputs[:1] * 4


def test_a_stored_source_returns_its_newest_translation_within_the_tags(translator, store):
    source = "Open <b>{name}</b>  now…"
    for target, tag in [("Öffne <b>{name}</b>…", "north"), ("Mach <b>{name}</b> auf…", "south")]:
        translate.add(store, [(source, target)], tags=[tag], model=translator.model)
        assert translator.translate([source], all_tags=True) == [target]
    assert translator.translate([source], tags="north") == ["Öffne <b>{name}</b>…"]
    for off in ({"weight": 0}, {"preset": "paper"}, {"exact": False}):
        with translator.store.snapshot() as view:
            assert translator.run([source], translator.memory(view, all_tags=True, **off))[1][0].case
    with translator.store.writer() as writer:
        writer.delete_tag("south")
    assert translator.translate([source], all_tags=True) == ["Öffne <b>{name}</b>…"]


def test_blank_lines_placeholders_and_paragraphs(translator):
    paragraph = " ".join(source for source, _ in PAIRS[:60] if "." in source or "?" in source)
    marked = "Send %s to <b>{user}</b> at https://example.org/a_b ✓"
    outputs = translator.translate(["", marked, "  ", paragraph, marked])
    assert outputs[0] == outputs[2] == "" and outputs[1] == outputs[4]
    assert sorted(placeholders(outputs[1])) == sorted(placeholders(marked)) and "✓" in outputs[1]
    assert outputs[3] == " ".join(target for _, target in PAIRS[:60])
    assert translator.translate([]) == []


def test_a_raw_store_refuses_what_it_would_have_to_truncate(tmp_path, checkpoints):
    translate.build(tmp_path / "s", PAIRS[:2], model=checkpoints("t5"), raw=True, **LANGUAGES)
    with translate.Translator.open(tmp_path / "s") as raw, pytest.raises(translate.InputError, match="takes 512"):
        raw.translate(["hive " * 600])


def test_an_output_cut_by_the_length_limit_is_flagged_and_by_default_not_delivered(translator, caplog):
    (plain,) = translator.results(["Hives"], weight=0)
    assert "length" in plain.flags and plain.origin == "model" and "length limit" in caplog.text
    with translator.store.writer() as writer:
        for id in translator.store.ids():
            writer.delete(id)
    (result,) = translator.results(["Hives"])
    assert (result.text, result.origin, result.confidence) == ("Hives", "source", 0)
    assert {"length", "untranslated"} <= set(result.flags)


def test_placeholders_beyond_repair_return_the_source_flagged(translator, monkeypatch):
    monkeypatch.setattr(Masked, "repair", lambda *_: None)
    for weight in (None, 0):
        (result,) = translator.results(["This hive has %s frames."], weight=weight)
        assert (result.text, result.origin) == ("This hive has %s frames.", "source") and "placeholders" in result.flags


def test_batches_side_by_side_give_the_same_and_leave_the_threads_alone(translator):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        texts = UNSEEN + [f"Now {text}" for text in UNSEEN]
        expected = attempts(translator, texts)
        torch.set_num_threads(2)
        assert attempts(translator, texts, batch_tokens=200) == expected
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("overlap", [False, True])
def test_a_batch_that_runs_out_of_memory_is_split(translator, monkeypatch, overlap):
    with translator.store.snapshot() as view:
        pieces = list(map(translator.model.piece, UNSEEN))
        memory = translator.memory(view, batch_tokens=150)
        admit, sizes, room = Decoder.admit, [], len(UNSEEN)

        def outputs(overlap):
            return [each.hypotheses[0].tokens for each in decoded(memory, pieces, overlap=overlap)]

        def cramped(decoder, reading, batch, **options):
            sizes.append(len(batch))
            if len(batch) > room:
                raise torch.OutOfMemoryError
            return admit(decoder, reading, batch, **options)

        expected, room = outputs(False), 2
        monkeypatch.setattr(Decoder, "admit", cramped)
        assert outputs(overlap) == expected and max(sizes) > 2
        room = 0
        with pytest.raises(translate.Error, match="Out of memory"):
            outputs(overlap)


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ("one string", {}, "list of texts"),
        ([None], {}, "Text 1"),
        (["a"], {"beam": 0}, "beam"),
        (["a"], {"weight": float("nan")}, "weight"),
        (["a"], {"beams": 2}, "Unknown setting"),
        (["a"], {"preset": "best"}, "Unknown preset"),
        (["a"], {"tags": ["nobody"]}, "No stored pair has the tag"),
    ],
)
def test_bad_calls_are_refused(translator, texts, settings, message):
    with pytest.raises(kvstore.Error, match=message):
        translator.translate(texts, **settings)


def test_another_model_than_the_stores_is_refused(store, checkpoints):
    with pytest.raises(translate.ModelError, match="other weights"):
        translate.Translator.open(store, model=checkpoints("t5", seed=1))


def test_a_store_that_has_been_emptied_leaves_the_model_alone(translator):
    with translator.store.writer() as writer:
        for id in translator.store.ids():
            writer.delete(id)
    assert [own[0] for own in attempts(translator, UNSEEN[:2])] == [
        o[0] for o in attempts(translator, UNSEEN[:2], weight=0)
    ]


def test_a_store_without_its_lexical_index_uses_vectors(translator):
    translator.store.detach("lexical")
    assert attempts(translator, UNSEEN[:2], n=3) == attempts(translator, UNSEEN[:2], n=3, retrieval="vectors")
    with pytest.raises(kvstore.NotFound, match="no lexical index"):
        translator.translate(UNSEEN[:2], retrieval="bm25")


def test_tuning_saves_settings_that_later_calls_use(translator):
    report = translate.tune(translator, PAIRS[:20])
    assert report["perplexity"]["tuned"] < report["perplexity"]["base"]
    assert translator.store.metadata["settings"] == report["settings"]
    with translator.store.snapshot() as view:
        assert translator.memory(view).settings.n == report["settings"]["n"]
        assert translator.memory(view, preset="paper").settings.n == 256


def test_tuning_measures_the_precision_of_a_store_that_has_none(store):
    with kvstore.Store.open(store) as opened, opened.writer() as writer:
        writer.set_metadata(opened.metadata | {"precision": None})
    with translate.Translator.open(store, device="cpu") as translator:
        assert translator.model.network() is translator.model.checkpoint.network("float32")
        translate.tune(translator, PAIRS[:5])
        assert translator.store.metadata["precision"] == "int8"
        assert translator.model.network() is translator.model.checkpoint.network("int8")


def test_an_explanation_adds_up(translator):
    report = json.loads(json.dumps(translate.explain(translator, PAIRS[3][0], exact=False)))
    (sentence,) = report["sentences"]
    assert sentence["pairs"][0]["source"] == PAIRS[3][0]
    assert "".join(token["text"] for token in sentence["tokens"][:-1]) == report["translation"] == PAIRS[3][1]
    for position, token in enumerate(sentence["tokens"]):
        mixed = token["weight"] * token["memory"] + (1 - token["weight"]) * token["model"]
        assert token["probability"] == pytest.approx(mixed, rel=1e-4)
        assert (token["pair"]["target"], token["pair"]["position"]) == (PAIRS[3][1], position)
