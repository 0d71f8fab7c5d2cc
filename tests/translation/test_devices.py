"""The accelerator path. Without a GPU its operators run on the CPU in bfloat16, and on the meta device."""

import numpy as np
import pytest
import torch

import translate
from translate.building import teaching
from translate.models.checkpoint import Checkpoint, place
from translate.models.model import Model
from translate.networks.operators import TorchOperators
from translate.networks.tuned import TunedNetwork

from .conftest import LANGUAGES
from .tiny import PAIRS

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


@pytest.mark.parametrize("family", TUNED)
def test_a_step_stays_on_its_device_and_never_reads_from_it(checkpoints, family):
    """A meta tensor has no data, so any read by the host fails, as does mixing it with a host tensor."""
    model = Model.new(Checkpoint.load(checkpoints(family), "cpu"), "en", "de")
    network = on(model, "meta", torch.float16)
    stepper, reading = network.stepper(), network.read([[5, 6, 7], [8, 9]])
    stepper.admit(reading)
    stepper.step(np.array([4, 4]))
    stepper.keep(np.array([0, 0, 1]))
    queries, logits = stepper.step(np.array([5, 6, 7]))
    assert queries.shape == (3, 48) and logits.dtype == torch.float32
    assert queries.is_meta and logits.is_meta and reading.vectors.is_meta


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
