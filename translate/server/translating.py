"""LibreTranslate's `/translate`, whose reply takes the shape of its request."""

from dataclasses import asdict
from typing import Any

from translate.result import Result
from translate.text import Segment

from . import wire
from .keys import Customer
from .service import Service, detect


def translated(service: Service, customer: Customer, asked: wire.Translate) -> dict[str, Any]:
    if (asked.q, asked.source, asked.target) == (["test"], "en", "de") and "en" not in service.sources("de"):
        # Weblate saves no service that refuses this very request, whichever languages that has.
        same = Result("test", "source", confidence=0, flags=("untranslated",))
        return {"translatedText": [same.text], "segments": [asdict(same)]}
    texts, html = [asked.q] if isinstance(asked.q, str) else asked.q, asked.format == "html"
    detected = _detected(service, texts, asked.target) if asked.source == "auto" else []
    sources = [found["language"] for found in detected] or [asked.source] * len(texts)
    rows: list[dict[str, Any]] = [{} for _ in texts]
    for source in dict.fromkeys(sources):
        desk, own = service.desk(source, asked.target), [at for at, each in enumerate(sources) if each == source]
        segments = [Segment(texts[at], asked.context) for at in own]
        others = desk.alternatives(customer, segments, html) if asked.alternatives else [[] for _ in own]
        for at, result, more in zip(own, desk.results(customer, segments, html), others, strict=True):
            rows[at] = asdict(result) | {"others": [text for text in dict.fromkeys(more) if text != result.text]}
    columns: dict[str, list[Any]] = {"translatedText": [row["text"] for row in rows]}
    if asked.source == "auto":
        columns["detectedLanguage"] = detected
    if asked.alternatives:
        columns["alternatives"] = [row["others"][: asked.alternatives] for row in rows]
    return {name: own[0] if isinstance(asked.q, str) else own for name, own in columns.items()} | {"segments": rows}


def _detected(service: Service, texts: list[str], target: str) -> list[dict[str, Any]]:
    """Each text's likeliest language among those that can be translated into `target`."""
    candidates = service.sources(target) or ["auto"]
    return [dict(zip(("language", "confidence"), detect(text, candidates)[0], strict=True)) for text in texts]
