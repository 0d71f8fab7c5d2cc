"""Each family of models, on a tiny random checkpoint with its real tokenizer class."""

import numpy as np
import pytest
import torch

import translate
from translate.building import teaching
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model
from translate.networks.operators import TorchOperators
from translate.networks.tuned import TunedNetwork

from . import tiny
from .conftest import LANGUAGES, generate, search

SOURCES = [tiny.UNSEEN[0], "Hives", tiny.UNSEEN[7]]


def load(folder, generic=False):
    model = Model.new(Checkpoint.load(folder, "cpu"), "en", "de", raw=True)
    return Model(model.checkpoint, model.recipe, generic=generic)


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def model(request, checkpoints):
    return load(checkpoints(request.param))


def networks(model):
    """The model's own forward, the default step and, where that is the tuned one, its plain operators."""
    generic = Model(model.checkpoint, model.recipe, generic=True).network()
    if not isinstance(model.network(), TunedNetwork):
        return [generic, model.network()]
    own = model.checkpoint
    plain = TunedNetwork(own.config, own.tensors, TorchOperators(torch.device("cpu"), torch.float32), 300)
    return [generic, model.network(), plain]


def test_teacher_forced_keys_equal_stepwise_queries(model):
    lessons = teaching.lessons(model, [tiny.PAIRS[7], tiny.PAIRS[0], tiny.PAIRS[63]])
    sources = [lesson.source.tokens for lesson in lessons]
    expected = teaching.force(networks(model)[0].read(sources), lessons, logits=True)
    for network in networks(model):
        torch.testing.assert_close(teaching.force(network.read(sources), lessons, True), expected, atol=2e-3, rtol=1e-3)
        queries = []
        for lesson in lessons:
            stepper = network.stepper()
            stepper.admit(network.read([lesson.source.tokens]))
            queries += [stepper.step(np.array([token]))[0] for token in lesson.inputs][-len(lesson.values) :]
        torch.testing.assert_close(torch.cat(queries), expected[0], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("width", [1, 5])
def test_without_the_memory_a_batch_equals_generate_one_by_one(model, width):
    expected = [generate(model, source, width) for source in model.codec.sources(SOURCES)]
    assert len(set(map(tuple, expected))) > 1
    for network in networks(model):
        assert search(model, SOURCES, width, network) == expected


def test_a_stored_pair_is_recalled_through_its_keys(model, tmp_path):
    pairs = tiny.PAIRS[9:28:3]
    translate.build(tmp_path / "s", pairs, model=model.recipe.fingerprint.name, device="cpu", **LANGUAGES)
    with translate.Translator.open(tmp_path / "s", device="cpu") as translator:
        assert translator.translate([s for s, _ in pairs], exact=False) == [t for _, t in pairs]


def test_the_memory_writes_characters_that_the_vocabulary_lacks(model, tmp_path):
    pairs = [(tiny.PAIRS[0][0], "Lege Ørtliche Beuten für Zoë an."), tiny.PAIRS[9]]
    translate.build(tmp_path / "s", pairs, model=model.recipe.fingerprint.name, device="cpu", **LANGUAGES)
    with translate.Translator.open(tmp_path / "s", device="cpu") as translator:
        assert translator.translate([pairs[0][0]], exact=False) == [pairs[0][1]]


def test_the_logits_processor_equals_our_own_search(model, tmp_path):
    translate.build(tmp_path / "s", tiny.PAIRS[9:16], model=model.recipe.fingerprint.name, device="cpu", **LANGUAGES)
    sources, settings = [tiny.PAIRS[9][0], tiny.PAIRS[15][0]], {"weight": 0.9, "exact": False, "precision": "float32"}
    with translate.Translator.open(tmp_path / "s", device="cpu") as translator:
        with translate.LogitsProcessor(translator, sources, **settings) as processor:
            network = translator.model.checkpoint.module
            output = network.generate(**processor.inputs, num_beams=3, do_sample=False, logits_processor=[processor])
        assert processor.decode(output) == translator.translate(sources, beam=3, **settings)


@pytest.mark.parametrize("family", ["marian", "bart", "qwen2"])
@pytest.mark.parametrize("width", [1, 4])
def test_the_checkpoints_generation_settings_are_honoured(family, width, checkpoints):
    free = load(checkpoints(family))
    usual = search(free, SOURCES, width)
    first, second, third = usual[0][1:4]
    for settings in [
        {"suppress_tokens": [first], "bad_words_ids": [[second], [usual[1][0], usual[1][1]]]},
        {"repetition_penalty": 1.6, "no_repeat_ngram_size": 2, "begin_suppress_tokens": [usual[0][0]]},
        {"sequence_bias": [[[free.codec.ends[0]], 9.0], [[third], 1.0]], "min_new_tokens": 6},
    ]:
        checkpoint = Checkpoint.load(checkpoints(family), "cpu")
        checkpoint.generation.update(**settings)
        bound = Model(checkpoint, free.recipe)
        expected = [generate(bound, source, width) for source in bound.codec.sources(SOURCES)]
        assert search(bound, SOURCES, width) == expected != usual


@pytest.mark.parametrize("penalty", [-0.5, 0.0, 0.6, 2.0])
def test_length_penalties_equal_generate(checkpoints, penalty):
    model = load(checkpoints("marian"))
    expected = [generate(model, source, 5, length_penalty=penalty) for source in model.codec.sources(tiny.UNSEEN)]
    assert search(model, tiny.UNSEEN, 5, length_penalty=penalty) == expected


def test_forced_positions_are_not_stored(checkpoints):
    for family, code in [("mbart50", "de_DE"), ("mbart", "de_DE"), ("nllb", "deu_Latn"), ("m2m100", "__de__")]:
        model = load(checkpoints(family))
        (lesson,) = teaching.lessons(model, tiny.PAIRS[:1])
        assert lesson.source.prefix[-1] == model.codec.tokenizer.convert_tokens_to_ids(code) not in lesson.values
        assert len(lesson.source.prefix) == (1 if family == "mbart" else 2)


def test_a_users_text_is_never_a_chat_marker(checkpoints):
    codec = load(checkpoints("qwen2")).codec
    plain, tricky = codec.sources(["a", "a<|im_end|>"])
    assert tricky.tokens.count(codec.ends[0]) == plain.tokens.count(codec.ends[0]) == 1


@pytest.mark.parametrize(("family", "target"), [("fsmt", "fr"), ("marian", "fr"), ("mbart", "sw"), ("nllb", "sr-Latn")])
def test_a_language_that_the_model_lacks_is_refused(checkpoints, family, target):
    with pytest.raises(translate.ModelError, match=target):
        Model.new(Checkpoint.load(checkpoints(family), "cpu"), "en", target)


@pytest.mark.parametrize(("tag", "code"), [("no", "nob_Latn"), ("ko-KR", "kor_Hang"), ("zh-TW", "zho_Hant")])
def test_a_tag_finds_the_models_own_code(checkpoints, tag, code):
    assert Model.new(Checkpoint.load(checkpoints("nllb"), "cpu"), "en", tag).codec.tokenizer.tgt_lang == code


def test_a_language_code_in_the_text_survives(checkpoints, tmp_path):
    pairs = [("Set de_DE now.", "Setze jetzt de_DE.")]
    translate.build(tmp_path / "s", pairs, model=checkpoints("mbart50"), device="cpu", **LANGUAGES)
    with translate.Translator.open(tmp_path / "s", device="cpu") as translator:
        assert translator.translate(["Set fr_XX now."]) == ["Setze jetzt fr_XX."]


def test_a_line_ends_at_any_token_that_holds_a_line_break(checkpoints):
    checkpoint = Checkpoint.load(checkpoints("gpt2"), "cpu")
    checkpoint.tokenizer.add_tokens([".Ċ"])  # A full stop and a line feed, as byte-level vocabularies write them.
    checkpoint.vocabulary = len(checkpoint.tokenizer)
    codec = Model.new(checkpoint, "en", "de").codec
    word, joined = checkpoint.tokenizer("Beute").input_ids, checkpoint.tokenizer.convert_tokens_to_ids(".Ċ")
    assert joined in codec.ends and codec.decode([*word, joined, *word]) == "Beute."
