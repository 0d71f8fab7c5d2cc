"""Random-weight checkpoints of real shapes, with made-up words and fixed lengths: for speed alone."""

import itertools
import string
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers

import translate
from translate.decoding import engine
from translate.decoding.scheduling import Order, Task
from translate.models.model import Model, Piece

LENGTH = 29  # Tokens in every source, output and stored sentence.
_SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_END = 2
# Family, vocabulary, model size, layers, and the feed-forward sizes of the encoder and the decoder.
_SHAPES = {
    "tiny": ("marian", 1000, 256, 2, 64, 64),
    "Transformer-big": ("marian", 42_024, 1024, 6, 8192, 4096),
    "NLLB-600M": ("m2m_100", 256_206, 1024, 12, 4096, 4096),
}


def _words(count: int) -> list[str]:
    return list(map("".join, itertools.islice(itertools.product(string.ascii_lowercase, repeat=4), count)))


def save(name: str, folder: Path) -> None:
    """It may never write its end token."""
    family, vocabulary, size, layers, *hidden = _SHAPES[name]
    shape = {"d_model": size, "vocab_size": vocabulary, "scale_embedding": True, "activation_function": "relu"}
    for side, inner in zip(("encoder", "decoder"), hidden, strict=True):
        shape |= {f"{side}_layers": layers, f"{side}_attention_heads": size // 64, f"{side}_ffn_dim": inner}
    ids = {"pad_token_id": 1, "eos_token_id": _END, "decoder_start_token_id": _END}
    torch.manual_seed(0)
    module = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(family, **shape, **ids))
    module.generation_config.update(suppress_tokens=[_END], forced_eos_token_id=None, max_length=None)
    module.save_pretrained(folder)
    names = [*_SPECIAL.values(), *_words(vocabulary - len(_SPECIAL))]
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(names, itertools.count())), "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", _END)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **_SPECIAL).save_pretrained(folder)


def _texts(count: int, seed: int) -> list[str]:
    """Word frequencies fall off as in real text, which is what BM25's time depends on."""
    words = np.array(_words(996))
    drawn = len(words) ** np.random.default_rng(seed).random((count, LENGTH - 1))
    return [" ".join(row) for row in words[drawn.astype(np.int64) - 1]]


def build(path: Path, model: Path, sentences: int, device: str = "cpu") -> None:
    pairs = zip(_texts(sentences, 0), _texts(sentences, 1), strict=True)
    translate.build(path, pairs, model=str(model), source_lang="en", target_lang="de", prompt="{source}", device=device)


def pieces(model: Model, count: int) -> list[Piece]:
    return [piece._replace(source=piece.source._replace(limit=LENGTH)) for piece in map(model.piece, _texts(count, 2))]


def decode(translator: translate.Translator, pieces: list[Piece], **settings: Any) -> list[list[int]]:
    """The first attempts. The checks would reject every one, as random text that is cut off."""
    with translator.store.snapshot() as view:
        memory = translator.memory(view, **settings)

        def task(piece: Piece) -> Task[list[int]]:
            return (yield Order(piece, memory)).hypotheses[0].tokens

        outputs = engine.run(list(map(task, pieces)), memory.device)
    if set(map(len, outputs)) != {LENGTH}:
        raise RuntimeError("Outputs do not have the fixed length, so speeds would not be comparable.")
    return outputs
