"""Translating text with a store."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import kvstore

from .decoding import Decoding
from .errors import InputError
from .memory import Memory
from .models.codec import Source
from .models.model import Model, Recipe
from .networks.interface import Tokens
from .progress import Progress, quiet
from .settings import Settings
from .text import Masked, split

log = logging.getLogger("translate")


@dataclass
class Piece:
    """A text, or a sentence of a long one, and what became of it."""

    text: str
    translation: str = ""
    stored: "kvstore.Sentence | None" = None  # Set where the translation is a stored one, verbatim.
    source: Source | None = None
    masked: Masked | None = None
    tokens: Tokens = field(default_factory=list)

    def restore(self, output: str) -> str:
        return self.masked.restore(output) if self.masked else output


class Translator:
    """A store and the model that built it. Each call sees the store's latest commit."""

    def __init__(self, store: kvstore.Store, model: Model) -> None:
        self.store, self.model = store, model

    @classmethod
    def open(
        cls, path: str | Path, *, model: str | None = None, device: str | None = None, generic: bool = False
    ) -> Self:
        """Open a store and load its model.

        `model` names another copy of the same model. `device` defaults to the best one present. `generic`
        runs the model's own forward in place of the tuned step.
        """
        store = kvstore.Store.open(path)
        try:
            return cls(store, Model.load(Recipe.from_metadata(store.metadata), model, device, generic))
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
        with self.store.snapshot() as view:
            return self.run(texts, self.memory(view, **settings), progress)[0]

    def memory(self, view: "kvstore.Snapshot", **settings: Any) -> Memory:
        return Memory(view, Settings.resolve(view.metadata, **settings), self.model.device)

    def run(self, texts: Iterable[str], memory: Memory, progress: Progress = quiet) -> tuple[list[str], list[Piece]]:
        """Return the translations, and the distinct pieces that they were put together from."""
        texts, recipe = _checked(texts), self.model.recipe
        whole = dict(zip(texts, memory.stored(texts), strict=True))
        cuts = {text: split(text, recipe.source_lang, self._fits) for text in texts if not (recipe.raw or whole[text])}
        parts = (part for text in texts for part in (cuts[text].pieces if text in cuts else [text]))
        distinct = [part for part in dict.fromkeys(parts) if part.strip()]
        rest = [part for part in distinct if part not in whole]
        stored = whole | dict(zip(rest, memory.stored(rest), strict=True))
        fresh = self.pieces([part for part in distinct if not stored[part]])
        self._decode(fresh, memory, progress)
        known = [Piece(part, found.text["target"], found) for part in distinct if (found := stored[part])]
        pieces = {piece.text: piece for piece in fresh + known}

        def assemble(text: str) -> str:
            if text in cuts:
                return cuts[text].join([pieces[part].translation for part in cuts[text].pieces], recipe.target_lang)
            return pieces[text].translation if text in pieces else ""

        return [assemble(text) if text.strip() else "" for text in texts], [pieces[part] for part in distinct]

    def pieces(self, texts: Sequence[str]) -> list[Piece]:
        """Mask and tokenize texts that must fit the model."""
        codec, masker = self.model.codec, self.model.masker
        masks = [masker.mask(text) if masker else None for text in texts]
        sources = codec.sources([masked.text if masked else text for masked, text in zip(masks, texts, strict=True)])
        for text, source in zip(texts, sources, strict=True):
            if len(source.tokens) > codec.source_limit:
                raise InputError(
                    f"The text that starts {text[:40]!r} has {len(source.tokens)} tokens, and the model takes "
                    f"{codec.source_limit}. Split it, or use a store built without --raw, which splits by itself."
                )
        return [Piece(text, source=s, masked=m) for text, s, m in zip(texts, sources, masks, strict=True)]

    def _fits(self, text: str) -> bool:
        return self.model.codec.fits(self.model.masker.mask(text).text if self.model.masker else text)

    def _decode(self, pieces: list[Piece], memory: Memory, progress: Progress) -> None:
        sources = [piece.source for piece in pieces if piece.source]
        decoding = Decoding(self.model, memory, [piece.text for piece in pieces], sources)
        for done, (i, tokens) in enumerate(decoding.run(), 1):
            piece = pieces[i]
            piece.tokens, piece.translation = tokens, piece.restore(self.model.codec.decode(tokens))
            if len(tokens) + len(sources[i].prefix) > sources[i].limit:
                log.warning("The translation of %r reached its length limit and may be incomplete.", piece.text[:60])
            progress("Translating", done, len(pieces))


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
