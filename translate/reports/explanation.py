"""Why a sentence was translated as it was, from the evidence that the decoder itself went by."""

import math
from typing import Any

from translate.checking.answers import Answer
from translate.decoding.hypotheses import Hypothesis
from translate.errors import InputError
from translate.glossary import Terms
from translate.models.codec import Codec
from translate.networks.interface import Tokens
from translate.retrieval.memory import Memory
from translate.translator import Translator


def explain(
    translator: Translator, text: str, *, pairs: int = 5, glossary: Terms | None = None, **settings: Any
) -> dict[str, Any]:
    """Translate `text`, and report for each of its sentences the nearest pairs and every token's origin."""
    with translator.store.snapshot() as view:
        return explained(translator, translator.memory(view, **settings), text, pairs, glossary)


def explained(translator: Translator, memory: Memory, text: str, pairs: int, glossary: Terms | None) -> dict[str, Any]:
    if not text.strip():
        raise InputError("There is nothing to explain in a blank text.")
    (result,), answers = translator.run([text], memory, glossary=glossary)
    sentences = [_sentence(memory, translator.model.codec, answer, pairs) for answer in answers]
    return {"source": text, "translation": result.text, "sentences": sentences}


def _sentence(memory: Memory, codec: Codec, answer: Answer, pairs: int) -> dict[str, Any]:
    result, case = answer.result, answer.case
    report: dict[str, Any] = {"source": answer.source, "translation": result.text, "exact": result.origin == "exact"}
    report |= {
        "origin": result.origin,
        "match": result.match,
        "confidence": result.confidence,
        "flags": [*result.flags],
    }
    if not case:
        return report | {"pairs": [_pair(memory, result.nearest.id)] if result.nearest else [], "tokens": []}
    best, masked = case.best.hypothesis, case.piece.masked
    if masked and masked.text != answer.source:
        report["masked"] = masked.text
    if case.best is not case.attempts[0]:
        report["rejected"] = case.attempts[0].text or ""
    tokens = [{"text": text, **_token(memory, best, at)} for at, text in enumerate(_token_texts(codec, best.tokens))]
    return report | {
        "pairs": [_pair(memory, id) for id in case.attempts[0].decoded.choice.ids[:pairs]],
        "tokens": tokens,
    }


def _pair(memory: Memory, id: str) -> dict[str, Any]:
    """It names no tag but those asked for."""
    stored, settings = memory.view.get(id), memory.settings
    tags = [tag for tag in stored.tags if settings.all_tags or tag in settings.tags]
    return {"id": id, "source": stored.text["source"], "target": stored.text["target"], "tags": tags}


def _token(memory: Memory, best: Hypothesis, at: int) -> dict[str, Any]:
    id = best.pairs[at]
    place = {"position": int(best.positions[at]), "distance": float(best.distances[at])}
    return {
        "model": math.exp(best.base[at]),
        "memory": float(best.memory[at]),
        "pair": _pair(memory, id) | place if id else None,
        "weight": float(best.weight[at]),
        "probability": math.exp(best.mixed[at]),
    }


def _token_texts(codec: Codec, tokens: Tokens) -> list[str]:
    """What each token adds to the text; the token's own name where it adds nothing."""
    prefixes = [codec.decode(tokens[:end]) for end in range(len(tokens) + 1)]
    names = codec.tokenizer.convert_ids_to_tokens(codec.alphabet.tokens(tokens))
    blank = [name if token in codec.ends else "" for name, token in zip(names, tokens, strict=True)]
    return [after[len(before) :] or name for before, after, name in zip(prefixes, prefixes[1:], blank, strict=False)]
