"""Whether stored targets come back from their tokens, on a tiny checkpoint of every family and on t5-small."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.translation import tiny
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model

from . import corpora, report
from .corpora import MODEL, Corpora


def _counts(model: Model, pairs: list[tuple[str, str]]) -> tuple[int, int]:
    """How many come back from the tokenizer alone, and how many as a translation would, with the pair at hand."""
    seen = [model.masker.mask_pair(*pair)[1] for pair in pairs]
    written = list(map(model.codec.decode, model.codec.targets(seen)))
    respelled = [model.respelled(text, [pair]) for text, pair in zip(written, pairs, strict=True)]
    return tuple(
        sum(re.sub(" +", " ", a).strip() == re.sub(" +", " ", b).strip() for a, b in zip(own, seen, strict=True))
        for own in (written, respelled)
    )


def targets(data: Corpora) -> None:
    """of the first 1,000 `it` targets, masked as a store has them, those equal byte for byte but for runs of spaces"""
    pairs = [(pair.source, pair.target) for pair in data.pairs("it", "train", 1000)]

    def rows() -> Iterator[tuple[object, ...]]:
        for family in [*tiny.FAMILIES, MODEL["model"]]:
            with tempfile.TemporaryDirectory() as folder:
                name = tiny.save(family, Path(folder)) if family in tiny.FAMILIES else family
                yield family, *_counts(Model.new(Checkpoint.load(name, "cpu"), "en", "de"), pairs)

    report.table(["family", "from the tokens alone", "respelled"], rows())


if __name__ == "__main__":
    corpora.run(__doc__, {"targets": targets})
