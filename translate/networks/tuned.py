"""The tuned step: one encoder-decoder Transformer over packed rows, with no padding.

A beam is a list of cache rows, so reordering beams copies indices, and all beams of a sentence read one copy of its
source's keys and values.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from . import weights
from .cache import Cache
from .interface import Reading, Tokens
from .operators import CpuOperators, Sight, TorchOperators
from .weights import Layer, Stack

_ROWS_PER_SOURCE_TOKEN = 4  # Of the self-attention cache. Seldom outgrown at beam 5, since beams share their past.


class _Context(NamedTuple):
    """What one kind of attention reads."""

    sight: Sight
    # Given a layer's number and its normalised input, returns the keys and values that `sight` indexes.
    entries: Callable[[int, torch.Tensor], torch.Tensor]


class TunedNetwork:
    def __init__(
        self, module: PreTrainedModel, longest: int, *, int8: bool = False, ops: TorchOperators | None = None
    ) -> None:
        if ops is None and module.device.type == "cpu":
            ops = CpuOperators(weights.head_size(module.config), int8)
        self.ops = ops or TorchOperators(module.device, module.dtype)
        self.encoder, self.decoder, self.head = weights.read(module, self.ops, longest)

    def read(self, sources: Sequence[Tokens]) -> "TunedReading":
        return TunedReading(self, sources)

    def stepper(self) -> "TunedStepper":
        return TunedStepper(self)

    def run(
        self, stack: Stack, tokens: np.ndarray, own: _Context, source: _Context | None = None, keys_only: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the input of the last feed-forward block, and the stack's output."""
        x, pre = self._embed(stack, tokens, own.sight.positions), stack.pre_norm
        attentions = [(self.ops.attention(own.sight, stack.heads, stack.bias), own.entries)]
        if source:
            attentions.append((self.ops.attention(source.sight, stack.heads, None), source.entries))
        for number, layer in enumerate(stack.layers):
            for block, (attend, entries) in zip(layer.attentions, attentions, strict=True):
                h = block.norm(x) if pre else x
                x = block.output(attend(block.query(h), entries(number, h)), residual=x)
                x = x if pre else block.norm(x)
            keys = layer.norm(x) if pre else x
            if keys_only and layer is stack.layers[-1]:
                return keys, x
            x = layer.down(_hidden(layer, keys), residual=x)
            x = x if pre else layer.norm(x)
        return keys, stack.last_norm(x) if stack.last_norm else x

    def _embed(self, stack: Stack, tokens: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        x = stack.embedding.index_select(0, self.ops.tensor(tokens))
        if stack.positions is not None:
            x = stack.positions.index_select(0, self.ops.tensor(positions)).add_(x, alpha=stack.scale)
        return stack.first_norm(x) if stack.first_norm else x


class TunedReading:
    def __init__(self, network: TunedNetwork, sources: Sequence[Tokens]) -> None:
        self._network, self.lengths = network, np.array([len(source) for source in sources])
        tokens, self.sight = _pack(sources)
        self.states = network.run(network.encoder, tokens, _uncached(network.encoder, self.sight))[1]  # (tokens, D)
        self.vectors = torch.stack([part.mean(0) for part in self.states.float().split(self.lengths.tolist())])

    def entries(self, number: int) -> torch.Tensor:
        """The sources' keys and values for a layer of the decoder."""
        return self._network.decoder.layers[number].attentions[1].entries(self.states)

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, torch.Tensor | None]:
        network, (tokens, sight) = self._network, _pack(inputs)
        own = _uncached(network.decoder, sight._replace(counts=sight.positions + 1))
        whole = sight._replace(table=self.sight.table, counts=self.lengths[sight.groups])
        source = _Context(whole, lambda number, _: self.entries(number))
        keys, states = network.run(network.decoder, tokens, own, source, keys_only=not logits)
        return keys, network.head(states).float() if logits else None


class TunedStepper:
    def __init__(self, network: TunedNetwork) -> None:
        self._network, decoder = network, network.decoder
        self.past, self.sources = (Cache(network.ops, len(decoder.layers), 2 * decoder.inner) for _ in range(2))
        self._source_of = np.zeros(0, np.int64)  # (R,) ascending
        self._logits = network.ops.empty(0, 0)

    def admit(self, reading: Reading) -> None:
        assert isinstance(reading, TunedReading)
        first, count = len(self.sources.lengths), len(reading.lengths)
        self._source_of = np.append(self._source_of, first + np.arange(count))
        self.sources.open(count)
        rows = self.sources.extend(first + reading.sight.groups)
        for number, layer in enumerate(self.sources.layers):
            self._network.ops.scatter(layer, rows, reading.entries(number))
        self.past.open(count)
        self.past.reserve(_ROWS_PER_SOURCE_TOKEN * len(rows))

    def step(self, tokens: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        network, past, sources = self._network, self.past, self.sources
        rows, positions = np.arange(len(tokens)), past.lengths
        fresh = past.extend(rows)

        def remember(number: int, x: torch.Tensor) -> torch.Tensor:
            network.ops.scatter(past.layers[number], fresh, network.decoder.layers[number].attentions[0].entries(x))
            return past.layers[number]

        own = _Context(Sight(past.table, rows, past.lengths, positions), remember)
        whole = Sight(sources.table, self._source_of, sources.lengths[self._source_of], positions)
        queries, states = network.run(network.decoder, tokens, own, _Context(whole, lambda n, _: sources.layers[n]))
        if len(rows) > len(self._logits):  # Reused: mapping so much memory afresh each step is slow.
            self._logits = network.head(states)
            return queries, self._logits.float()
        return queries, network.head(states, out=self._logits[: len(rows)]).float()

    def keep(self, rows: np.ndarray) -> None:
        self.past.keep(rows)
        self._source_of = self._source_of[rows]
        if len(set(self._source_of.tolist())) < len(self.sources.lengths):
            live, self._source_of = np.unique(self._source_of, return_inverse=True)
            self.sources.keep(live)


def _uncached(stack: Stack, sight: Sight) -> _Context:
    return _Context(sight, lambda number, x: stack.layers[number].attentions[0].entries(x))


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
