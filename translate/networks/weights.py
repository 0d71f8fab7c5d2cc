"""Reading a T5-style or BART-style checkpoint into the one description that the tuned step runs."""

from dataclasses import dataclass
from typing import Any

import torch

from .operators import Operator, TorchOperators

T5_STYLE = {"t5", "mt5"}
# Whether a family normalises before each block, and the row of its first position.
_BART_STYLE = {
    "marian": (False, 0),
    "fsmt": (False, None),
    "bart": (False, 2),
    "mbart": (True, 2),
    "m2m_100": (True, None),
}
TUNED = T5_STYLE | set(_BART_STYLE)


@dataclass(frozen=True)
class Attention:
    norm: Operator
    query: Operator  # Includes the scaling of the scores.
    memory: Operator  # Keys and values, side by side.
    output: Operator


@dataclass(frozen=True)
class Layer:
    own: Attention
    cross: Attention | None
    norm: Operator
    up: Operator
    activation: Operator | None  # None is ReLU, which `up` applies itself.
    gate: Operator | None
    down: Operator


@dataclass(frozen=True)
class Stack:
    embedding: torch.Tensor
    scale: float
    layers: list[Layer]
    heads: int
    inner: int  # heads x head size
    pre_norm: bool
    last_norm: Operator | None
    first_norm: Operator | None = None
    positions: torch.Tensor | None = None  # (T, D), added to the embeddings
    bias: torch.Tensor | None = None  # (2 T - 1, heads), by the key's offset from the query


def head_size(config: Any) -> int:
    if config.model_type in T5_STYLE:
        return config.d_kv
    return min(config.d_model // heads for heads in (config.encoder_attention_heads, config.decoder_attention_heads))


def read(model: Any, ops: TorchOperators, longest: int) -> tuple[Stack, Stack, Operator]:
    """Return the encoder, decoder and output projection, for sequences of up to `longest` tokens."""
    config = model.config
    if config.model_type in T5_STYLE:
        scale = config.d_model**-0.5 if config.model_type == "t5" and config.scale_decoder_outputs else 1.0
        stacks = [_t5_stack(stack, ops, longest) for stack in (model.encoder, model.decoder)]
        return stacks[0], stacks[1], _linear(ops, model.lm_head, scale=scale)
    encoder, decoder = model.model.encoder, model.model.decoder
    head = decoder.output_projection if config.model_type == "fsmt" else model.lm_head
    bias = model.final_logits_bias[0].to(ops.dtype) if hasattr(model, "final_logits_bias") else None
    return (_bart_stack(encoder, config, ops), _bart_stack(decoder, config, ops), ops.linear(head.weight.data, bias))


def _linear(ops: TorchOperators, *modules: Any, scale: float = 1.0) -> Operator:
    def joined(parts: list[torch.Tensor]) -> torch.Tensor:
        whole = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(ops.dtype)
        return whole if scale == 1 else whole * scale

    bias = None if modules[0].bias is None else joined([module.bias.data for module in modules])
    return ops.linear(joined([module.weight.data for module in modules]), bias)


def _norm(ops: TorchOperators, module: Any) -> Operator:
    if isinstance(module, torch.nn.LayerNorm):
        return ops.norm(module.weight.data, module.bias.data, module.eps)
    return ops.norm(module.weight.data, None, module.variance_epsilon)


def _activation(module: Any) -> Operator | None:
    return None if isinstance(module, torch.nn.ReLU) else module


def _t5_stack(stack: Any, ops: TorchOperators, longest: int) -> Stack:
    def attention(norm: Any, part: Any) -> Attention:
        return Attention(_norm(ops, norm), _linear(ops, part.q), _linear(ops, part.k, part.v), _linear(ops, part.o))

    def layer(own: Any, *rest: Any) -> Layer:
        dense = rest[-1].DenseReluDense
        gated = hasattr(dense, "wi_0")
        return Layer(
            own=attention(own.layer_norm, own.SelfAttention),
            cross=attention(rest[0].layer_norm, rest[0].EncDecAttention) if len(rest) > 1 else None,
            norm=_norm(ops, rest[-1].layer_norm),
            up=_linear(ops, dense.wi_0 if gated else dense.wi),
            activation=_activation(dense.act),
            gate=_linear(ops, dense.wi_1) if gated else None,
            down=_linear(ops, dense.wo),
        )

    first = stack.block[0].layer[0].SelfAttention
    behind, ahead = first.compute_bias(longest, 1)[0, :, 1:, 0], first.compute_bias(1, longest)[0, :, 0]
    bias = torch.cat([behind.flip(1), ahead], dim=1).T.detach().contiguous()
    layers = [layer(*block.layer) for block in stack.block]
    last_norm = _norm(ops, stack.final_layer_norm)
    return Stack(
        stack.embed_tokens.weight.data, 1.0, layers, first.n_heads, first.inner_dim, True, last_norm, bias=bias
    )


def _bart_stack(stack: Any, config: Any, ops: TorchOperators) -> Stack:
    def attention(norm: Any, part: Any) -> Attention:
        query = _linear(ops, part.q_proj, scale=part.scaling)
        return Attention(_norm(ops, norm), query, _linear(ops, part.k_proj, part.v_proj), _linear(ops, part.out_proj))

    def layer(part: Any) -> Layer:
        crosses = hasattr(part, "encoder_attn")
        return Layer(
            own=attention(part.self_attn_layer_norm, part.self_attn),
            cross=attention(part.encoder_attn_layer_norm, part.encoder_attn) if crosses else None,
            norm=_norm(ops, part.final_layer_norm),
            up=_linear(ops, part.fc1),
            activation=_activation(part.activation_fn),
            gate=None,
            down=_linear(ops, part.fc2),
        )

    pre_norm, start = _BART_STYLE[config.model_type]
    table = stack.embed_positions
    positions = table.weights if config.model_type == "m2m_100" else table.weight
    return Stack(
        embedding=stack.embed_tokens.weight.data,
        scale=config.d_model**0.5 if config.scale_embedding else 1.0,
        layers=[layer(part) for part in stack.layers],
        heads=stack.layers[0].self_attn.num_heads,
        inner=config.d_model,
        pre_norm=pre_norm,
        last_norm=_norm(ops, stack.layer_norm) if pre_norm else None,
        first_norm=_norm(ops, stack.layernorm_embedding) if hasattr(stack, "layernorm_embedding") else None,
        positions=positions.data[config.pad_token_id + 1 if start is None else start :].to(ops.dtype),
    )
