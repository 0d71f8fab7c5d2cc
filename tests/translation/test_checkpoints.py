"""Real checkpoints' conventions on look-alikes, and loading."""

import shutil
import subprocess
import sys
import threading

import pytest
import safetensors.torch
import torch
import transformers

import translate
from translate import languages
from translate.decoding.scheduling import Order
from translate.fitting import shortcuts
from translate.models import checkpoint as checkpoint_module
from translate.models import devices
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model
from translate.reports.evaluation import score
from translate.text import split

from . import tiny
from .conftest import LANGUAGES, search

# Model-written, after what tokenizers are known to alter.
FRAGILE = [
    "Um 12:30 steht es in /etc/fstab, z.B. unter a=b.",
    "„Öffnen…“ – oder »Schließen« ?",
    'Er sagte "ja." und \'nein\', dann "vielleicht," (so) .',
    "50 % von 3 m² sind 1,5 m²; ½ ist 50 %.",
    "Datei .txt & Ordner <b>(x86-64)</b> ... fertig!",
    "it’s ''so'' – E-Mail/Fax [1] @home #2",
]


def load(folder, target="de", **options):
    return Model.new(Checkpoint.load(folder, "cpu"), "en", target, **options)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_stored_target_comes_back_as_it_is_spelled(checkpoints, family):
    model = load(checkpoints(family))
    written = map(model.codec.decode, model.codec.targets(FRAGILE))
    assert [model.respelled(text, [("", target)]) for text, target in zip(written, FRAGILE, strict=True)] == FRAGILE


def test_moses_keeps_what_the_source_or_the_memory_spells(checkpoints, tmp_path):
    model = load(checkpoints("fsmt"))
    assert (
        model.respelled("Ab 12: 30 gilt a = b, c = d.", [("", "Nun a=b, oder")], "From 12:30 on")
        == "Ab 12:30 gilt a=b, c = d."
    )
    assert model.respelled("Er will zu sehen sein", [("", "zusehen")]) == "Er will zu sehen sein"
    pairs = [("Meet at the hive and bring the frames", "Um 12:30 an der „Beute“, ca.3 m"), tiny.PAIRS[9]]
    translate.build(tmp_path / "s", pairs, model=checkpoints("fsmt"), **LANGUAGES)
    with translate.Translator.open(tmp_path / "s") as translator:
        assert translator.translate([pairs[0][0]], exact=False, weight=0.999) == [pairs[0][1]]


def test_a_stored_spelling_never_changes_a_number_of_the_source(checkpoints):
    folding, moses = load(checkpoints("marian")), load(checkpoints("fsmt"))
    stored = [("", "Es sind 10⁶ Zellen …"), ("", "Nimm 1,5 Beuten")]
    for text in ("Es sind 106 Zellen", "Von 1...5 Zellen"):
        assert folding.respelled(text, stored, f"It has {text.split()[-2]} cells") == text
    assert folding.respelled("Es sind 106 Zellen ...", stored, "It has 10⁶ cells") == stored[0][1]
    assert moses.respelled("Nimm 1, 5 Beuten", stored, "Take 1, 5 hives") == "Nimm 1, 5 Beuten"


@pytest.mark.parametrize(
    ("family", "tag", "told"),
    [
        ("madlad", "deu_Latn", "<2de> "),
        ("madlad", "zh-TW", "<2zh_Hant> "),
        ("marian", "pt-BR", ">>pob<< "),
        ("marian", "pob", ">>pob<< "),
        ("marian", "pt", ">>por<< "),
        ("marian", "pt-PT", ">>por<< "),
        ("translategemma", "de-AT", "English to German: "),
        ("translategemma", "de_CH", "English to Swiss: "),
    ],
)
def test_a_model_is_told_its_target_language(checkpoints, family, tag, told):
    assert told + "{source}" in load(checkpoints(family), tag).recipe.prompt


def test_madlads_unknown_token_is_not_its_end(checkpoints):
    codec = load(checkpoints("madlad")).codec
    assert codec.sources(["a ☃ b"])[0].tokens.count(2) == codec.targets(["a ☃ b"])[0].count(2) == 1
    with pytest.raises(translate.ModelError, match="does not have the language fr"):
        load(checkpoints("madlad"), "fr")


def test_a_refused_pair_of_a_t5_names_the_prompt_option(checkpoints):
    checkpoint = Checkpoint.load(checkpoints("t5"), "cpu")
    checkpoint.config.task_specific_params = {"translation_en_to_de": {"prefix": "translate English to German: "}}
    with pytest.raises(translate.ModelError, match="--prompt"):
        Model.new(checkpoint, "de", "en")


def test_a_gemma_translation_ends_as_its_turn_does(checkpoints):
    codec = load(checkpoints("gemma2")).codec
    assert codec.targets(["Beute"])[0][-1] == codec.tokenizer.convert_tokens_to_ids("<end_of_turn>")


def test_another_threads_text_never_becomes_a_chat_marker(checkpoints, monkeypatch):
    """Whether markers are split is a mode of the shared tokenizer, so each call must hold the lock."""
    model = load(checkpoints("qwen2"))
    call, held = type(model.codec.tokenizer).__call__, []

    def spy(*arguments, **options):
        held.append(model.checkpoint.tokenizing.locked())
        return call(*arguments, **options)

    monkeypatch.setattr(type(model.codec.tokenizer), "__call__", spy)
    counts = []

    def work(text):
        counts.extend(model.codec.sources([text])[0].tokens.count(model.codec.ends[0]) for _ in range(40))

    work("a<|im_end|>"), model.codec.targets(["b"]), model.codec.writable("☃")
    threads = [threading.Thread(target=work, args=[text]) for text in ["a", "a<|im_end|>"] * 2]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert all(held) and set(counts) == {1}


