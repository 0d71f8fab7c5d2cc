"""Reading a checkpoint's tensors, by their names, into the one description that the tuned step runs."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from translate.models.families import family_of
from translate.models.tensors import Tensors

from . import positions
from .cpu.head import Head
from .operators import Array, CpuOperators, Operator, TorchOperators

_TANH_GELU = functools.partial(functional.gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor] | None] = {
    "relu": None,  # The product applies it.
    "gelu": functional.gelu,
    **dict.fromkeys(["gelu_new", "gelu_pytorch_tanh"], _TANH_GELU),
    **dict.fromkeys(["silu", "swish"], functional.silu),
}


@dataclass(frozen=True)
class Attention:
    norm: Operator
    query: Operator  # Includes the scaling of the scores.
    entries: Operator  # Keys and values, side by side.
    output: Operator


@dataclass(frozen=True)
class Layer:
    attentions: list[Attention]  # To its own rows, and in a decoder then to the source.
    norm: Operator
    up: Operator
    activation: Operator | None  # None is ReLU, which `up` applies itself.
    gate: Operator | None
    down: Operator


@dataclass(frozen=True)
class Stack:
    embedding: Operator
    scale: float
    layers: list[Layer]
    heads: int
    width: int  # Of a token's keys and values.
    pre_norm: bool
    last_norm: Operator | None
    first_norm: Operator | None = None
    # Positions come in one of three ways:
    positions: Operator | None = None  # added to the embeddings,
    bias: Array | None = None  # by the key's offset from the query,
    angles: Array | None = None  # or as (T, 2, head size / 2) cosines and sines that turn queries and keys.


def can_read(config: Any, longest: int) -> bool:
    """Whether the tuned step has all that this configuration asks for."""
    layout = family_of(config).layout
    if layout == "llama":
        window = getattr(config, "sliding_window", None) or longest
        return (
            config.hidden_act in _ACTIVATIONS
            and config.rope_parameters["rope_type"] in positions.ROTARY
            and window >= longest
        )
    return bool(layout) and (config.dense_act_fn if layout == "t5" else config.activation_function) in _ACTIVATIONS


def read(
    config: Any, tensors: Tensors, ops: TorchOperators, longest: int
) -> tuple[Stack | None, Stack, Callable[[Array], torch.Tensor]]:
    """Return any encoder, the decoder and the output projection, for sequences of up to `longest` tokens."""
    family, reader = family_of(config), _Reader(config, tensors, ops, longest)
    name = reader.first(f"{family.projection}.weight", *reader.embeddings("decoder"))
    head = ops.head(reader.tied(name), tensors["final_logits_bias"][0] if "final_logits_bias" in tensors else None)
    if isinstance(head, Head):
        reader.tables[name] = head.rows
    if family.layout == "llama":
        return None, reader.llama(), head
    stack = reader.t5 if family.layout == "t5" else reader.bart
    return stack("encoder"), stack("decoder"), head


class _Reader:
    def __init__(self, config: Any, tensors: Tensors, ops: TorchOperators, longest: int) -> None:
        self._config, self._tensors, self._ops, self._longest = config, tensors, ops, longest
        # A tensor with several uses takes room once. The CPU's operators pack their own forms of it.
        tied = (
            tensors.__getitem__ if isinstance(ops, CpuOperators) else functools.cache(lambda n: ops.array(tensors[n]))
        )
        self.tied, self.tables = tied, dict[str, Operator]()

    def first(self, *names: str) -> str:
        """A file has a tied tensor under any of its names. The same tensor always gets the same one here."""
        return self._tensors.first_name(next((name for name in names if name in self._tensors), names[0]))

    def embeddings(self, side: str) -> list[str]:
        own = ["embed_tokens", f"{side}.embed_tokens", "shared", "decoder.embed_tokens", "encoder.embed_tokens"]
        return [f"{name}.weight" for name in [*own, family_of(self._config).projection]]

    def _embedding(self, side: str) -> Operator:
        if (name := self.first(*self.embeddings(side))) not in self.tables:
            self.tables[name] = self._ops.table(self.tied(name))
        return self.tables[name]

    def _linear(self, *names: str, scale: float = 1.0) -> Operator:
        def joined(kind: str) -> torch.Tensor:
            parts = [self._tensors[f"{name}.{kind}"] for name in names]
            whole = torch.cat(parts) if len(parts) > 1 else parts[0]
            return whole if scale == 1 else whole.float() * scale

        return self._ops.linear(joined("weight"), joined("bias") if f"{names[0]}.bias" in self._tensors else None)

    def _norm(self, name: str, eps: float = 1e-5, scale: float = 1.0) -> Operator:
        return self._ops.norm(self._tensors[f"{name}.weight"].float() * scale, self._tensors.get(f"{name}.bias"), eps)

    def _attention(self, norm: Operator, name: str, parts: str, scale: float = 1.0) -> Attention:
        query, key, value, output = (f"{name}.{part}" for part in parts.split())
        return Attention(norm, self._linear(query, scale=scale), self._linear(key, value), self._linear(output))

    def _activation(self, name: str) -> Operator | None:
        function = _ACTIVATIONS[name]
        return function and self._ops.activation(function)

    def t5(self, side: str) -> Stack:
        config, decoder = self._config, side == "decoder"
        norm, kinds = functools.partial(self._norm, eps=config.layer_norm_epsilon), ["SelfAttention", "EncDecAttention"]

        def layer(block: str) -> Layer:
            attentions = [
                self._attention(norm(f"{block}.{at}.layer_norm"), f"{block}.{at}.{kind}", "q k v o")
                for at, kind in enumerate(kinds[: 1 + decoder])
            ]
            dense = f"{block}.{len(attentions)}.DenseReluDense"
            return Layer(
                attentions=attentions,
                norm=norm(f"{block}.{len(attentions)}.layer_norm"),
                up=self._linear(f"{dense}.wi_0" if config.is_gated_act else f"{dense}.wi"),
                activation=self._activation(config.dense_act_fn),
                gate=self._linear(f"{dense}.wi_1") if config.is_gated_act else None,
                down=self._linear(f"{dense}.wo"),
            )

        scales = decoder and family_of(config).scales_output and config.scale_decoder_outputs
        by_bucket = self._tensors[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        buckets = positions.buckets(self._longest, len(by_bucket), config.relative_attention_max_distance, not decoder)
        count = config.num_decoder_layers if decoder else config.num_layers
        return Stack(
            embedding=self._embedding(side),
            scale=1.0,
            layers=[layer(f"{side}.block.{number}.layer") for number in range(count)],
            heads=config.num_heads,
            width=2 * config.num_heads * config.d_kv,
            pre_norm=True,
            last_norm=norm(f"{side}.final_layer_norm", scale=config.d_model**-0.5 if scales else 1.0),
            bias=self._ops.bias(by_bucket[buckets]),
        )

    def bart(self, side: str) -> Stack:
        config, family = self._config, family_of(self._config)
        heads, kinds = (
            getattr(config, f"{side}_attention_heads"),
            ["self_attn", "encoder_attn"][: 1 + (side == "decoder")],
        )
        parts, scale = "q_proj k_proj v_proj out_proj", (config.d_model // heads) ** -0.5

        def layer(name: str) -> Layer:
            return Layer(
                attentions=[
                    self._attention(self._norm(f"{name}.{kind}_layer_norm"), f"{name}.{kind}", parts, scale)
                    for kind in kinds
                ],
                norm=self._norm(f"{name}.final_layer_norm"),
                up=self._linear(f"{name}.fc1"),
                activation=self._activation(config.activation_function),
                gate=None,
                down=self._linear(f"{name}.fc2"),
            )

        start = config.pad_token_id + 1 if family.first_position is None else family.first_position
        if family.positions == "learned":
            table = self._tensors[f"{side}.embed_positions.weight"]
        else:
            table = positions.waves(start + self._longest, config.d_model, family.positions == "fairseq")
        first_norm = f"{side}.layernorm_embedding"
        return Stack(
            embedding=self._embedding(side),
            scale=math.sqrt(config.d_model) if config.scale_embedding else 1.0,
            layers=[layer(f"{side}.layers.{number}") for number in range(getattr(config, f"{side}_layers"))],
            heads=heads,
            width=2 * config.d_model,
            pre_norm=family.pre_norm,
            last_norm=self._norm(f"{side}.layer_norm") if family.pre_norm else None,
            first_norm=self._norm(first_norm) if f"{first_norm}.weight" in self._tensors else None,
            positions=self._ops.table(table[start:]),
        )

    def llama(self) -> Stack:
        config, norm = self._config, functools.partial(self._norm, eps=self._config.rms_norm_eps)
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads

        def layer(name: str) -> Layer:
            own = norm(f"{name}.input_layernorm"), f"{name}.self_attn", "q_proj k_proj v_proj o_proj"
            return Layer(
                attentions=[self._attention(*own, scale=size**-0.5)],
                norm=norm(f"{name}.post_attention_layernorm"),
                up=self._linear(f"{name}.mlp.gate_proj"),
                activation=self._activation(config.hidden_act),
                gate=self._linear(f"{name}.mlp.up_proj"),
                down=self._linear(f"{name}.mlp.down_proj"),
            )

        return Stack(
            embedding=self._embedding("decoder"),
            scale=1.0,
            layers=[layer(f"layers.{number}") for number in range(config.num_hidden_layers)],
            heads=config.num_attention_heads,
            width=2 * config.num_key_value_heads * size,
            pre_norm=True,
            last_norm=norm("norm"),
            angles=self._ops.array(positions.angles(config, size, self._longest)),
        )
