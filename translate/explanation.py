"""Why a sentence was translated as it was."""

from typing import Any

import numpy as np

from .errors import InputError
from .memory import Memory
from .observation import Observation
from .teaching import Lesson
from .translator import Piece, Translator


def explain(translator: Translator, text: str, *, pairs: int = 5, **settings: Any) -> dict[str, Any]:
    """Translate `text`, and report for each of its sentences the nearest pairs and every token's origin."""
    if not text.strip():
        raise InputError("There is nothing to explain in a blank text.")
    with translator.store.snapshot() as view:
        memory = translator.memory(view, **settings)
        (translation,), pieces = translator.run([text], memory)
        sentences = [_sentence(translator, memory, piece, pairs) for piece in pieces]
    return {"source": text, "translation": translation, "sentences": sentences}


def _sentence(translator: Translator, memory: Memory, piece: Piece, pairs: int) -> dict[str, Any]:
    def pair(id: str) -> dict[str, Any]:
        stored = memory.view.get(id)
        return {"id": id, **stored.text, "tags": list(stored.tags)}

    report = {"source": piece.text, "translation": piece.translation, "exact": piece.stored is not None}
    if piece.stored or not piece.source or not piece.tokens:
        return report | {"pairs": [pair(piece.stored.id)] if piece.stored else [], "tokens": []}
    seen = Observation.of(translator.model, [Lesson.of(translator.model, 0, piece.text, piece.source, piece.tokens)])
    recall = memory.retrieve(seen.texts, seen.vectors)
    hits, _ = recall.search(seen.queries, seen.sentences)
    mixture = recall.consult(seen.queries, seen.scores, seen.sentences)
    mixed, model, ids = mixture.log_probability(seen.targets, seen.model), seen.model, hits.sentence_ids[0]
    tokens = []
    for t, text in enumerate(_token_texts(translator, piece)):
        agreeing = np.flatnonzero(mixture.values[t] == piece.tokens[t])
        token = {"text": text, "model": float(np.exp(model[t])), "memory": 0.0, "pair": None}
        if len(agreeing):
            nearest = int(agreeing[0])
            place = {"position": int(hits.positions[0, t, nearest]), "distance": float(hits.distances[0, t, nearest])}
            token |= {"memory": float(mixture.memory[t, nearest]), "pair": pair(ids[t][nearest] or "") | place}
        tokens.append(token | {"weight": float(mixture.weight[t]), "probability": float(np.exp(mixed[t]))})
    nearest_ids = recall.ids[0] or [row[0] for row in ids if row[0]]  # Full search has no subset.
    masked = {"masked": piece.masked.text} if piece.masked and piece.masked.text != piece.text else {}
    return report | masked | {"pairs": [pair(id) for id in list(dict.fromkeys(nearest_ids))[:pairs]], "tokens": tokens}


def _token_texts(translator: Translator, piece: Piece) -> list[str]:
    """What each token adds to the text; the token's own name where it adds nothing."""
    codec = translator.model.codec
    prefixes = [codec.decode(piece.tokens[:end]) for end in range(len(piece.tokens) + 1)]
    names = codec.tokenizer.convert_ids_to_tokens(codec.alphabet.tokens(piece.tokens))
    blank = [name if token in codec.ends else "" for name, token in zip(names, piece.tokens, strict=True)]
    return [after[len(before) :] or name for before, after, name in zip(prefixes, prefixes[1:], blank, strict=False)]
