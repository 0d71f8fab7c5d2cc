"""The generic step: a Hugging Face module's own forward, with a hook on its key layer."""

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import Cache, DynamicCache, EncoderDecoderCache, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from translate.models.devices import LARGE
from translate.models.families import family_of

from .interface import Reading, Tokens
from .operators import CpuOperators, Operator
from .transfers import Upload


class _Enough(Exception):
    """Ends a forward pass whose keys are all that is wanted."""


class KeyHook:
    """While open, keeps the key layer's latest input as (batch, time, D). It ignores other threads' calls."""

    def __init__(self, module: PreTrainedModel, layer: str, stop: bool = False) -> None:
        self.keys = torch.empty(0)
        self._time_first, self._stop = family_of(module.config).time_first, stop
        self._thread = threading.get_ident()
        self._handle = module.get_submodule(layer).register_forward_pre_hook(self._see)

    def _see(self, layer: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> None:
        if threading.get_ident() == self._thread:
            self.keys = args[0].transpose(0, 1) if self._time_first else args[0]
            if self._stop:
                raise _Enough

    def close(self) -> None:
        self._handle.remove()


def packed(module: PreTrainedModel, int8: bool = False) -> PreTrainedModel:
    """On a CPU, a twin of the module whose linear layers use our matrix product. Elsewhere the module itself,
    as also where it is large, since packing copies the weights."""
    if module.device.type != "cpu" or module.dtype != torch.float32 or module.num_parameters() > LARGE:
        return module
    twin = copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
    for layer in twin.modules():
        if isinstance(layer, torch.nn.Linear | Conv1D):
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            linear = CpuOperators(int8).linear(weight, layer.bias)
            layer.forward = functools.partial(_by_rows, linear)  # type: ignore[method-assign]
    return twin


def _by_rows(linear: Operator, x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(linear(x.flatten(0, -2).contiguous().numpy())).unflatten(0, x.shape[:-1])


class GenericNetwork:
    pads = True

    def __init__(self, module: PreTrainedModel, key_layer: str) -> None:
        self.module, self._key_layer = module, key_layer
        self.cache_name = "cache" if "cache" in inspect.signature(module.forward).parameters else "past_key_values"

    def read(self, sources: Sequence[Tokens]) -> "Seq2SeqReading | PromptReading":
        return (Seq2SeqReading if self.module.config.is_encoder_decoder else PromptReading)(self, sources)

    def stepper(self) -> "GenericStepper":
        return GenericStepper(self.module.device)

    def forward(self, logits: bool, cache: Cache | None = None, **inputs: Any) -> tuple[torch.Tensor, Any]:
        """Return keys (batch, time, D) and, if asked, logits (batch, time, V)."""
        hook = KeyHook(self.module, self._key_layer, stop=not logits)
        with contextlib.closing(hook), contextlib.suppress(_Enough):
            output = self.module(**inputs, **{self.cache_name: cache}, use_cache=cache is not None)
        return hook.keys, output.logits if logits else None

    def pad(self, sequences: Sequence[Tokens], side: str = "right") -> tuple[torch.Tensor, torch.Tensor]:
        """Return tokens and their mask, both (B, longest)."""
        rows = [torch.tensor(sequence, dtype=torch.int64) for sequence in sequences]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, True, -1, side).to(self.module.device)
        padding = getattr(self.module.config, "pad_token_id", None) or 0
        return tokens.masked_fill(tokens < 0, padding), tokens >= 0

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.module.device)


class Seq2SeqReading:
    def __init__(self, network: GenericNetwork, sources: Sequence[Tokens]) -> None:
        self._network = network
        self._tokens, self._mask = network.pad(sources)
        self._states = network.module.get_encoder()(input_ids=self._tokens, attention_mask=self._mask.long())[0]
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

    def keep(self, rows: np.ndarray) -> None:
        order, sentences = self._network.tensor(rows), self._sentences[rows]
        self._cache.self_attention_cache.reorder_cache(order)
        if not np.array_equal(sentences, self._sentences):  # Beams of one sentence hold equal copies.
            self._cache.cross_attention_cache.reorder_cache(order)
            self._sentences, self._inputs = sentences, self._source(sentences)

    def step(self, tokens: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        last = self._network.tensor(tokens)[:, None]
        keys, logits = self._network.forward(True, self._cache, decoder_input_ids=last, **self._inputs)
        return keys[:, -1], logits[:, -1].float()


class PromptReading:
    """A decoder-only checkpoint. Its source is the prompt less the last token, which is the first decoder input."""

    def __init__(self, network: GenericNetwork, sources: Sequence[Tokens]) -> None:
        self._network, self._cache = network, DynamicCache(config=network.module.config)
        tokens, mask = network.pad(sources, "left")
        self._mask = mask[:, :0]
        inputs = self._extend(tokens, mask) | {network.cache_name: self._cache}
        self.vectors = _mean(network.module.base_model(**inputs, use_cache=True)[0], mask)

    def _extend(self, tokens: torch.Tensor, mask: torch.Tensor) -> dict[str, Any]:
        self._mask = torch.cat([self._mask, mask], dim=1)
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        return {"input_ids": tokens, "attention_mask": self._mask.long(), "position_ids": positions}

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, torch.Tensor | None]:
        tokens, mask = self._network.pad(inputs)
        keys, scores = self._network.forward(logits, self._cache, **self._extend(tokens, mask))
        return keys[mask], scores[mask].float() if logits else None

    def keep(self, rows: np.ndarray) -> None:
        order = self._network.tensor(rows)
        self._cache.reorder_cache(order)
        self._mask = self._mask[order]

    def step(self, tokens: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        last = self._network.tensor(tokens)[:, None]
        inputs = self._extend(last, torch.ones_like(last, dtype=torch.bool))
        keys, logits = self._network.forward(True, self._cache, **inputs)
        return keys[:, -1], logits[:, -1].float()


class GenericStepper:
    """A Hugging Face cache has one length, so each admitted reading keeps its own and gets its own forward pass."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._readings: list[tuple[Seq2SeqReading | PromptReading, slice]] = []  # Each with its rows.

    def admit(self, reading: Reading) -> None:
        assert isinstance(reading, Seq2SeqReading | PromptReading)
        start = self._readings[-1][1].stop if self._readings else 0
        self._readings.append((reading, slice(start, start + len(reading.vectors))))

    def upload(self) -> Upload:
        return Upload(self._device)

    def step(self, tokens: np.ndarray, upload: Upload | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        queries, logits = zip(*(reading.step(tokens[own]) for reading, own in self._readings), strict=True)
        return (queries[0], logits[0]) if len(queries) == 1 else (torch.cat(queries), torch.cat(logits))

    def keep(self, rows: np.ndarray) -> None:
        kept = []
        for reading, own in self._readings:
            if len(at := np.flatnonzero((rows >= own.start) & (rows < own.stop))):
                reading.keep(rows[at] - own.start)
                kept.append((reading, slice(at[0], at[-1] + 1)))
        self._readings = kept


def _mean(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states.float().masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)
