"""Translating text with a store."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import kvstore

from .checking.answers import Answer
from .errors import InputError
from .glossary import Terms, as_glossary
from .metadata import Metadata, recipe_of
from .models.model import Model
from .pipeline.exact import Exact
from .pipeline.job import Job, Solver
from .pipeline.sentences import Sentences
from .progress import Progress, quiet
from .result import Result
from .retrieval.memory import Memory
from .settings import Settings
from .text import Segment
from .text.cuts import Languages
from .text.steps import STEPS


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

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """Return one translation for each text. Takes what `results` takes."""
        return [result.text for result in self.results(texts, **options)]

    def results(
        self,
        texts: Iterable[str | Segment],
        contexts: Iterable[str | None] | None = None,
        *,
        glossary: Terms | None = None,
        progress: Progress = quiet,
        **settings: Any,
    ) -> list[Result]:
        """Each text's translation, with its origin, match, nearest pair, confidence and flags.

        `contexts` has one for each text, as gettext's msgctxt. `glossary` is a mapping, a path or a `Glossary`.
        `settings` are `preset` and the fields of `Settings`, such as `beam`.
        """
        with self.store.snapshot() as view:
            return self.run(_segments(texts, contexts), self.memory(view, **settings), progress, glossary)[0]

    def memory(self, view: "kvstore.Snapshot", **settings: Any) -> Memory:
        self.model.recipe.require(recipe_of(view))  # Another store may have been moved into its place.
        return Memory(view, Settings.resolve(Metadata.read(view).settings, **settings), self.model.device, self.model)

    def run(
        self, texts: Iterable[str | Segment], memory: Memory, progress: Progress = quiet, glossary: Terms | None = None
    ) -> tuple[list[Result], list[Answer]]:
        """Return the results, and the answers for the distinct sentences that they were put together from."""
        recipe, settings = self.model.recipe, memory.settings
        languages = Languages(recipe.source_lang, recipe.target_lang)
        terms = as_glossary(glossary, languages)
        exact = Exact(memory.scope, languages, terms, recipe.raw)
        decode = Sentences(self.model, memory, languages, terms, progress)
        look_up: Solver = exact if settings.exact and settings.weight != 0 else lambda _: {}
        done = Job(languages, () if recipe.raw else (*STEPS, decode.fitted), look_up, decode).run(_segments(texts))
        answers = {(answer.source, answer.result): answer for each in done for answer in each.answers}
        return [each.result for each in done], list(answers.values())


def _segments(texts: Iterable[str | Segment], contexts: Iterable[str | None] | None = None) -> list[Segment]:
    if isinstance(texts, str) or isinstance(contexts, str):
        raise InputError("Pass a list of texts, and of any contexts, not one string.")
    segments = [text if isinstance(text, Segment) else Segment(text) for text in texts]
    if contexts is not None:
        if len(contexts := list(contexts)) != len(segments):
            raise InputError(f"Give a context or None for each text; these are {len(contexts)} for {len(segments)}.")
        segments = [
            segment._replace(context=context or "") for segment, context in zip(segments, contexts, strict=True)
        ]
    for number, segment in enumerate(segments, 1):
        for kind, text in (("Text", segment.text), ("Context", segment.context)):
            try:
                str.encode(text)
            except (TypeError, UnicodeEncodeError) as error:
                raise InputError(f"{kind} {number} is not a string of valid Unicode: {text!r:.60}") from error
    return segments
