"""Translating text with a store."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import kvstore

from .checking.answers import Answer
from .checking.ladder import Ladder
from .errors import InputError
from .metadata import Metadata, recipe_of
from .models.model import Model, Piece
from .progress import Progress, quiet
from .result import Result
from .retrieval.memory import Memory
from .settings import Settings
from .text import Split, split

log = logging.getLogger("translate")


class Translator:
    """A store and the model that built it. Each call sees the store's latest commit."""

    def __init__(self, store: kvstore.Store, model: Model) -> None:
        self.store, self.model = store, model

    @classmethod
    def open(
        cls, path: str | Path, *, model: str | None = None, device: str | None = None, generic: bool = False
    ) -> Self:
        """Open a store and load its model. Open translators that use one checkpoint share its weights.

        `model` names another copy of the same checkpoint. `device` defaults to the best one present. `generic`
        runs the checkpoint's own forward in place of the tuned step.
        """
        store = kvstore.Store.open(path)
        try:
            return cls(store, Model.load(recipe_of(store), model, device, generic=generic))
        except BaseException:
            store.close()
            raise

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def translate(self, texts: Iterable[str], *, progress: Progress = quiet, **settings: Any) -> list[str]:
        """Return one translation for each text. Takes `preset` and the fields of `Settings`, such as `beam`."""
        return [result.text for result in self.results(texts, progress=progress, **settings)]

    def results(self, texts: Iterable[str], *, progress: Progress = quiet, **settings: Any) -> list[Result]:
        """As `translate`, with each translation's origin, match, nearest pair, confidence and flags."""
        with self.store.snapshot() as view:
            return self.run(texts, self.memory(view, **settings), progress)[0]

    def memory(self, view: "kvstore.Snapshot", **settings: Any) -> Memory:
        self.model.recipe.require(recipe_of(view))  # Another store may have been moved into its place.
        return Memory(view, Settings.resolve(Metadata.read(view).settings, **settings), self.model.device, self.model)

    def run(
        self, texts: Iterable[str], memory: Memory, progress: Progress = quiet
    ) -> tuple[list[Result], list[Answer]]:
        """Return the results, and the answers for the distinct sentences that they were put together from."""
        texts, piece = _checked(texts), memory.piece
        answers = _look_up(texts, memory)
        splits = {text: self._split(text, piece, whole=text in answers) for text in dict.fromkeys(texts)}
        sentences = list(dict.fromkeys(part for cut in splits.values() for part in cut.pieces))
        answers |= _look_up([text for text in sentences if text not in splits], memory)
        answers |= self._decode([piece(text) for text in sentences if text not in answers], memory, progress)
        return [self._join(splits[text], answers) for text in texts], [answers[text] for text in sentences]

    def _split(self, text: str, piece: Callable[[str], Piece], whole: bool) -> Split:
        if not text.strip():
            return Split([], [""])
        if whole or self.model.recipe.raw:
            return Split([text], ["", ""])
        return split(text, self.model.recipe.source_lang, fits=lambda part: self.model.fits(piece(part)))

    def _decode(self, pieces: list[Piece], memory: Memory, progress: Progress) -> dict[str, Answer]:
        cases = Ladder(self.model, memory).climb(list(map(self.model.require_fit, pieces)), progress)
        for case in cases:
            if case.best.hypothesis.cut:
                log.warning("The translation of %r reached its length limit.", case.piece.text[:60])
        return {case.piece.text: Answer.of(case, plain=not memory.adaptive) for case in cases}

    def _join(self, cut: Split, answers: dict[str, Answer]) -> Result:
        parts = [answers[part].result for part in cut.pieces]
        text = cut.join([part.text for part in parts], self.model.recipe.target_lang)
        return Result.joined(text, parts, sizes=list(map(len, cut.pieces)))


def _look_up(texts: Sequence[str], memory: Memory) -> dict[str, Answer]:
    found = zip(texts, memory.stored(texts), strict=True)
    return {text: Answer.stored(text, pair) for text, pair in found if pair}


def _checked(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError("Pass a list of texts, not one string.")
    texts = list(texts)
    for number, text in enumerate(texts, 1):
        try:
            str.encode(text)
        except (TypeError, UnicodeEncodeError) as error:
            raise InputError(f"Text {number} is not a string of valid Unicode: {text!r:.60}") from error
    return texts
