"""Teacher forcing: pairs of text to keys, values and sentence vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from translate.decoding import batches
from translate.decoding.scores import Scores
from translate.models.codec import Source
from translate.models.model import Model
from translate.networks.interface import Reading, Tokens
from translate.networks.logits import Logits
from translate.text.steps import stored_sentences

SCORED_TOKENS = 768  # In a batch with logits, which have a row for every token.
_CHARS_PER_TOKEN = 64  # No vocabulary reaches this, so longer text need not be tokenized to know its fate.


class Lesson(NamedTuple):
    """A source and target that fit the model."""

    pair: int  # Which of the given pairs it comes from.
    text: str
    source: Source
    values: Tokens
    inputs: Tokens  # What the decoder is fed.

    @classmethod
    def of(cls, model: Model, pair: int, text: str, source: Source, values: Tokens) -> "Lesson":
        return cls(pair, text, source, values, source.prefix + model.codec.alphabet.tokens(values[:-1]))


class Encoding(NamedTuple):
    keys: np.ndarray  # (T, D)
    values: np.ndarray  # (T,)
    vector: np.ndarray


def lessons(model: Model, pairs: Sequence[tuple[str, str]]) -> list[Lesson]:
    """Treat the pairs as queries will be treated, and tokenize them. A pair that does not fit is left out whole."""
    codec, limits = model.codec, model.checkpoint
    parts = [(i, source, target) for i, pair in enumerate(pairs) for source, target in _sentence_pairs(model, *pair)]
    unfit = {i for i, *texts in parts if max(map(len, texts)) > _CHARS_PER_TOKEN * limits.target_limit}
    parts = [part for part in parts if part[0] not in unfit]
    seen = [model.masker.mask_pair(source, target) if model.masker else (source, target) for _, source, target in parts]
    tokenized = zip(parts, codec.sources([s for s, _ in seen]), codec.targets([t for _, t in seen]), strict=True)
    made = [Lesson.of(model, i, text, source, values) for (i, text, _), source, values in tokenized]
    unfit = {m.pair for m in made if len(m.source.tokens) > limits.source_limit or len(m.inputs) > limits.target_limit}
    return [lesson for lesson in made if lesson.pair not in unfit]


def first_lessons(model: Model, pairs: Sequence[tuple[str, str]], tokens: int) -> list[Lesson]:
    """As many `lessons` as fill so many tokens."""
    taught: list[Lesson] = []
    for first in range(0, len(pairs), 128):
        for lesson in lessons(model, pairs[first : first + 128]):
            taught.append(lesson._replace(pair=first + lesson.pair))
            if (tokens := tokens - len(lesson.values)) <= 0:
                return taught
    return taught


def force(reading: Reading, batch: Sequence[Lesson], logits: bool = False) -> tuple[torch.Tensor, Logits | None]:
    """Return the key of every value, packed, and if asked the logits. Forced positions are left out."""
    keys, found = reading.force([lesson.inputs for lesson in batch], logits)
    if forced := len(batch[0].source.prefix) - 1:
        rows = np.flatnonzero(np.concatenate([np.arange(-forced, len(lesson.values)) for lesson in batch]) >= 0)
        return keys[rows], None if found is None else found[rows]
    return keys, found


def scores(model: Model, reading: Reading, batch: Sequence[Lesson]) -> tuple[torch.Tensor, Scores]:
    """The key of every value, and the base distribution at it."""
    keys, logits = force(reading, batch, logits=True)
    assert logits is not None
    return keys, Scores.of(logits, unknown=model.codec.alphabet.unknown)


def sizes(lessons: Sequence[Lesson]) -> list[int]:
    return [max(len(lesson.source.tokens), len(lesson.values)) for lesson in lessons]


@torch.inference_mode()
def encode(model: Model, pairs: Sequence[tuple[str, str]]) -> list[Encoding | None]:
    """One encoding for each pair; None where it is too long for the model."""
    taught = lessons(model, pairs)

    def work(indices: list[int]) -> list[Encoding]:
        batch = [taught[i] for i in indices]
        reading = model.network().read([lesson.source.tokens for lesson in batch])
        vectors = model.vectors(reading, [lesson.text for lesson in batch])
        ends = np.cumsum([len(lesson.values) for lesson in batch])
        keys = np.split(force(reading, batch)[0].float().cpu().numpy(), ends[:-1])
        return [Encoding(k, np.array(lesson.values), v) for k, lesson, v in zip(keys, batch, vectors, strict=True)]

    parts: list[list[Encoding]] = [[] for _ in pairs]
    encodings = batches.in_batches(work, sizes(taught), model.batch_tokens, model.device)
    for lesson, encoding in zip(taught, encodings, strict=True):
        parts[lesson.pair].append(encoding)
    return [_joined(own) if own else None for own in parts]


def _joined(parts: list[Encoding]) -> Encoding:
    if len(parts) == 1:
        return parts[0]
    keys, values, vectors = zip(*parts, strict=True)
    return Encoding(np.concatenate(keys), np.concatenate(values), np.mean(vectors, axis=0))


def _sentence_pairs(model: Model, source: str, target: str) -> list[tuple[str, str]]:
    recipe = model.recipe
    return (
        [(source, target)] if recipe.raw else stored_sentences(source, target, recipe.source_lang, recipe.target_lang)
    )
