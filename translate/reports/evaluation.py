"""The base model and the adapted one, side by side on a test set."""

import time
from collections.abc import Sequence
from typing import Any

import sacrebleu

from translate import languages
from translate.errors import InputError
from translate.glossary import Terms, as_glossary
from translate.progress import Progress, quiet
from translate.retrieval.memory import Memory
from translate.text.cuts import Languages
from translate.translator import Translator

# By script, for those that spaces do not cut into words. sacreBLEU's own for Japanese and Korean need MeCab.
_BLEU_TOKENIZERS: dict[str | None, str] = {
    **dict.fromkeys(["Hans", "Hant"], "zh"),
    **dict.fromkeys(["Jpan", "Kore", "Hang", "Thai", "Laoo", "Khmr", "Mymr", "Tibt"], "char"),
}


def evaluate(
    translator: Translator,
    sources: Sequence[str],
    references: Sequence[str],
    *,
    glossary: Terms | None = None,
    progress: Progress = quiet,
    **settings: Any,
) -> dict[str, Any]:
    """Score "base" (weight 0) and "knn". Both get the same text treatment and glossary, so the gain is retrieval's."""
    if len(sources) != len(references) or not sources:
        raise InputError(
            f"Give one reference for each source, and at least one; these are {len(sources)} and {len(references)}."
        )
    recipe = translator.model.recipe
    terms = as_glossary(glossary, Languages(recipe.source_lang, recipe.target_lang))
    with translator.store.snapshot() as view:
        memories = {
            "base": translator.memory(view, **settings | {"weight": 0}),
            "knn": translator.memory(view, **settings),
        }
        found = zip(sources, memories["knn"].scope.spellings(sources), strict=True)
        stored = sum(any(pair.source == source for _, pair in own) for source, own in found)
        report: dict[str, Any] = {"sentences": len(sources), "stored_sources": stored}
        translator.run(sources[:2], memories["knn"])  # Loads kernels and indexes before the clock starts.
        for name, memory in memories.items():
            report[name] = measure(
                translator, memory, sources, references, lambda _, *at, name=name: progress(name, *at), terms
            )
    return report


def measure(
    translator: Translator,
    memory: Memory,
    sources: Sequence[str],
    references: Sequence[str],
    progress: Progress = quiet,
    glossary: Terms | None = None,
) -> dict[str, Any]:
    start = time.perf_counter()
    results, answers = translator.run(sources, memory, progress, glossary)
    seconds = time.perf_counter() - start
    tokens = sum(len(answer.case.best.hypothesis.tokens) for answer in answers if answer.case)
    speed = {"seconds": seconds, "tokens_per_second": tokens / seconds}
    return score([result.text for result in results], references, translator.model.recipe.target_lang) | speed


def score(outputs: Sequence[str], references: Sequence[str], language: str) -> dict[str, Any]:
    bleu = sacrebleu.BLEU(tokenize=_BLEU_TOKENIZERS.get(languages.script(language), "13a"))
    return {
        "bleu": bleu.corpus_score(outputs, [references]).score,
        "chrf": sacrebleu.CHRF().corpus_score(outputs, [references]).score,
        "signature": str(bleu.get_signature()),
    }
