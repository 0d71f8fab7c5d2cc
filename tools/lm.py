"""`knnmt lm`: a causal language model that follows a store of text."""

import json
from pathlib import Path
from typing import Any

import click

import translate

from . import options
from .console import progress_bars, say

_text = click.option(
    "--text", type=options.PATH, required=True, help="A sentence a line, a blank line between documents."
)
_search = options.group(
    click.option("--retrieval", metavar="full|hybrid|vectors|bm25", help="Search all, or a subset.  [default: full]"),
    click.option("-n", "--n", "n", type=int, help="Lines in a subset.  [default: 256]"),
    click.option("-k", "--k", "k", type=int, help="Neighbours of a token.  [default: 256]"),
    options.loading,
)


@click.group()
def lm() -> None:
    """kNN-LM: adapt a causal language model to a text."""


@lm.command()
@options.store
@click.option("--model", required=True, help="A causal Hugging Face model's name or folder.")
@_text
@options.quantizer
@options.device
def build(store: Path, text: Path, **how: Any) -> None:
    """Make a store from text."""
    text.stat()
    with progress_bars() as progress, translate.LanguageModel.build(store, text, progress=progress, **how) as built:
        size = f"{len(built.store):,} lines and {built.store.tokens:,} tokens"
    say(f"{store} holds {size}.")


@lm.command()
@options.store
@_text
@_search
def tune(store: Path, text: Path, model: str | None, device: str | None, **settings: Any) -> None:
    """Fit the mixing on held-out text, and save it with the search settings."""
    from translate.formats import read_lines

    with translate.LanguageModel.open(store, model=model, device=device) as opened:
        opened.tune(read_lines(text), **settings)
    say(f"Saved the settings in {store}.")


@lm.command()
@options.store
@_text
@_search
@options.mixing
@options.as_json
def perplexity(store: Path, text: Path, as_json: bool, model: str | None, device: str | None, **settings: Any) -> None:
    """Score a text without and with the store."""
    from translate.formats import read_lines

    with translate.LanguageModel.open(store, model=model, device=device) as opened, progress_bars() as progress:
        report = opened.perplexity(read_lines(text), progress=progress, **settings)
    click.echo(
        json.dumps(report) if as_json else "base {base:.2f}\nknn  {knn:.2f}\non {tokens:,} tokens".format(**report)
    )


@lm.command()
@options.store
@click.argument("prompt")
@click.option("--tokens", type=int, default=50, help="How many to write.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), help="Sample with this seed.  [default: greedy]")
@_search
@options.mixing
def generate(store: Path, prompt: str, model: str | None, device: str | None, **settings: Any) -> None:
    """Continue a prompt."""
    with translate.LanguageModel.open(store, model=model, device=device) as opened:
        click.echo(prompt + opened.generate(prompt, **settings))
