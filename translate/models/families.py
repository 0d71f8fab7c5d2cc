"""All that is known about each family of checkpoints. No other module asks for a `model_type`."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from translate.errors import ModelError


@dataclass(frozen=True)
class Family:
    # The module whose input is the key, with {} for the last layer's number: the decoder's feed-forward block.
    key_layer: str
    # What tells it the languages: a prefix from its configuration, its one pair (with `>>code<<` where it has
    # several targets), a token for each language, or an instruction.
    languages: Literal["task", "pair", "pair or code", "tokens", "instruction"] | None
    # How the tuned step reads its weights. None has only the generic step.
    layout: Literal["t5", "bart", "llama"] | None = None
    float16: bool = False  # False for those that overflow it: T5, and whatever was trained in bfloat16.
    relative_positions: bool = False  # Its output may be longer than its stated context.
    time_first: bool = False  # Its layers take (time, batch, D).
    moses: bool = False  # Its tokenizer has no target mode, and its tokens carry the space after them.
    # For the tuned step:
    projection: str = "lm_head"
    scales_output: bool = False  # By D ** -0.5 before the projection, where the configuration asks for it.
    pre_norm: bool = False  # It normalises before each block, not after.
    positions: Literal["learned", "marian", "fairseq"] = "learned"  # A table of its own, or one kind of sines.
    first_position: int | None = 0  # That table's first used row. None is the one after the padding token's.


_T5 = Family("decoder.block.{}.layer.2.DenseReluDense", "task", "t5", relative_positions=True, pre_norm=True)
_BART = Family("model.decoder.layers.{}.fc1", None, "bart", float16=True, first_position=2)
_LLAMA = Family("model.layers.{}.mlp", "instruction", "llama")
_FAMILIES = {
    "t5": replace(_T5, scales_output=True),
    "mt5": _T5,
    "marian": replace(_BART, languages="pair or code", positions="marian", first_position=0),
    "fsmt": replace(
        _BART,
        languages="pair",
        time_first=True,
        moses=True,
        projection="decoder.output_projection",
        positions="fairseq",
        first_position=None,
    ),
    "bart": _BART,
    "mbart": replace(_BART, languages="tokens", pre_norm=True),
    "m2m_100": replace(_BART, languages="tokens", pre_norm=True, positions="fairseq", first_position=None),
    **dict.fromkeys(["llama", "mistral", "qwen2"], _LLAMA),
    **dict.fromkeys(["qwen3", "gemma", "gemma2", "gemma3_text"], replace(_LLAMA, layout=None)),
    "gemma3": Family("model.language_model.layers.{}.mlp", "instruction"),  # With a vision tower, which stays idle.
    "gpt2": Family("transformer.h.{}.mlp", "instruction", float16=True),
}


def family_of(config: Any) -> Family:
    if config.model_type not in _FAMILIES:
        raise ModelError(
            f"{config.name_or_path} is a {config.model_type} model; the supported types are {', '.join(_FAMILIES)}."
        )
    return _FAMILIES[config.model_type]


def vocabulary_size(config: Any) -> int:
    """How many tokens it can write."""
    if not getattr(config, "share_encoder_decoder_embeddings", True):
        return config.decoder_vocab_size
    return getattr(config, "tgt_vocab_size", None) or config.get_text_config().vocab_size
