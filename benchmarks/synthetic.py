"""Random-weight models with fixed output lengths, and stores of random keys: for speed alone."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import kvstore
from translate.decoding.rules import Rules
from translate.decoding.scheduling import Schedule
from translate.metadata import Fingerprint, Metadata
from translate.models.alphabet import Alphabet
from translate.models.codec import Source
from translate.models.model import Model, Piece
from translate.networks.interface import Reading
from translate.networks.tuned import TunedNetwork
from translate.retrieval.memory import Memory
from translate.settings import Settings

LENGTH = 29  # Tokens in every source, output and stored sentence.
_END = 2


def _layers(size: int, encoder_hidden: int, decoder_hidden: int) -> dict[str, Any]:
    sides = {"encoder": encoder_hidden, "decoder": decoder_hidden}
    each = [{f"{s}_layers": 6, f"{s}_attention_heads": size // 64, f"{s}_ffn_dim": h} for s, h in sides.items()]
    ids = {"pad_token_id": 1, "eos_token_id": _END, "decoder_start_token_id": _END, "forced_eos_token_id": None}
    return {"d_model": size, "scale_embedding": True, **each[0], **each[1], **ids}


def config(name: str) -> Any:
    if name == "Marian-base":
        return transformers.MarianConfig(vocab_size=58_101, activation_function="swish", **_layers(512, 2048, 2048))
    size = {"FSMT-big": _layers(1024, 8192, 4096), "tiny": _layers(256, 64, 64)}[name]
    vocabulary = 1000 if name == "tiny" else 42_024
    return transformers.FSMTConfig(langs=["de", "en"], src_vocab_size=vocabulary, tgt_vocab_size=vocabulary, **size)


class RandomModel(Model):
    """Has no tokenizer, and may never write its end token."""

    def __init__(self, name: str, device: str) -> None:
        torch.manual_seed(0)
        self.device = torch.device(device)
        self.module = transformers.AutoModelForSeq2SeqLM.from_config(config(name)).eval().requires_grad_(False)
        self.module.to(device, torch.float16 if self.device.type == "cuda" else torch.float32)
        self.module.generation_config.update(suppress_tokens=[_END], forced_eos_token_id=None, max_length=None)
        self.rules = Rules(
            self.module.generation_config,
            ends=[_END],
            alphabet=Alphabet(1 << 20, None),
            seq2seq=True,
            device=self.device,
        )
        self._network = TunedNetwork(self.module, 2 * LENGTH)

    def network(self, int8: bool = False) -> TunedNetwork:
        return self._network

    def vectors(self, reading: Reading, texts: Any) -> np.ndarray:
        return reading.vectors.cpu().numpy()

    def translate(self, store: kvstore.Store, sources: list[Source], settings: Settings) -> None:
        with store.snapshot() as view:
            memory = Memory(view, dataclasses.replace(settings, retrieval="vectors"), self.device)
            outputs = dict(Schedule(self, memory, [Piece("", source) for source in sources]).run())
        if {len(decoded.hypotheses[0].tokens) for decoded in outputs.values()} != {LENGTH}:
            raise RuntimeError("Outputs do not have the fixed length, so speeds would not be comparable.")


def sources(count: int) -> list[Source]:
    return [Source(row, [_END], LENGTH) for row in np.random.default_rng(0).integers(4, 1000, (count, LENGTH)).tolist()]


def store(path: Path, dim: int, sentences: int) -> kvstore.Store:
    rng = np.random.default_rng(0)
    keys = rng.standard_normal((8192, dim), np.float32)
    metadata = Metadata(Fingerprint("random", "", "", "")).to_json()
    made = kvstore.Store.create(path, dim, kvstore.Quantizer.train(keys, "PCA256,PQ64"), metadata)
    with made.writer() as writer:
        for number in range(sentences):
            own = keys[rng.integers(len(keys), size=LENGTH)]
            writer.put(str(number), own, rng.integers(4, 1000, LENGTH), vector=own.mean(0))
    return made
