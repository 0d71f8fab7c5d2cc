"""What a filled document says about each translation, in words that a reviewer reads."""

import json

from translate.result import Nearest, Result

AUTHOR = "subset-knn"
_USEFUL_MATCH = 50  # CAT tools show no match below this either.


def useful_match(result: Result) -> Nearest | None:
    return result.nearest if result.origin != "exact" and result.match >= _USEFUL_MATCH else None


def describe(result: Result) -> list[str]:
    """Lines without line breaks in them."""
    flags = f", check {' and '.join(result.flags)}" if result.flags else ""
    lines = [f"{result.origin}, {result.match}% match, confidence {result.confidence:.2f}{flags}"]
    if pair := useful_match(result):
        lines.append("nearest: " + " -> ".join(map(quoted, (pair.source, pair.target))))
    return lines


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
