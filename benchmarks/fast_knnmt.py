"""Fast kNN-MT (Meng et al. 2022) as a baseline, on kvstore's public API.

For each input token it takes the c nearest occurrences of the same source token by encoder state, follows word
alignments to target tokens, and searches only those. Alignment is IBM Model 1 on subword tokens with a prior
for the diagonal, as in fast_align: each target token links to its likeliest source token.
"""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kvstore
from translate.building import sampling, teaching
from translate.decoding import batches
from translate.models.model import Model
from translate.retrieval.matches import Choice
from translate.retrieval.memory import Memory
from translate.retrieval.subsets import FetchedKeys, Subsets

C = 512


def align(sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """For each pair, the source position of every target token."""
    cells, priors = [], []
    for source, target in zip(sources, targets, strict=True):
        cells.append((np.array(source) << 32 | np.array(target)[:, None]).ravel())
        gap = np.linspace(0, 1, len(target))[:, None] - np.linspace(0, 1, len(source))
        priors.append(np.exp(-4 * np.abs(gap)).ravel())
    links, link = np.unique(np.concatenate(cells), return_inverse=True)
    widths = np.repeat([len(source) for source in sources], [len(target) for target in targets])
    owner, prior, chance = (np.repeat(np.arange(len(widths)), widths), np.concatenate(priors), np.ones(len(links)))
    for _ in range(5):
        shares = chance[link] * prior
        counts = np.bincount(link, shares / np.bincount(owner, shares)[owner])
        chance = counts / np.bincount(links >> 32, counts)[links >> 32]
    scores = np.split(chance[link] * prior, np.cumsum([len(cell) for cell in cells])[:-1])
    return [score.reshape(len(target), -1).argmax(1) for score, target in zip(scores, targets, strict=True)]


def _states(model: Model, sources: Sequence[list[int]]) -> list[tuple[list[int], torch.Tensor]]:
    """Each source's tokens and encoder states, less the prompt."""
    skip = len(model.codec.sources([""])[0].tokens) - 1

    def work(batch: list[int]) -> list[tuple[list[int], torch.Tensor]]:
        reading: Any = model.network().read([sources[i] for i in batch])
        states = reading.network.ops.tensor(reading.encoded).split([len(sources[i]) for i in batch])
        return [(sources[i][skip:], own[skip:]) for i, own in zip(batch, states, strict=True)]

    return batches.in_batches(work, [len(source) for source in sources], model.batch_tokens, model.device)


def build(folder: Path, model: Model, float16: Path, quantizer: kvstore.Quantizer | None) -> None:
    """Two stores: source states by token type, and target keys by the source occurrence that they link to."""
    with kvstore.Store.open(float16) as store:
        pairs = list(store)
    lessons = teaching.lessons(model, [(pair.text["source"], pair.text["target"]) for pair in pairs])
    lessons = [lesson for lesson in lessons if len(lesson.values) == len(pairs[lesson.pair].values)]
    encoded = _states(model, [lesson.source.tokens for lesson in lessons])
    links = align([tokens for tokens, _ in encoded], [lesson.values for lesson in lessons])
    types, number = collections.defaultdict(list), 0
    with (
        kvstore.Store.create(folder / "targets", model.checkpoint.dim, quantizer) as targets,
        targets.writer() as writer,
    ):
        for lesson, (tokens, states), link in zip(lessons, encoded, links, strict=True):
            link[-1], pair = len(tokens) - 1, pairs[lesson.pair]  # The end links to the end.
            for position in np.unique(link):
                writer.put(str(number := number + 1), pair.keys[link == position], pair.values[link == position])
                types[tokens[position]].append((states[position], number))
    sample = torch.cat([states for _, states in encoded[:: max(1, len(encoded) // 1000)]]).numpy()
    source_quantizer = sampling.train_quantizer(sample, sampling.AUTO)
    with (
        kvstore.Store.create(folder / "sources", sample.shape[1], source_quantizer) as sources,
        sources.writer() as writer,
    ):
        for token, found in types.items():
            writer.put(str(token), torch.stack([state for state, _ in found]), [number for _, number in found])


class FastMemory(Memory):
    def __init__(self, folder: Path, model: Model, like: Memory) -> None:
        super().__init__(like.view, like.settings, like.device)
        self._model = model
        self._sources, self._targets = (kvstore.Store.open(folder / name) for name in ("sources", "targets"))

    def choose(self, texts: Sequence[str], vectors: np.ndarray, exclude: Any = None) -> list[Choice]:
        choices, sources = [], [self.model.piece(text).source for text in texts]
        for tokens, states in _states(self.model, [source.tokens for source in sources]):
            types = self._sources.fetch([[str(token)] if str(token) in self._sources else [] for token in tokens])
            found = types.search(states[:, None], C).values.unique()
            choices.append(Choice(list(map(str, found[found >= 0].tolist())), [], 1.0))
        return choices

    def fetch(self, choices: Sequence[Choice], pieces: Any, limit: int | None = None) -> Subsets:
        keys = FetchedKeys(self._targets.fetch([choice.ids for choice in choices]))
        return Subsets(keys, choices, np.ones(len(choices), np.float32), self.mixer, self.settings.k)
