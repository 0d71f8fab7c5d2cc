"""Measuring the two shortcuts that a CPU takes, 8-bit products and screened logits, on a store's own pairs."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from translate.building import teaching
from translate.building.teaching import Lesson
from translate.decoding import batches
from translate.metadata import Precision, packed
from translate.models.devices import CPU, LARGE, usual_type
from translate.models.model import Model
from translate.networks.cpu.head import Head, Screen, Sketch
from translate.networks.cpu.matmul import BLOCK
from translate.networks.interface import Network
from translate.networks.logits import dense
from translate.networks.tuned import TunedNetwork

log = logging.getLogger("translate")
PAIRS = 64  # That `precision` looks at, at most.
_TOKENS, _AT_A_TIME = 512, 128  # Whose predictions are compared.
_MOST_DIVERGENCE = 0.05  # Nats a token.

_RANK = 3 / 8  # Of a state's size. A quarter misses five times as much in another domain.
_SMALLEST_HEAD = 2**22  # Weights. A smaller projection is not worth screening.
_STATES = 8  # For each dimension, from the pairs. Half as many more come from random text, which suits no one domain.
_RIDGE = 0.1  # Of the median variance, for directions that the sample lacks.
_MOST_MISSED = 0.02  # The probability, among a token's five best, that a screen may overlook.


@torch.inference_mode()
def precision(model: Model, pairs: Sequence[tuple[str, str]]) -> Precision | None:
    """int8, unless that moves the predictions for these pairs too far. None if the model is too large to try."""
    checkpoint, taught = model.checkpoint, teaching.first_lessons(model, pairs, _TOKENS)
    if not taught or (checkpoint.parameters > LARGE and (model.device != CPU or not checkpoint.tuned)):
        return None
    usual = usual_type(checkpoint.family, checkpoint.parameters, CPU)
    exact = list(_predictions(checkpoint.new_network(CPU, usual), taught))
    quick = checkpoint.network("int8") if model.device == CPU else checkpoint.new_network(CPU, torch.int8)
    sums = [
        (p.exp() * (p - q)).nansum() if not q.isnan().any() else torch.inf
        for p, q in zip(exact, _predictions(quick, taught), strict=True)
    ]
    divergence = float(sum(sums)) / sum(map(len, exact))
    if divergence <= _MOST_DIVERGENCE:
        return "int8"
    log.info("8 bits move this model's predictions by %.2g nats a token, so the store keeps to floats.", divergence)
    return "float32" if usual == torch.float32 else "bfloat16"


@torch.inference_mode()
def sketch(model: Model, pairs: Sequence[tuple[str, str]]) -> str | None:
    """A packed `Sketch`, if the model's projection is worth screening and the screen overlooks little."""
    checkpoint = model.checkpoint
    rank = round(_RANK * checkpoint.dim / BLOCK) * BLOCK
    if model.recipe.precision != "int8" or not (
        checkpoint.tuned and rank and checkpoint.dim * checkpoint.vocabulary >= _SMALLEST_HEAD
    ):
        return None
    network = checkpoint.network("int8") if model.device == CPU else checkpoint.new_network(CPU, torch.int8)
    assert isinstance(network, TunedNetwork) and isinstance(network.head, Head)
    taught = teaching.first_lessons(model, pairs, _STATES * checkpoint.dim + _TOKENS)
    held = teaching.first_lessons(model, pairs[: (len(pairs) + 1) // 2], _TOKENS)
    if not held:
        return None
    states = _states(network, taught[len(held) :] + _random(model, _STATES * checkpoint.dim // 2))
    fitted = _fitted(states, network.head, rank)
    missed = _missed(Screen(network.head, fitted), _states(network, held))
    return packed(fitted.rows) if missed <= _MOST_MISSED else None


def _predictions(network: Network, taught: Sequence[Lesson]) -> Iterator[torch.Tensor]:
    for batch in batches.by_length(teaching.sizes(taught), _AT_A_TIME):
        own = [taught[at] for at in batch]
        logits = teaching.force(network.read([lesson.source.tokens for lesson in own]), own, logits=True)[1]
        assert logits is not None
        yield dense(logits).log_softmax(1)


def _random(model: Model, tokens: int) -> list[Lesson]:
    """Texts of random tokens, each copied into its translation. Low ids, the common ones, come up more."""
    drawn = (model.checkpoint.vocabulary * np.random.default_rng(0).random((tokens // 16, 16)) ** 2).astype(np.int64)
    texts = [model.codec.decode([token for token in row if token not in model.codec.ends]) for row in drawn.tolist()]
    return teaching.lessons(model, [(text, text) for text in texts if text])


def _states(network: TunedNetwork, taught: Sequence[Lesson]) -> np.ndarray:
    def work(batch: list[int]) -> list[np.ndarray]:
        own = [taught[at] for at in batch]
        states = network.read([lesson.source.tokens for lesson in own]).states([lesson.inputs for lesson in own])[1]
        return np.split(states, np.cumsum([len(lesson.inputs) for lesson in own])[:-1])

    return np.concatenate(batches.in_batches(work, teaching.sizes(taught), teaching.SCORED_TOKENS, CPU))


def _fitted(states: np.ndarray, head: Head, rank: int) -> Sketch:
    """The directions in which these states move the logits most."""
    variances, axes = np.linalg.eigh(np.cov(states.T))
    spread = np.sqrt(variances.clip(0) + _RIDGE * np.median(variances) + 1e-9 * variances[-1] + 1e-30)
    moves = np.vstack(list(head.times(axes * spread, 1 + len(head.bias) // 32_768)), dtype=float)  # (tokens, D)
    strengths, best = (part[..., : -rank - 1 : -1] for part in np.linalg.eigh(moves.T @ moves))
    down, up = axes / spread @ best, axes * spread @ best
    balance = strengths.clip(1e-30) ** 0.25  # So that neither factor's 8 bits go to a few directions.
    balance *= np.sqrt(np.abs(up / balance).max() / np.abs(down * balance).max())  # And both fit float16.
    return Sketch(*(part.astype(np.float32) for part in (states.mean(0), down * balance, up / balance)))


def _missed(screen: Screen, states: np.ndarray) -> float:
    missed = 0.0
    for part in np.array_split(states, -(-len(states) // _AT_A_TIME)):
        chances, best = (each.numpy() for each in screen.head(part).softmax(1).topk(5))
        missed += chances[(best[:, :, None] != screen(part).tokens[:, None]).all(2)].sum()
    return missed / len(states)
