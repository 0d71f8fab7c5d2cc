"""Translating text with a store."""

import functools
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import kvstore

from .checking.answers import Answer
from .errors import InputError
from .glossary import Terms, as_glossary
from .metadata import Metadata, Recipe, recipe_of
from .pipeline.exact import Exact
from .pipeline.job import Job, Solver
from .progress import Progress, quiet
from .result import Result
from .retrieval.scope import Scope
from .settings import Settings
from .text import Segment
from .text.cuts import Languages
from .text.steps import STEPS

if TYPE_CHECKING:  # These load torch, which an exact match does without.
    from .models.model import Model
    from .pipeline.sentences import Sentences
    from .retrieval.memory import Memory


class Translator:
    """A store and the model that built it. Each call sees the store's latest commit."""

    def __init__(self, store: kvstore.Store, model: "Model | Callable[[Recipe], Model]") -> None:
        """`model` may be a function that loads it, which is then called only once a text needs the model."""
        self.store, self._loading = store, threading.Lock()
        self._model, self.recipe = model, recipe_of(store) if callable(model) else model.recipe

    @classmethod
    def open(
        cls,
        path: str | Path,
        *,
        model: str | None = None,
        device: str | None = None,
        generic: bool = False,
    ) -> Self:
        """Open a store. Its model is loaded once a text is not an exact match.

        Open translators that use one checkpoint share its weights. `model` names another copy of it. `device`
        defaults to the best one present. `generic` runs the checkpoint's own forward in place of the tuned step.
        """

        def load(recipe: Recipe) -> "Model":
            from .models.model import Model

            return Model.load(recipe, model, device, generic=generic)

        store = kvstore.Store.open(path)
        try:
            # What the caller has named is checked at once.
            return cls(store, load if model is None and device in (None, "cpu") else load(recipe_of(store)))
        except BaseException:
            store.close()
            raise

    @property
    def model(self) -> "Model":
        with self._loading:
            if callable(self._model):
                self._model = self._model(self.recipe)
            return self._model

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
            segments, chosen = _segments(texts, contexts), self._settings(view, settings)
            scope = Scope(view, chosen)
            memory = functools.cache(lambda: self._memory(view, chosen))
            return self._run(segments, scope, chosen, memory, progress, glossary)[0]

    def memory(self, view: "kvstore.Snapshot", **settings: Any) -> "Memory":
        return self._memory(view, self._settings(view, settings))

    def run(
        self,
        texts: Iterable[str | Segment],
        memory: "Memory",
        progress: Progress = quiet,
        glossary: Terms | None = None,
    ) -> tuple[list[Result], list[Answer]]:
        """Return the results, and the answers for the distinct sentences that they were put together from."""
        return self._run(_segments(texts), memory.scope, memory.settings, lambda: memory, progress, glossary)

    def _settings(self, view: "kvstore.Snapshot", given: dict[str, Any]) -> Settings:
        self.recipe.require(recipe_of(view))  # Another store may have been moved into its place.
        return Settings.resolve(Metadata.read(view).settings, **given)

    def _memory(self, view: "kvstore.Snapshot", settings: Settings) -> "Memory":
        from .retrieval.memory import Memory

        return Memory(view, settings, self.model.device, self.model)

    def _run(
        self,
        segments: list[Segment],
        scope: Scope,
        settings: Settings,
        memory: Callable[[], "Memory"],
        progress: Progress,
        glossary: Terms | None,
    ) -> tuple[list[Result], list[Answer]]:
        languages, raw = Languages(self.recipe.source_lang, self.recipe.target_lang), self.recipe.raw
        terms = as_glossary(glossary, languages)

        @functools.cache
        def sentences() -> "Sentences":
            from .pipeline.sentences import Sentences

            return Sentences(self.model, memory(), languages, terms, progress)

        exact = settings.exact and settings.weight != 0
        look_up: Solver = Exact(scope, languages, terms, raw) if exact else lambda _: {}
        steps = () if raw else (*STEPS, lambda *given: sentences().fitted(*given))
        done = Job(languages, steps, look_up, lambda rest: sentences()(rest)).run(segments)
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
