"""A model: a checkpoint that is set up, by a store's recipe, to translate one language pair."""

import functools
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch

from translate.decoding.rules import Rules
from translate.errors import InputError, ModelError
from translate.metadata import AVGENC, RAW, TREATMENT, Precision, Recipe, unpacked
from translate.networks.cpu.head import Head, Sketch
from translate.networks.interface import Network, Reading, Tokens
from translate.networks.tuned import TunedNetwork
from translate.settings import checked_precision
from translate.text import Hints, Masked, Masker

from .checkpoint import Checkpoint, absolute, pretrained, release_memory
from .codec import Codec, Source
from .prompts import prompt_for

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

# Source tokens in a batch, by whether it runs on a CPU and on the tuned step. A CPU gains nothing from more, 12,000
# is the paper's, and the generic step needs room to copy its cache.
_BATCH_TOKENS = {(True, True): 2048, (True, False): 1024, (False, True): 12_000, (False, False): 4096}
_LOGIT_BYTES = {True: 256 << 20, False: 2 << 30}  # Of a batch, on a CPU or not.
_KNOWN_WORDS = 100_000
_encoding = threading.Lock()  # A sentence encoder's tokenizer serves one thread at a time.


class Piece(NamedTuple):
    """A text, or one sentence of it, as the model sees it."""

    text: str
    source: Source
    masked: Masked | None = None

    @property
    def seen(self) -> str:
        return self.masked.text if self.masked else self.text

    def restore(self, output: str) -> str:
        return self.masked.restore(output) if self.masked else output


class Model:
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, *, generic: bool = False) -> None:
        checkpoint.fingerprint.require(recipe.fingerprint)
        self.checkpoint, self.recipe, self.device, self._generic = checkpoint, recipe, checkpoint.device, generic
        self.codec = Codec(checkpoint, recipe)
        self.rules = Rules(
            checkpoint.generation,
            ends=self.codec.ends,
            alphabet=self.codec.alphabet,
            seq2seq=checkpoint.seq2seq,
            device=self.device,
        )
        self.masker = None if recipe.raw else Masker(self.codec.writable, self.codec.special, code=recipe.treatment > 1)
        self.batch_tokens = _BATCH_TOKENS[self.device.type == "cpu", checkpoint.tuned and not generic]
        self.logit_rows = max(1, _LOGIT_BYTES[self.device.type == "cpu"] // (4 * checkpoint.vocabulary))
        self._screened, self._screening = functools.lru_cache(maxsize=1)(_screened), threading.Lock()
        self._words: dict[str, Tokens] = {}

    @classmethod
    def new(
        cls,
        checkpoint: Checkpoint,
        source_lang: str,
        target_lang: str,
        *,
        prompt: str | None = None,
        raw: bool = False,
        encoder: str = AVGENC,
        precision: Precision | None = None,
    ) -> Self:
        recipe = Recipe(
            fingerprint=checkpoint.fingerprint,
            source_lang=source_lang,
            target_lang=target_lang,
            prompt=prompt_for(checkpoint, source_lang, target_lang, prompt),
            treatment=RAW if raw else TREATMENT,
            encoder=encoder if encoder == AVGENC else absolute(encoder),
            precision=checked_precision(precision),
        )
        return cls(checkpoint, recipe)

    @classmethod
    def load(cls, recipe: Recipe, name: str | None = None, device: str | None = None, *, generic: bool = False) -> Self:
        """Use the recipe's checkpoint, or its copy at `name`."""
        return cls(Checkpoint.matching(recipe.fingerprint, name, device), recipe, generic=generic)

    def network(self, precision: Precision | None = None, sketch: str | None = None) -> Network:
        """By default in the recipe's precision. Only a projection in 8 bits is screened."""
        network = self.checkpoint.network(precision or self.recipe.precision, self._generic)
        if not (sketch and isinstance(network, TunedNetwork) and isinstance(network.head, Head)):
            return network
        with self._screening:
            return self._screened(network, sketch)

    def piece(self, text: str, hints: Hints | None = None) -> Piece:
        """Mask and tokenize a text, which need not fit."""
        masked = self.masker.mask(text, hints) if self.masker else None
        return Piece(text, self.codec.sources([masked.text if masked else text])[0], masked)

    def as_targets(self, texts: Sequence[str]) -> list[Tokens]:
        """The tokens that would copy each source into a translation."""
        rows = self.codec.targets([self.masker.mask(text).text if self.masker else text for text in texts])
        return [row[:-1] for row in rows]

    def copies(self, texts: Sequence[str]) -> list[Tokens]:
        """Nearly `as_targets`, and far quicker on much text: each word is taken by itself, and remembered."""
        known = self._words = self._words if len(self._words) < _KNOWN_WORDS else {}
        words = [text.split() for text in texts]
        new = list({word for own in words for word in own if word not in known})
        seen = [word if word.isalpha() or not self.masker else self.masker.mask(word).text for word in new]
        known.update(zip(new, (row[:-1] for row in self.codec.targets([f" {word}" for word in seen])), strict=True))
        return [[token for word in own for token in known[word]] for own in words]

    def respelled(self, output: str, pairs: Iterable[tuple[str, str]], seen: str = "") -> str:
        """A masked output, with what the tokenizer has lost of how these pairs' targets or the source spell it."""
        if not ((spelling := self.codec.spelling) and self.masker):
            return output
        targets = [self.masker.mask_pair(*pair)[1] for pair in pairs if spelling.is_fragile(pair[1])]
        return spelling.restore(output, targets, seen)

    def fits(self, piece: Piece) -> bool:
        return len(piece.source.tokens) <= self.checkpoint.source_limit

    def require_fit(self, piece: Piece) -> Piece:
        if not self.fits(piece):
            raise InputError(
                f"The text that starts {piece.text[:40]!r} has {len(piece.source.tokens)} tokens, and the model takes "
                f"{self.checkpoint.source_limit}. Split it, or use a store built without --raw, which splits by itself."
            )
        return piece

    def vectors(self, reading: Reading, texts: Sequence[str]) -> np.ndarray:
        """(B, any) sentence vectors of the sources that `reading` has read."""
        if self.recipe.encoder == AVGENC:
            return reading.vectors.cpu().numpy()
        with _encoding:
            return sentence_encoder(self.recipe.encoder, self.device).encode(list(texts), show_progress_bar=False)


def _screened(network: TunedNetwork, sketch: str) -> TunedNetwork:
    screened = network.screened(Sketch.of(unpacked(sketch).reshape(-1, network.dim)))
    release_memory()
    return screened


@functools.lru_cache(maxsize=1)
def sentence_encoder(name: str, device: torch.device) -> "SentenceTransformer":
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ModelError(f"The encoder {name} needs a package: pip install sentence-transformers") from error
    return pretrained(SentenceTransformer, name, device=str(device))
