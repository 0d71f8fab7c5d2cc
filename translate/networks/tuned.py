"""The tuned step: one Transformer, with or without an encoder, over packed rows with no padding.

A beam is a list of cache rows, so reordering beams copies indices, and all beams of a sentence read one copy of its
source's keys and values.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from translate.models.tensors import Tensors

from . import weights
from .attention import Sight
from .cache import Cache
from .cpu.head import Head, Screen, Sketch
from .interface import Reading, Tokens
from .logits import Logits
from .operators import Array, TorchOperators
from .transfers import Upload
from .weights import Layer, Stack

_ROWS_PER_SOURCE_TOKEN = 4  # Of the self-attention cache. Seldom outgrown at beam 5, since beams share their past.


class _Context(NamedTuple):
    """What one kind of attention reads."""

    sight: Sight
    # Given a layer's number and, for self-attention, its new keys and values, returns those that `sight` indexes.
    pool: Callable[[int, Array], Array]


class TunedNetwork:
    def __init__(self, config: Any, tensors: Tensors, ops: TorchOperators, longest: int) -> None:
        self.ops, self.dim, self.pads = ops, config.hidden_size, bool(ops.cache.block)
        self.head: Callable[[Array], Logits]
        self.encoder, self.decoder, self.head = weights.read(config, tensors, ops, longest)

    def read(self, sources: Sequence[Tokens]) -> "EncoderReading | PromptReading":
        return (EncoderReading if self.encoder else PromptReading)(self, sources)

    def stepper(self) -> "TunedStepper":
        return TunedStepper(self)

    def screened(self, sketch: Sketch) -> "TunedNetwork":
        """A twin that shares these weights."""
        assert isinstance(self.head, Head)
        twin = copy.copy(self)
        twin.head = Screen(self.head, sketch)
        return twin

    def cache(self, kind: type[Cache]) -> Cache:
        return kind(self.ops, len(self.decoder.layers), self.decoder.width)

    def run(
        self,
        stack: Stack,
        tokens: np.ndarray,
        own: _Context,
        source: _Context | None = None,
        keys_only: bool = False,
        upload: Upload | None = None,
    ) -> tuple[Array, Array]:
        """Return the input of the last feed-forward block, and the stack's output."""
        ops, pre, upload = self.ops, stack.pre_norm, upload or self.ops.upload()
        attend_own = ops.attention(own.sight, stack.heads, stack.bias, upload)
        attend_source = source and ops.attention(source.sight, stack.heads, None, upload)
        placed = upload.add(tokens), upload.add(own.sight.positions)
        x, positions = stack.embedding(placed[0](), stack.scale), placed[1]()
        x = x + stack.positions(positions) if stack.positions else x
        x = stack.first_norm(x) if stack.first_norm else x
        for number, layer in enumerate(stack.layers):
            block = layer.attentions[0]
            h = block.norm(x) if pre else x
            queries, entries = block.query(h), block.entries(h)
            if stack.angles is not None:
                ops.turn(queries, stack.heads, stack.angles, positions)
                ops.turn(entries, stack.width // (4 * stack.angles.shape[2]), stack.angles, positions)
            x = block.output(attend_own(queries, own.pool(number, entries)), residual=x)
            x = x if pre else block.norm(x)
            if source and attend_source:
                block = layer.attentions[1]
                queries = block.query(block.norm(x) if pre else x)
                x = block.output(attend_source(queries, source.pool(number, None)), residual=x)
                x = x if pre else block.norm(x)
            keys = layer.norm(x) if pre else x
            if keys_only and layer is stack.layers[-1]:
                return keys, x
            x = layer.down(_hidden(layer, keys), residual=x)
            x = x if pre else layer.norm(x)
        return keys, stack.last_norm(x) if stack.last_norm else x

    def extend(
        self,
        past: Cache,
        groups: np.ndarray,
        tokens: np.ndarray,
        source: _Context | None,
        upload: Upload,
        keys_only: bool = False,
    ) -> tuple[Array, Array]:
        """`run` the decoder on further tokens of these cached sequences, which ascend and may repeat."""
        positions = past.lengths[groups] + np.arange(len(groups)) - groups.searchsorted(groups)
        fresh = upload.add(past.extend(groups))

        def remember(number: int, entries: Array) -> Array:
            self.ops.scatter(past.layers[number], fresh(), entries)
            return past.layers[number]

        own = _Context(Sight(past.table, groups, positions + 1, positions, past.block), remember)
        return self.run(self.decoder, tokens, own, source, keys_only, upload)


class _Reading:
    network: TunedNetwork

    def states(self, inputs: Sequence[Tokens], keys_only: bool = False) -> tuple[Array, Array]:
        """Teacher-force the decoder; return its keys and its output, packed."""
        raise NotImplementedError

    def force(self, inputs: Sequence[Tokens], logits: bool = False) -> tuple[torch.Tensor, Logits | None]:
        keys, states = self.states(inputs, keys_only=not logits)
        return self.network.ops.tensor(keys), self.network.head(states) if logits else None


class EncoderReading(_Reading):
    def __init__(self, network: TunedNetwork, sources: Sequence[Tokens]) -> None:
        assert network.encoder
        self.network, self.lengths = network, np.array([len(source) for source in sources])
        tokens, self.sight = _pack(sources)
        self.encoded = network.run(network.encoder, tokens, self._uncached(self.sight))[1]  # (tokens, D)

    @property
    def vectors(self) -> torch.Tensor:
        return _means(self.network.ops.tensor(self.encoded), self.lengths)

    def entries(self, number: int) -> Array:
        """The sources' keys and values for a layer of the decoder."""
        return self.network.decoder.layers[number].attentions[1].entries(self.encoded)

    def states(self, inputs: Sequence[Tokens], keys_only: bool = False) -> tuple[Array, Array]:
        network, (tokens, sight) = self.network, _pack(inputs)
        own = self._uncached(sight._replace(counts=sight.positions + 1))
        whole = sight._replace(table=self.sight.table, counts=self.lengths[sight.groups])
        source = _Context(whole, lambda number, _: network.ops.pooled(self.entries(number)))
        return network.run(network.decoder, tokens, own, source, keys_only)

    def _uncached(self, sight: Sight) -> _Context:
        ops = self.network.ops
        return _Context(sight, lambda _, entries: ops.pooled(entries))


class PromptReading(_Reading):
    """A source is the prompt less its last token. What all prompts of a batch begin with is read once."""

    def __init__(self, network: TunedNetwork, sources: Sequence[Tokens]) -> None:
        self.network, self.past, self.lengths = network, network.cache(Cache), np.array(list(map(len, sources)))
        alike = itertools.takewhile(lambda tokens: len(set(tokens)) == 1, zip(*sources, strict=False))
        common = [tokens[0] for tokens in alike][: self.lengths.min() - 1] if len(sources) > 1 else []
        self.past.open(self.lengths.sum(keepdims=True))
        states = [network.ops.tensor(self.states([common])[1])] if common else []
        self.past.keep(np.zeros(len(sources), np.int64))
        own = network.ops.tensor(self.states([source[len(common) :] for source in sources])[1])
        parts = own.split((self.lengths - len(common)).tolist())
        self.vectors = _means(torch.cat([each for part in parts for each in (*states, part)]), self.lengths)

    def states(self, inputs: Sequence[Tokens], keys_only: bool = False) -> tuple[Array, Array]:
        tokens, sight = _pack(inputs)
        return self.network.extend(self.past, sight.groups, tokens, None, self.network.ops.upload(), keys_only)


class TunedStepper:
    def __init__(self, network: TunedNetwork) -> None:
        self._network, self.past, self.sources = network, *(network.cache(network.ops.cache) for _ in range(2))
        self._source_of = np.zeros(0, np.int64)  # (R,) ascending

    def admit(self, reading: Reading) -> None:
        if isinstance(reading, PromptReading):
            self.past.adopt(reading.past, _ROWS_PER_SOURCE_TOKEN * int(np.ptp(reading.lengths) + 16))
            return
        assert isinstance(reading, EncoderReading)
        first, count, ops = len(self.sources.lengths), len(reading.lengths), self._network.ops
        self._source_of = np.append(self._source_of, first + np.arange(count))
        self.sources.open(reading.lengths)
        rows = ops.upload().add(self.sources.extend(first + reading.sight.groups))()
        for number, layer in enumerate(self.sources.layers):
            ops.scatter(layer, rows, reading.entries(number))
        self.past.open(_ROWS_PER_SOURCE_TOKEN * reading.lengths)

    def upload(self) -> Upload:
        return self._network.ops.upload()

    def step(self, tokens: np.ndarray, upload: Upload | None = None) -> tuple[torch.Tensor, Logits]:
        network, sources, source = self._network, self.sources, None
        if network.encoder:
            whole = Sight(
                sources.table, self._source_of, sources.lengths[self._source_of], self.past.lengths, sources.block
            )
            source = _Context(whole, lambda number, _: sources.layers[number])
        queries, states = network.extend(self.past, np.arange(len(tokens)), tokens, source, upload or self.upload())
        return network.ops.tensor(queries), network.head(states)

    def keep(self, rows: np.ndarray) -> None:
        self.past.keep(rows)
        if self._network.encoder:
            self._source_of = self._source_of[rows]
            if len(set(self._source_of.tolist())) < len(self.sources.lengths):
                live, self._source_of = np.unique(self._source_of, return_inverse=True)
                self.sources.keep(live)


def _hidden(layer: Layer, x: Array) -> Array:
    hidden = layer.activation(layer.up(x)) if layer.activation else layer.up(x, relu=True)
    if layer.gate:
        hidden *= layer.gate(x)
    return hidden


def _means(states: torch.Tensor, lengths: np.ndarray) -> torch.Tensor:
    return torch.stack([part.mean(0) for part in states.float().split(lengths.tolist())])


def _pack(sequences: Sequence[Tokens]) -> tuple[np.ndarray, Sight]:
    """Lay sequences end to end; each row sees the whole of its own."""
    lengths = np.array([len(sequence) for sequence in sequences])
    starts = np.cumsum(lengths) - lengths
    groups = np.repeat(np.arange(len(lengths)), lengths)
    index = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
    tokens = np.fromiter(itertools.chain.from_iterable(sequences), np.int64)
    return tokens, Sight(index, groups, lengths[groups], np.arange(len(groups)) - starts[groups])
