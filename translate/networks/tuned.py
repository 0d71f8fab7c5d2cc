"""The tuned step: one encoder-decoder Transformer over packed rows, with no padding.

The self-attention cache is only ever appended to. A beam is a list of cache rows, so reordering beams copies
indices, and all beams of a sentence read one cross-attention memory.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from . import weights
from .interface import Tokens
from .operators import CpuOperators, Sight, TorchOperators
from .weights import Layer, Stack

# Given a layer's number and its normalised input, returns the keys and values to attend to.
Recall = Callable[[int, torch.Tensor], torch.Tensor]


class TunedNetwork:
    def __init__(self, model: Any, longest: int, int8: bool = False, ops: TorchOperators | None = None) -> None:
        if ops is None and model.device.type == "cpu":
            ops = CpuOperators(weights.head_size(model.config), int8)
        self.ops = ops or TorchOperators(model.device, model.dtype)
        self.encoder, self.decoder, self.head = weights.read(model, self.ops, longest)

    def read(self, sources: Sequence[Tokens]) -> "TunedReading":
        return TunedReading(self, sources)


class TunedReading:
    def __init__(self, network: TunedNetwork, sources: Sequence[Tokens]) -> None:
        self._ops, self._decoder, self._head = network.ops, network.decoder, network.head
        tokens, self._source = _pack(sources)
        self._lengths = np.array([len(source) for source in sources])
        self.states = self._run(network.encoder, tokens, self._source)[1]  # (source tokens, D)
        self.vectors = torch.stack([part.mean(0) for part in self.states.float().split(self._lengths.tolist())])
        self._memory = [layer.cross.memory(self.states) for layer in self._decoder.layers if layer.cross]
        self._past = np.zeros((len(sources), 0), np.int64)  # (R, steps) cache rows of each beam
        self._cache: list[torch.Tensor] = []  # Per layer, (capacity, 2 I)
        self._used = 0
        self._logits = self._ops.empty(0, 0)

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, torch.Tensor | None]:
        tokens, sight = _pack(inputs)
        causal = sight._replace(counts=sight.positions + 1)
        keys, states = self._run(self._decoder, tokens, causal, sight.groups, keys_only=not logits)
        return keys, self._head(states).float() if logits else None

    def step(self, tokens: np.ndarray, parents: np.ndarray, sentences: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        rows, steps = np.arange(len(tokens)), self._past.shape[1]
        fresh = self._reserve(len(rows))
        self._past = np.concatenate([self._past[parents], (fresh.start + rows)[:, None]], axis=1)
        sight = Sight(self._past, rows, np.full(len(rows), steps + 1), np.full(len(rows), steps))

        def recall(number: int, x: torch.Tensor) -> torch.Tensor:
            self._decoder.layers[number].own.memory(x, out=self._cache[number][fresh])
            return self._cache[number]

        queries, states = self._run(self._decoder, tokens, sight, sentences, recall)
        if len(rows) > len(self._logits):  # Reused: mapping so much memory afresh each step is slow.
            self._logits = self._head(states)
            return queries, self._logits.float()
        return queries, self._head(states, out=self._logits[: len(rows)]).float()

    def _reserve(self, rows: int) -> slice:
        """Make room for `rows` more cache rows."""
        used, self._used = self._used, self._used + rows
        if not self._cache or self._used > len(self._cache[0]):
            capacity = max(2 * self._used, 8 * int(self._lengths.sum()))  # Seldom outgrown at beam 5.
            grown = [self._ops.empty(capacity, 2 * self._decoder.inner) for _ in self._decoder.layers]
            for new, old in zip(grown, self._cache, strict=False):
                new[:used] = old[:used]
            self._cache = grown
        return slice(used, self._used)

    def _run(
        self,
        stack: Stack,
        tokens: np.ndarray,
        sight: Sight,
        sentences: np.ndarray | None = None,
        recall: Recall | None = None,
        keys_only: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the input of the last feed-forward block, and the stack's output."""
        x = self._embed(stack, tokens, sight.positions)
        own = self._ops.attention(sight, stack.heads, stack.bias)
        if sentences is not None:
            source = Sight(self._source.table, sentences, self._lengths[sentences], sight.positions)
            cross = self._ops.attention(source, stack.heads, None)
        pre = stack.pre_norm
        for number, layer in enumerate(stack.layers):
            h = layer.own.norm(x) if pre else x
            memory = recall(number, h) if recall else layer.own.memory(h)
            x = layer.own.output(own(layer.own.query(h), memory), residual=x)
            x = x if pre else layer.own.norm(x)
            if layer.cross:
                h = layer.cross.norm(x) if pre else x
                x = layer.cross.output(cross(layer.cross.query(h), self._memory[number]), residual=x)
                x = x if pre else layer.cross.norm(x)
            keys = layer.norm(x) if pre else x
            if keys_only and layer is stack.layers[-1]:
                return keys, x
            x = layer.down(_hidden(layer, keys), residual=x)
            x = x if pre else layer.norm(x)
        return keys, stack.last_norm(x) if stack.last_norm else x

    def _embed(self, stack: Stack, tokens: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        x = stack.embedding.index_select(0, self._ops.tensor(tokens))
        if stack.positions is not None:
            x = stack.positions.index_select(0, self._ops.tensor(positions)).add_(x, alpha=stack.scale)
        return stack.first_norm(x) if stack.first_norm else x


def _hidden(layer: Layer, x: torch.Tensor) -> torch.Tensor:
    hidden = layer.activation(layer.up(x)) if layer.activation else layer.up(x, relu=True)
    return hidden.mul_(layer.gate(x)) if layer.gate else hidden


def _pack(sequences: Sequence[Tokens]) -> tuple[np.ndarray, Sight]:
    """Lay sequences end to end; each row sees the whole of its own."""
    lengths = np.array([len(sequence) for sequence in sequences])
    starts = np.cumsum(lengths) - lengths
    groups = np.repeat(np.arange(len(lengths)), lengths)
    index = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    tokens = np.fromiter(itertools.chain.from_iterable(sequences), np.int64)
    return tokens, Sight(index, groups, lengths[groups], np.arange(len(groups)) - starts[groups])
