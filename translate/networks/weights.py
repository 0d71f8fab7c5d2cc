"""Reading a T5-style or BART-style checkpoint into the one description that the tuned step runs."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from translate.models.families import family_of

from .operators import Operator, TorchOperators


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


def head_size(config: PreTrainedConfig) -> int:
    if family_of(config).layout == "t5":
        return config.d_kv
    return min(config.d_model // heads for heads in (config.encoder_attention_heads, config.decoder_attention_heads))


def read(module: PreTrainedModel, ops: TorchOperators, longest: int) -> tuple[Stack, Stack, Operator]:
    """Return the encoder, decoder and output projection, for sequences of up to `longest` tokens."""
    config, family = module.config, family_of(module.config)
    head = module.get_submodule(family.projection)
    if family.layout == "t5":
        scale = config.d_model**-0.5 if family.scales_output and config.scale_decoder_outputs else 1.0
        encoder, decoder = (_t5_stack(stack, ops, longest) for stack in (module.encoder, module.decoder))
        return encoder, decoder, _linear(ops, head, scale=scale)
    encoder, decoder = (_bart_stack(stack, config, ops) for stack in (module.model.encoder, module.model.decoder))
    bias = module.final_logits_bias[0].to(ops.dtype) if hasattr(module, "final_logits_bias") else None
    return encoder, decoder, ops.linear(head.weight.data, bias)


def _linear(ops: TorchOperators, *modules: torch.nn.Linear, scale: float = 1.0) -> Operator:
    def joined(parts: list[torch.Tensor]) -> torch.Tensor:
        whole = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(ops.dtype)
        return whole if scale == 1 else whole * scale

    bias = None if modules[0].bias is None else joined([module.bias.data for module in modules])
    return ops.linear(joined([module.weight.data for module in modules]), bias)


def _norm(ops: TorchOperators, module: Any) -> Operator:
    if isinstance(module, torch.nn.LayerNorm):
        return ops.norm(module.weight.data, module.bias.data, module.eps)
    return ops.norm(module.weight.data, None, module.variance_epsilon)


def _activation(module: torch.nn.Module) -> Operator | None:
    return None if isinstance(module, torch.nn.ReLU) else module


def _t5_stack(stack: Any, ops: TorchOperators, longest: int) -> Stack:
    def attention(norm: Any, part: Any) -> Attention:
        return Attention(_norm(ops, norm), _linear(ops, part.q), _linear(ops, part.k, part.v), _linear(ops, part.o))

    def layer(own: Any, *rest: Any) -> Layer:
        dense = rest[-1].DenseReluDense
        cross = [attention(part.layer_norm, part.EncDecAttention) for part in rest[:-1]]
        gated = hasattr(dense, "wi_0")
        return Layer(
            attentions=[attention(own.layer_norm, own.SelfAttention), *cross],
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
        embedding=stack.embed_tokens.weight.data,
        scale=1.0,
        layers=layers,
        heads=first.n_heads,
        inner=first.inner_dim,
        pre_norm=True,
        last_norm=last_norm,
        bias=bias,
    )


def _bart_stack(stack: Any, config: PreTrainedConfig, ops: TorchOperators) -> Stack:
    def attention(norm: Any, part: Any) -> Attention:
        query = _linear(ops, part.q_proj, scale=part.scaling)
        return Attention(_norm(ops, norm), query, _linear(ops, part.k_proj, part.v_proj), _linear(ops, part.out_proj))

    def layer(part: Any) -> Layer:
        names = [name for name in ("self_attn", "encoder_attn") if hasattr(part, name)]
        return Layer(
            attentions=[attention(getattr(part, f"{name}_layer_norm"), getattr(part, name)) for name in names],
            norm=_norm(ops, part.final_layer_norm),
            up=_linear(ops, part.fc1),
            activation=_activation(part.activation_fn),
            gate=None,
            down=_linear(ops, part.fc2),
        )

    family = family_of(config)
    pre_norm, start = family.pre_norm, family.first_position
    positions = getattr(stack.embed_positions, family.positions)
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
