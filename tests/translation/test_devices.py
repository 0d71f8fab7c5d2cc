"""The accelerator path. Without a GPU its operators run on the CPU in bfloat16, and on a pretend accelerator."""

import pytest
import torch

import translate
from translate.building import teaching
from translate.decoding.decoder import Decoder
from translate.models.checkpoint import Checkpoint, place
from translate.models.model import Model
from translate.networks import tuned
from translate.networks.operators import TorchOperators
from translate.networks.tuned import TunedNetwork

from .accelerator import Accelerator
from .conftest import LANGUAGES, decoded, search
from .tiny import PAIRS, UNSEEN

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TUNED = ["t5", "mt5", "marian", "fsmt", "nllb", "llama"]


def on(model, device, dtype):
    checkpoint = model.checkpoint
    return TunedNetwork(checkpoint.config, checkpoint.tensors, TorchOperators(torch.device(device), dtype), 300)


@pytest.mark.parametrize("family", TUNED)
def test_half_precision_keys_are_close_to_float32_ones(checkpoints, family):
    model = Model.new(Checkpoint.load(checkpoints(family), "cpu"), "en", "de")
    lessons = teaching.lessons(model, PAIRS[:5])
    sources = [lesson.source.tokens for lesson in lessons]
    exact = teaching.force(model.network().read(sources), lessons)[0]
    rough = teaching.force(on(model, DEVICE, torch.bfloat16).read(sources), lessons)[0]
    assert rough.dtype == torch.bfloat16 and (rough.cpu() - exact).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize("family", ["t5", "marian", "nllb", "llama"])
def test_a_step_makes_one_upload_and_one_read_and_copies_no_cache(checkpoints, family, tmp_path, monkeypatch):
    translate.build(tmp_path / "s", PAIRS, model=checkpoints(family), quantizer="PQ8", device="cpu", **LANGUAGES)
    accelerator, step, steps = Accelerator(), Decoder.step, []

    def outputs(device):
        with (
            translate.Translator.open(tmp_path / "s", device=device) as translator,
            translator.store.snapshot() as view,
        ):
            memory = translator.memory(view, precision="float32", n=4)
            found = decoded(memory, list(map(translator.model.piece, [*UNSEEN[:3], PAIRS[2][0], "Hives"])))
        return [each.hypotheses[0].tokens for each in found]

    def counted(decoder):
        accelerator.watched = lambda: decoder.stepper.past.layers + decoder.stepper.sources.layers
        accelerator.counts.clear()
        ended = step(decoder)
        steps.append(tuple(accelerator.counts[name] for name in ("uploads", "reads", "copied")))
        return ended

    expected = outputs("cpu")
    monkeypatch.setattr(Decoder, "step", counted)
    with torch.inference_mode(), accelerator:
        assert outputs("meta") == expected
    # The first search brings the quantizer over, and a step that reads a forced token needs no answer.
    assert len(steps) > 8 and set(steps[2:]) == {(1, 1, 0)}


def test_the_count_notices_transfers_and_copies():
    with torch.inference_mode(), Accelerator() as accelerator:
        pool = torch.ones(4, 8).to("meta")
        accelerator.watched = lambda: [pool]
        assert pool[1:][torch.zeros(2, dtype=torch.int64).to("meta")].sum().cpu() == 16
    assert accelerator.counts == {"uploads": 2, "reads": 1, "copied": 64}


def test_short_sentences_after_long_ones_take_no_long_blocks(translator, monkeypatch):
    pool, sizes = TorchOperators.pool, []
    monkeypatch.setattr(TorchOperators, "pool", lambda *given: sizes.append(given[1]) or pool(*given))
    with translator.store.snapshot() as view:
        pieces = list(map(translator.model.piece, ["hive " * 60, *["A"] * 150]))
        decoded(translator.memory(view, precision="bfloat16", weight=0, beam=1, batch_tokens=300), pieces)
    assert 300 < max(sizes) < 3000


def test_a_block_of_the_cache_that_fills_up_grows(checkpoints, monkeypatch):
    model = Model.new(Checkpoint.load(checkpoints("marian"), "cpu"), "en", "de")
    expected = search(model, UNSEEN[:3], 5)
    monkeypatch.setattr(tuned, "_ROWS_PER_SOURCE_TOKEN", 0)
    assert search(model, UNSEEN[:3], 5, on(model, "cpu", torch.float32)) == expected


def test_rotary_frequencies_keep_their_precision(checkpoints):
    model = place(Checkpoint.load(checkpoints("llama"), "cpu").module, torch.device(DEVICE), torch.bfloat16)
    assert (model.dtype, model.model.rotary_emb.inv_freq.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("family", ["t5", "fsmt", "qwen2"])
def test_a_quantised_store_built_on_the_best_device_recalls_its_pairs(checkpoints, family, tmp_path):
    translate.build(tmp_path / "s", PAIRS, model=checkpoints(family), quantizer="PQ48", **LANGUAGES)
    with translate.Translator.open(tmp_path / "s") as translator:
        assert translator.model.device.type == DEVICE
        outputs = translator.translate([s for s, _ in PAIRS[9:29]], exact=False, n=1, weight=0.99, batch_tokens=200)
        assert translate.explain(translator, "Select a queen.")["sentences"][0]["tokens"]
    assert sum(output == target for output, (_, target) in zip(outputs, PAIRS[9:29], strict=True)) >= 16
