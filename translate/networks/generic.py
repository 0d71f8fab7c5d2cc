"""The generic step: a Hugging Face model's own forward, with a hook on its key layer."""

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.pytorch_utils import Conv1D

from .interface import Tokens
from .operators import CpuOperators, Operator

_MOST_PACKED = 2 * 10**9  # Parameters. Packing copies them, which a larger model may have no room for.


class _Enough(Exception):
    """Ends a forward pass whose keys are all that is wanted."""


class KeyHook:
    """While open, keeps the key layer's latest input as (batch, time, D). It ignores other threads' calls."""

    def __init__(self, model: Any, layer: str, stop: bool = False) -> None:
        self.keys = torch.empty(0)
        self._time_first, self._stop = model.config.model_type == "fsmt", stop
        self._thread = threading.get_ident()
        self._handle = model.get_submodule(layer).register_forward_pre_hook(self._see)

    def _see(self, module: Any, args: tuple[torch.Tensor, ...]) -> None:
        if threading.get_ident() == self._thread:
            self.keys = args[0].transpose(0, 1) if self._time_first else args[0]
            if self._stop:
                raise _Enough

    def close(self) -> None:
        self._handle.remove()


def packed(model: Any, int8: bool = False) -> Any:
    """On a CPU, a twin of the model whose linear layers use our matrix product. Elsewhere the model itself."""
    if model.device.type != "cpu" or model.num_parameters() > _MOST_PACKED:
        return model
    twin = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    for module in twin.modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            linear = CpuOperators(0, int8).linear(weight, module.bias)
            module.forward = functools.partial(_by_rows, linear)  # type: ignore[method-assign]
    return twin


def _by_rows(linear: Operator, x: torch.Tensor) -> torch.Tensor:
    return linear(x.flatten(0, -2).contiguous()).unflatten(0, x.shape[:-1])


class GenericNetwork:
    def __init__(self, model: Any, key_layer: str) -> None:
        self.model, self._key_layer = model, key_layer
        self.cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def read(self, sources: Sequence[Tokens]) -> "Seq2SeqReading | PromptReading":
        return (Seq2SeqReading if self.model.config.is_encoder_decoder else PromptReading)(self, sources)

    def forward(self, logits: bool, cache: Any = None, **inputs: Any) -> tuple[torch.Tensor, Any]:
        """Return keys (batch, time, D) and, if asked, logits (batch, time, V)."""
        hook = KeyHook(self.model, self._key_layer, stop=not logits)
        with contextlib.closing(hook), contextlib.suppress(_Enough):
            output = self.model(**inputs, **{self.cache_name: cache}, use_cache=cache is not None)
        return hook.keys, output.logits if logits else None

    def pad(self, sequences: Sequence[Tokens], side: str = "right") -> tuple[torch.Tensor, torch.Tensor]:
        """Return tokens and their mask, both (B, longest)."""
        rows = [torch.tensor(sequence, dtype=torch.int64) for sequence in sequences]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, True, -1, side).to(self.model.device)
        padding = getattr(self.model.config, "pad_token_id", None) or 0
        return tokens.masked_fill(tokens < 0, padding), tokens >= 0

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.model.device)


class Seq2SeqReading:
    def __init__(self, network: GenericNetwork, sources: Sequence[Tokens]) -> None:
        self._network = network
        self._tokens, self._mask = network.pad(sources)
        self._states = network.model.get_encoder()(input_ids=self._tokens, attention_mask=self._mask.long())[0]
        self.vectors = _mean(self._states, self._mask)
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._sentences = np.arange(len(sources))
        self._inputs = self._source(self._sentences)

    def _source(self, sentences: np.ndarray) -> dict[str, Any]:
        rows = self._network.tensor(sentences)
        # FSMT builds its causal mask only if it is given the source tokens too.
        inputs = {"input_ids": self._tokens[rows], "attention_mask": self._mask[rows].long()}
        return inputs | {"encoder_outputs": (self._states[rows],)}

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, torch.Tensor | None]:
        tokens, mask = self._network.pad(inputs)
        keys, scores = self._network.forward(logits, decoder_input_ids=tokens, **self._inputs)
        return keys[mask], scores[mask].float() if logits else None

    def step(self, tokens: np.ndarray, parents: np.ndarray, sentences: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        order = self._network.tensor(parents)
        self._cache.self_attention_cache.reorder_cache(order)
        if not np.array_equal(sentences, self._sentences):  # Beams of one sentence hold equal copies.
            self._cache.cross_attention_cache.reorder_cache(order)
            self._sentences, self._inputs = sentences, self._source(sentences)
        last = self._network.tensor(tokens)[:, None]
        keys, logits = self._network.forward(True, self._cache, decoder_input_ids=last, **self._inputs)
        return keys[:, -1], logits[:, -1].float()


class PromptReading:
    """A decoder-only model. Its source is the prompt less the last token, which is the first decoder input."""

    def __init__(self, network: GenericNetwork, sources: Sequence[Tokens]) -> None:
        self._network, self._cache = network, DynamicCache(config=network.model.config)
        tokens, mask = network.pad(sources, "left")
        self._mask = mask[:, :0]
        inputs = self._extend(tokens, mask) | {network.cache_name: self._cache}
        self.vectors = _mean(network.model.base_model(**inputs, use_cache=True)[0], mask)

    def _extend(self, tokens: torch.Tensor, mask: torch.Tensor) -> dict[str, Any]:
        self._mask = torch.cat([self._mask, mask], dim=1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        return {"input_ids": tokens, "attention_mask": self._mask.long(), "position_ids": positions}

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, torch.Tensor | None]:
        tokens, mask = self._network.pad(inputs)
        keys, scores = self._network.forward(logits, self._cache, **self._extend(tokens, mask))
        return keys[mask], scores[mask].float() if logits else None

    def step(self, tokens: np.ndarray, parents: np.ndarray, sentences: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        order, last = self._network.tensor(parents), self._network.tensor(tokens)[:, None]
        self._cache.reorder_cache(order)
        self._mask = self._mask[order]
        inputs = self._extend(last, torch.ones_like(last, dtype=torch.bool))
        keys, logits = self._network.forward(True, self._cache, **inputs)
        return keys[:, -1], logits[:, -1].float()


def _mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states.float().masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
