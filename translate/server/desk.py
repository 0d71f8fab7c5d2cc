"""One store as a customer sees it. Every read here is narrowed to that customer's tags and the shared pairs."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from translate import curation
from translate.building import jobs
from translate.errors import InputError
from translate.formats import Pair, pair_id
from translate.formats.pages import Page
from translate.glossary import Glossary
from translate.pairs import by_source
from translate.pipeline.exact import keeps_terms
from translate.reports.explanation import explained
from translate.result import Result
from translate.retrieval.memory import Memory
from translate.text import Segment
from translate.text.cuts import Languages
from translate.translator import Translator

from .keys import Customer
from .lanes import Lanes
from .refusals import Refusal
from .scribe import Scribe


class Desk:
    def __init__(
        self, translator: Translator, glossaries: Mapping[Path, Glossary], settings: dict[str, Any], lanes: Lanes
    ) -> None:
        self.translator, self._glossaries, self._settings = translator, glossaries, settings
        self.languages = Languages(translator.model.recipe.source_lang, translator.model.recipe.target_lang)
        self._scribe = Scribe(translator, lanes)

    def close(self) -> None:
        self._scribe.close()

    @contextmanager
    def _memory(self, customer: Customer, **changes: Any) -> Iterator[Memory]:
        """A new customer's tag has no pairs yet, and if none are shared either, the model translates alone."""
        with self.translator.store.snapshot() as view:
            used = view.tags() if customer.tags else ()
            tags = [tag for tag in customer.tags if tag in used]
            alone = {} if tags or len(view if customer.all_tags else view.only([None])) else {"weight": 0}
            own = {"tags": tags, "all_tags": customer.all_tags}
            yield self.translator.memory(view, **self._settings | changes | alone | own)

    def _glossary(self, customer: Customer) -> Glossary | None:
        return self._glossaries.get(customer.glossary) if customer.glossary else None

    def results(self, customer: Customer, texts: Sequence[Segment], html: bool = False, **changes: Any) -> list[Result]:
        """A result for each text; that of a page sums up its passages."""
        pages = [Page(text.text, self.languages.target) for text in texts] if html else []
        segments = [segment for page in pages for segment in page.segments] if html else texts
        with self._memory(customer, **changes) as memory:
            results = self.translator.run(segments, memory, glossary=self._glossary(customer))[0]
        remaining = iter(results)
        return [_page(page, list(islice(remaining, len(page.segments)))) for page in pages] if html else results

    def alternatives(self, customer: Customer, texts: Sequence[Segment], html: bool) -> list[list[str]]:
        """Each text's stored wordings, then the model's with the memory, and last the model's alone."""
        with self._memory(customer) as memory:
            spellings = memory.scope.spellings([text.text for text in texts])
        adapted, alone = (self.results(customer, texts, html, **way) for way in ({"exact": False}, {"weight": 0}))
        return [
            [pair.target for _, pair in stored if pair.source == text.text] + [r.text for r in made if not r.flags]
            for text, stored, *made in zip(texts, spellings, adapted, alone, strict=True)
        ]

    def explain(self, customer: Customer, text: str, pairs: int) -> dict[str, Any]:
        with self._memory(customer) as memory:
            return explained(self.translator, memory, text, pairs, self._glossary(customer))

    def search(self, customer: Customer, text: str, start: int, stop: int) -> list[curation.Found]:
        with self.translator.store.snapshot() as view:
            owners = None if customer.all_tags else [*customer.tags, None]
            return list(islice(curation.containing(view, text, owners), start, stop))

    def correct(self, customer: Customer, source: str, target: str, context: str) -> None:
        """Store a pair that the customer's next request will get."""
        customer.writes_to()
        if (glossary := self._glossary(customer)) and not keeps_terms(source, target, glossary, self.languages):
            terms = dict.fromkeys(use.term for use in glossary.uses(source, self.languages))
            wanted = ", ".join(f"{term.targets[0]!r} for {term.source!r}" for term in terms)
            raise Refusal(400, f"This correction would not be used, so it was not stored: your glossary has {wanted}.")
        self.add(customer, [(source, target, context)])

    def add(self, customer: Customer, pairs: Iterable[tuple[str, str, str]]) -> None:
        """Store sources with their targets and contexts, durably."""
        owner, now = customer.writes_to(), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        named = (Pair(pair_id(*texts), *texts[:2], context=texts[2], changed=now) for texts in dict.fromkeys(pairs))
        self._scribe.add(list(jobs.records(named, [owner] if owner else [])))

    def remove(self, customer: Customer, source: str, target: str | None, context: str | None) -> int:
        """Retract those pairs with this source that the customer may write. Returns how many."""
        owner, store = customer.writes_to(), self.translator.store
        nothing = Refusal(404, "None of your own pairs matches, so nothing was removed; /pairs/search finds pairs.")

        def work() -> int:
            with store.snapshot() as view:
                stored = by_source(view.only([owner]), [source]).get(source, [])
            if not (ids := [p.id for p in stored if target in (None, p.target) and context in (None, p.context)]):
                raise nothing
            try:
                return len(curation.remove(store.path, ids=ids, tags=[owner] if owner else []))
            except InputError:  # Another process was quicker. The message may count others' pairs.
                raise nothing from None

        return self._scribe.change(work)


def _page(page: Page, results: list[Result]) -> Result:
    text = page.written([result.text for result in results])
    if len(results) == 1:
        return replace(results[0], text=text)
    return Result.joined(text, results, [len(segment.text) for segment in page.segments])