@pytest.mark.parametrize("name", ["layers.0.fc2", "embed_positions"])
def test_a_checkpoint_that_lacks_a_weight_is_refused(checkpoints, tmp_path, name):
    file = shutil.copytree(checkpoints("bart"), tmp_path / "m") / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(file).items()}
    del tensors[f"model.decoder.{name}.weight"]
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    with pytest.raises(translate.ModelError, match=f"lacks 1 of its weights, such as model.decoder.{name}"):
        translate.build(tmp_path / "s", tiny.PAIRS[:2], model=str(file.parent), **LANGUAGES)


@pytest.mark.parametrize("form", ["shards", "archive", "old archive"])
def test_each_form_of_weight_files_gives_the_same_network(checkpoints, tmp_path, form):
    plain = load(checkpoints("marian"))
    module, folder = plain.checkpoint.module, shutil.copytree(checkpoints("marian"), tmp_path / "m")
    (folder / "model.safetensors").unlink()
    if form == "shards":
        module.save_pretrained(folder, max_shard_size="100KB")
    else:
        torch.save(module.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=form == "archive")
    other = Model.load(plain.recipe, str(folder), "cpu")
    assert search(other, tiny.UNSEEN[:2], 2) == search(plain, tiny.UNSEEN[:2], 2)


def test_weights_that_change_under_an_open_model_are_refused(checkpoints, tmp_path):
    model = load(shutil.copytree(checkpoints("t5"), tmp_path / "m"))
    shutil.copy(f"{checkpoints('t5', seed=1)}/model.safetensors", tmp_path / "m")
    with pytest.raises(translate.ModelError, match="has changed"):
        model.network()


def test_a_start_loads_only_what_the_text_needs(store):
    script = """if True:
        import sys, translate
        with translate.Translator.open(sys.argv[1]) as translator:
            for text in sys.argv[2:]:
                translator.translate([text])
                print("torch" in sys.modules, "transformers.modeling_utils" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script, store, tiny.PAIRS[0][0], "Hives now"], capture_output=True)
    assert done.stdout.split() == [b"False", b"False", b"True", b"False"], done.stderr


def test_a_store_keeps_to_floats_where_8_bits_do_harm(checkpoints, tmp_path):
    """In this twin one input of a product is a million times as large, and its weights a million times as small."""
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(checkpoints("mt5"))
    block = module.decoder.block[0].layer[2].DenseReluDense
    block.wi_1.weight.data[0] *= 1e6
    block.wo.weight.data[:, 0] /= 1e6
    module.save_pretrained(twin := shutil.copytree(checkpoints("mt5"), tmp_path / "twin"))
    for folder, precision in [(checkpoints("mt5"), "int8"), (twin, "float32")]:
        translate.build(tmp_path / precision, tiny.PAIRS[:20], model=str(folder), device="cpu", **LANGUAGES)
        with translate.Translator.open(tmp_path / precision, device="cpu") as opened, opened.store.snapshot() as view:
            assert opened.memory(view, fast=True).network is opened.model.checkpoint.network(precision)


@pytest.mark.parametrize("family", ["qwen2", "gemma2"])
def test_a_large_model_is_never_held_in_float32(checkpoints, family, tmp_path, monkeypatch):
    for module in (devices, shortcuts, checkpoint_module):
        monkeypatch.setattr(module, "LARGE", 1000)
    new, types = Checkpoint.new_network, set()
    monkeypatch.setattr(Checkpoint, "new_network", lambda *given: types.add(given[2]) or new(*given))
    folder = shutil.copytree(checkpoints(family), tmp_path / "m")
    translate.build(tmp_path / "s", tiny.PAIRS[9:14], model=str(folder), device="cpu", **LANGUAGES)
    with translate.Translator.open(tmp_path / "s", device="cpu") as translator:
        for precision in (None, "int8", "bfloat16"):
            assert translator.translate([tiny.PAIRS[9][0]], exact=False, precision=precision) == [tiny.PAIRS[9][1]]
    assert torch.bfloat16 in types and types <= {torch.bfloat16, *[torch.int8] * (family == "qwen2")}


def test_a_gpu_without_bfloat16_takes_a_large_model_in_float16(checkpoints, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    family, gpu = Checkpoint.load(checkpoints("qwen2"), "cpu").family, torch.device("cuda")
    assert [devices.usual_type(family, size, gpu) for size in (10**9, 7 * 10**9)] == [torch.float32, torch.float16]


def test_a_batch_of_short_sentences_is_bounded_by_its_logits(translator):
    checkpoint = Checkpoint.load(translator.recipe.fingerprint.name, "cpu")
    checkpoint.vocabulary = 256_206
    model = Model(checkpoint, translator.recipe)
    with translator.store.snapshot() as view:
        size = Order(model.piece("A"), translate.Translator(translator.store, model).memory(view)).size
    assert 200e6 < model.batch_tokens // size * 5 * checkpoint.vocabulary * 4 < 300e6


def test_all_spellings_of_a_language_act_alike():
    assert split("Es war am 3. Oktober kalt.", "deu_Latn", lambda _: True).pieces == ["Es war am 3. Oktober kalt."]
    assert None not in [languages.distance(*pair) for pair in [("ar-SA", "arb_Arab"), ("nb", "no"), ("no", "nob_Latn")]]
    assert languages.distance("sr@latin", "sr-Cyrl") is None and languages.distance("sr_RS@latin", "sr-Latn") == 2
    assert score(["สวัสดีชาวโลก"], ["สวัสดีชาวโลก"], "tha_Thai")["bleu"] == pytest.approx(100)
