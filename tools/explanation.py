"""Showing an explanation: coloured in the terminal, or as one self-contained HTML page."""

from html import escape
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_NUMBERS = "model", "memory", "weight"
_LEGEND = "The greener a token, the more of its probability came from the memory."
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h2 { font-size: 1rem; margin-top: 1.8rem }
.lead { font-size: 1.25rem; white-space: pre-wrap } small, th { opacity: .7 }
.token { background: rgb(22 163 74 / calc(var(--share) * .6)); white-space: pre-wrap; border-radius: 3px }
table { border-collapse: collapse; width: 100% } section + section { margin-top: 3rem }
th, td { text-align: left; vertical-align: top; padding: .25rem .6rem; border-bottom: 1px solid #8884 }
td { overflow-wrap: break-word } .number { text-align: right; font-variant-numeric: tabular-nums }
"""


def _share(token: dict[str, Any]) -> float:
    return min(1.0, token["weight"] * token["memory"] / max(token["probability"], 1e-30))


def _notes(sentence: dict[str, Any]) -> list[str]:
    if sentence["exact"]:
        return ["This source is stored, so its stored translation is returned as it is."]
    flags = f" Check: {', '.join(sentence['flags'])}." if sentence["flags"] else ""
    trust = f"Origin {sentence['origin']}, match {sentence['match']}%, confidence {sentence['confidence']:.2f}.{flags}"
    labels = {"masked": "The model saw", "rejected": "A first attempt failed the checks"}
    return [trust, _LEGEND, *(f"{label}: {sentence[name]}" for name, label in labels.items() if name in sentence)]


def show(report: dict[str, Any]) -> None:
    """Users' text goes in as `Text`, so Rich never reads it as markup."""
    console = Console(highlight=False)
    for sentence in report["sentences"]:
        console.print(Text(sentence["source"]), Text(sentence["translation"], style="bold"), sep="\n")
        pairs = Table("source", "target", title="Nearest pairs", title_justify="left")
        for pair in sentence["pairs"]:
            pairs.add_row(Text(pair["source"]), Text(pair["target"]))
        numbers = (Column(name, justify="right") for name in _NUMBERS)
        tokens = Table("token", *numbers, "stored sentence behind it")
        for token in sentence["tokens"]:
            colour = ("default", "yellow", "green", "bold green")[min(3, int(4 * _share(token)))]
            behind = Text(token["pair"]["target"] if token["pair"] else "", style="dim")
            tokens.add_row(Text(token["text"], style=colour), *(f"{token[name]:.2f}" for name in _NUMBERS), behind)
        console.print(pairs, *([tokens] if sentence["tokens"] else []))
        console.print(Text("\n".join(_notes(sentence)), style="dim"))


def page(report: dict[str, Any]) -> str:
    sections = "\n".join(map(_section, report["sentences"]))
    return (
        '<!doctype html>\n<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(report['source'][:80])}</title>\n<style>{_STYLE}</style>\n{sections}\n"
    )


def _section(sentence: dict[str, Any]) -> str:
    pairs = "".join(f"<tr><td>{escape(p['source'])}<td>{escape(p['target'])}" for p in sentence["pairs"])
    parts = [
        f'<h1 dir="auto">{escape(sentence["source"])}</h1>',
        f'<p class="lead" dir="auto">{escape(sentence["translation"])}</p>',
        f"<p>{''.join(map(_token, sentence['tokens']))}</p>",
        f"<p><small>{'<br>'.join(map(escape, _notes(sentence)))}</small></p>",
        f"<h2>Nearest pairs</h2><table><tr><th>source<th>target{pairs}</table>",
    ]
    if sentence["tokens"]:
        head = "".join(f'<th class="number">{name}' for name in _NUMBERS)
        rows = "\n".join(map(_row, sentence["tokens"]))
        parts.append(f"<h2>Tokens</h2><table><tr><th>token{head}<th>stored sentence behind it\n{rows}</table>")
    return "<section>\n" + "\n".join(parts) + "\n</section>"


def _token(token: dict[str, Any]) -> str:
    title = ", ".join(f"{name} {token[name]:.2f}" for name in _NUMBERS)
    return f'<span class="token" style="--share: {_share(token):.2f}" title="{title}">{escape(token["text"])}</span>'


def _row(token: dict[str, Any]) -> str:
    numbers = "".join(f'<td class="number">{token[name]:.2f}' for name in _NUMBERS)
    pair = token["pair"]
    behind = f"{escape(pair['target'])}<br><small>{escape(pair['source'])}</small>" if pair else ""
    return f"<tr><td>{_token(token)}{numbers}<td>{behind}"
