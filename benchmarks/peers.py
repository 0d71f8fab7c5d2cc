"""The plain translators that we are timed beside. Neither does retrieval."""

import itertools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from translate.decoding import batches
from translate.models.codec import Source
from translate.models.model import Model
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


class Way(NamedTuple):
    size: int  # Of a batch.
    side_by_side: bool  # A batch to each core, or else the cores share one.


WAYS = Way(32, False), *(Way(size, True) for size in (8, 16, 32, 64))


class CTranslate2:
    """In int8, in its own process. It gets tokens and returns tokens, and only its own work is timed."""

    def __init__(self, model: Model, folder: Path) -> None:
        self._model, self._folder = model, folder
        command = [sys.executable, Path(__file__).with_name("peer_process.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    @staticmethod
    def convert(name: str, folder: Path) -> None:
        import ctranslate2

        ctranslate2.converters.TransformersConverter(name).convert(str(folder), quantization="int8")

    def close(self) -> None:
        self._process.communicate()

    def translate(
        self, sources: Sequence[Source], way: Way, beam: int, least: int = 1
    ) -> tuple[list[list[int]], float]:
        """Each source's tokens, of which it must write at `least` so many, and the seconds that all took."""
        codec, static = self._model.codec, None
        names, rows = codec.tokenizer.convert_ids_to_tokens, [source.tokens for source in sources]
        if not self._model.checkpoint.seq2seq:
            pairs = zip(*(source.tokens for source in codec.sources(["a", "(b"])), strict=False)
            static = [a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)][:-1]
            rows = [(source.tokens + source.prefix)[len(static) :] for source in sources]
        job = way._asdict() | {
            "folder": str(self._folder),
            "sources": list(map(names, rows)),
            "limits": [source.limit for source in sources],
            "static": static and names(static),
            "ends": names(codec.ends),
            "beam": beam,
            "least": least,
        }
        print(json.dumps(job), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        return list(map(codec.tokenizer.convert_tokens_to_ids, answer["outputs"])), answer["seconds"]
