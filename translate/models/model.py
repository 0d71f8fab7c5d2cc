"""A checkpoint set up to translate one language pair, and the recipe by which a store records that set-up."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from ..errors import ModelError
from ..networks import weights
from ..networks.generic import GenericNetwork, packed
from ..networks.interface import Network, Reading
from ..networks.tuned import TunedNetwork
from ..text import Masker
from .checkpoint import Checkpoint, Fingerprint, absolute, pretrained
from .codec import Codec
from .languages import prompt_for
from .rules import Rules

AVGENC = "avgenc"
_loading = threading.Lock()
_encoding = threading.Lock()  # A sentence encoder's tokenizer serves one thread at a time.


@dataclass(frozen=True)
class Recipe:
    """Everything that decides what a pair's keys and sentence vector are."""

    fingerprint: Fingerprint
    source_lang: str
    target_lang: str
    prompt: str
    raw: bool = False
    encoder: str = AVGENC

    def to_metadata(self) -> dict[str, Any]:
        return {"kind": "translation", "identity": asdict(self)}

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        if metadata.get("kind") != "translation":
            raise ModelError("This store is not a translation memory; make one with `knnmt build`.")
        identity = metadata["identity"]
        return cls(**identity | {"fingerprint": Fingerprint(**identity["fingerprint"])})


class Model:
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, generic: bool = False) -> None:
        checkpoint.fingerprint.require(recipe.fingerprint)
        self.checkpoint, self.recipe, self.device = checkpoint, recipe, checkpoint.model.device
        self.codec = Codec(checkpoint, recipe.source_lang, recipe.target_lang, recipe.prompt, recipe.raw)
        config = checkpoint.model.config
        self.rules = Rules(
            checkpoint.model.generation_config,
            self.codec.ends,
            self.codec.alphabet,
            config.is_encoder_decoder,
            self.device,
        )
        self.masker = None if recipe.raw else Masker(self.codec.writable, self.codec.special)
        self._generic, self._tuned = generic, not generic and config.model_type in weights.TUNED
        self._networks: dict[bool, Network] = {}

    @classmethod
    def new(
        cls,
        checkpoint: Checkpoint,
        source_lang: str,
        target_lang: str,
        prompt: str | None = None,
        raw: bool = False,
        encoder: str = AVGENC,
    ) -> Self:
        prompt = prompt_for(checkpoint, source_lang, target_lang, prompt)
        encoder = encoder if encoder == AVGENC else absolute(encoder)
        return cls(checkpoint, Recipe(checkpoint.fingerprint, source_lang, target_lang, prompt, raw, encoder))

    @classmethod
    def load(cls, recipe: Recipe, name: str | None = None, device: str | None = None, generic: bool = False) -> Self:
        """Load the recipe's model, or the same model from `name`."""
        return cls(Checkpoint.load(name or recipe.fingerprint.model, device), recipe, generic)

    def network(self, int8: bool = False) -> Network:
        with _loading:
            if int8 not in self._networks:
                self._networks[int8] = self._new_network(int8)
        return self._networks[int8]

    def _new_network(self, int8: bool) -> Network:
        model = self.checkpoint.model
        if self._tuned:
            return TunedNetwork(model, max(self.codec.source_limit, self.codec.target_limit) + 2, int8)
        return GenericNetwork(model if self._generic else packed(model, int8), self.recipe.fingerprint.key_layer)

    @property
    def batch_tokens(self) -> int:
        """Source tokens in a batch. A CPU gains nothing from more; the generic step copies its cache."""
        if self.device.type == "cpu":
            return 2048 if self._tuned else 1024
        return 12_000 if self._tuned else 4096

    def vectors(self, reading: Reading, texts: Sequence[str]) -> np.ndarray:
        """(B, any) sentence vectors of the sources that `reading` has read."""
        if self.recipe.encoder == AVGENC:
            return reading.vectors.cpu().numpy()
        with _encoding:
            return sentence_encoder(self.recipe.encoder, self.device).encode(list(texts), show_progress_bar=False)


@functools.lru_cache(maxsize=1)
def sentence_encoder(name: str, device: torch.device) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ModelError(f"The encoder {name} needs a package: pip install sentence-transformers") from error
    return pretrained(SentenceTransformer, name, device=str(device))
