"""The plain translators that we are timed beside. Neither does retrieval."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from translate.decoding import batches
from translate.models.codec import Source
from translate.networks.generic import GenericNetwork


def _sorted_batches(sources: Sequence[Source], size: int) -> list[list[int]]:
    return list(batches.chunks(sorted(range(len(sources)), key=lambda i: -len(sources[i].tokens)), size))


def generate(model: Any, sources: Sequence[Source], size: int, beam: int = 5) -> list[list[int]]:
    """`transformers.generate` in length-sorted batches."""
    outputs: dict[int, list[int]] = {}
    for batch in _sorted_batches(sources, size):
        tokens, mask = GenericNetwork(model, "").pad([sources[i].tokens for i in batch])
        settings = {"num_beams": beam, "max_new_tokens": sources[batch[0]].limit, "early_stopping": False}
        rows = model.generate(tokens, attention_mask=mask.long(), length_penalty=1.0, **settings)[:, 1:]
        outputs.update(zip(batch, rows.tolist(), strict=True))
    return [outputs[i] for i in range(len(sources))]


class CTranslate2:
    """In batches it may also run one batch on each core, which is usually its faster way."""

    def __init__(self, folder: Path, tokenizer: Any, precision: str, side_by_side: bool) -> None:
        import ctranslate2

        threads = torch.get_num_threads()
        layout = {"inter_threads": threads, "intra_threads": 1} if side_by_side else {"intra_threads": threads}
        self._engine = ctranslate2.Translator(str(folder), compute_type=precision, **layout)
        self._tokenizer = tokenizer
        torch.set_num_threads(threads)  # The engine has set OpenMP's count for this thread too.

    @staticmethod
    def convert(name: str, folder: Path) -> None:
        import ctranslate2

        ctranslate2.converters.TransformersConverter(name).convert(str(folder))

    def translate(self, sources: Sequence[Source], size: int, beam: int = 5) -> list[list[int]]:
        pending = {}
        for batch in _sorted_batches(sources, size):
            pieces = [self._tokenizer.convert_ids_to_tokens(sources[i].tokens) for i in batch]
            settings = {"beam_size": beam, "max_decoding_length": sources[batch[0]].limit, "asynchronous": True}
            pending.update(zip(batch, self._engine.translate_batch(pieces, **settings), strict=True))
        return [self._tokenizer.convert_tokens_to_ids(pending[i].result().hypotheses[0]) for i in range(len(sources))]
