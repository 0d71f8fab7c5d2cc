"""What a server holds: a desk for each language pair, the lanes, and a thread for each request."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any, Self, TypeVar

import kvstore
from kvstore.kernels import parallel
from translate.decoding import engine
from translate.errors import InputError
from translate.formats.languages import OtherLanguages, distance
from translate.formats.terms import read_terms
from translate.glossary import Glossary
from translate.metadata import recipe_of
from translate.text import Segment, lexicon, words
from translate.text.cuts import Languages
from translate.translator import Translator

from . import refusals
from .desk import Desk
from .keys import Customer, Keys
from .lanes import Lanes, Visit
from .refusals import Refusal

T = TypeVar("T")
log = logging.getLogger("translate")
_WARM_UP = "Open the 2 files.", "Do not close the window, or %s will be lost."
_SAMPLE_CHARS = 2000  # That a language is detected from.


class Service:
    """Opens the stores, and warms their models. `settings` are those of `Translator.results`."""

    def __init__(
        self,
        stores: Sequence[Path],
        keys: Keys,
        *,
        model: str | None = None,
        device: str | None = None,
        **settings: Any,
    ) -> None:
        self.keys, self.desks = keys, list[Desk]()
        pairs = _language_pairs(stores)
        glossaries = {path: _glossaries(path, pairs) for path in keys.glossaries}
        with ExitStack() as stack:
            translators = [stack.enter_context(Translator.open(path, model=model, device=device)) for path in stores]
            self._lanes = Lanes(translators[0].model.device)
            stack.callback(self._lanes.close)
            for translator, pair in zip(translators, pairs, strict=True):
                own = {path: by_pair[pair] for path, by_pair in glossaries.items() if pair in by_pair}
                self.desks.append(Desk(translator, own, settings, self._lanes))
                stack.callback(self.desks[-1].close)
            self._threads = stack.enter_context(ThreadPoolExecutor(refusals.REQUESTS, "request"))
            log.addFilter(discreet := _WithoutTexts())
            stack.callback(log.removeFilter, discreet)
            self.submit(self._warm_up, threading.Event()).result()
            parallel.release()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def submit(self, work: Callable[[], T], left: threading.Event) -> Future[T]:
        """Do `work` on a thread whose sentences join the running batches, until `left` is set."""

        def visit() -> T:
            try:
                with engine.using(Visit(self._lanes, left)):
                    return work()
            finally:
                parallel.release()

        return self._threads.submit(visit)

    def desk(self, source: str, target: str) -> Desk:
        """The desk for these languages, or for the nearest variants of them."""
        fits = [(_distance(desk.languages, source, target), desk) for desk in self.desks]
        if found := [(far, desk) for far, desk in fits if far is not None]:
            return min(found, key=lambda fit: fit[0])[1]
        served = ", ".join(" to ".join(desk.languages) for desk in self.desks)
        raise Refusal(400, f"{source} to {target} is not supported; this server translates {served}.")

    def sources(self, target: str) -> list[str]:
        """The languages that it translates into `target`."""
        own = [desk.languages for desk in self.desks]
        return [pair.source for pair in own if _distance(pair, pair.source, target) is not None]

    def _warm_up(self) -> None:
        for desk in self.desks:
            anyone = Customer(all_tags=True, glossary=min(self.keys.glossaries, default=None))
            desk.results(anyone, list(map(Segment, _WARM_UP)))
            desk.results(self.keys.anyone or Customer(), [Segment(_WARM_UP[1])])


def detect(text: str, languages: Sequence[str]) -> list[tuple[str, float]]:
    """Each language with the percentage of the text's words that its dictionary has, the likeliest first."""
    own = [word for word in words(text[:_SAMPLE_CHARS]) if word.isalpha()]
    shares = {lang: sum(lexicon.is_known(word, lang) for word in own) / max(1, len(own)) for lang in languages}
    return sorted(((lang, round(100.0 * share, 1)) for lang, share in shares.items()), key=lambda found: -found[1])


def _distance(pair: Languages, source: str, target: str) -> int | None:
    near, far = distance(pair.source, source), distance(pair.target, target)
    return None if near is None or far is None else near + far


def _language_pairs(stores: Sequence[Path]) -> list[Languages]:
    found: dict[Languages, Path] = {}
    for path in stores:
        with kvstore.Store.open(path) as store:
            recipe = recipe_of(store)
        for pair, other in found.items():
            if _distance(pair, recipe.source_lang, recipe.target_lang) == 0:
                raise InputError(
                    f"{other} and {path} both translate {' to '.join(pair)}, and a request names only its languages. "
                    "Put their pairs into one store under two tags, or run two servers."
                )
        found[Languages(recipe.source_lang, recipe.target_lang)] = path
    return list(found)


def _glossaries(path: Path, pairs: Sequence[Languages]) -> dict[Languages, Glossary]:
    """A file's terms for each pair of languages that it has, which must be one at least."""
    found: dict[Languages, list[tuple[str, str]]] = {}
    for pair in pairs:
        try:
            found[pair] = read_terms(path, *pair)
        except OtherLanguages:
            if not found and pair == pairs[-1]:
                raise
    for one, other in combinations(found, 2):
        alike = found[one] == found[other] and any(source != target for source, target in found[one])
        if alike and lexicon.primary(one.target) != lexicon.primary(other.target):
            raise InputError(
                f"{path} does not say if it is in {one.target} or {other.target}; name its columns' languages."
            )
    return {pair: Glossary(terms) for pair, terms in found.items()}


class _WithoutTexts(logging.Filter):
    """The library's other messages quote what is translated. A client learns of those matters from the flags."""

    def filter(self, record: logging.LogRecord) -> bool:
        return record.module == "upkeep"
