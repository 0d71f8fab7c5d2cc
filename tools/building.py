"""The `knnmt` commands that write a store."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import translate

from . import options
from .console import progress_bars, say

if TYPE_CHECKING:
    from translate.building.jobs import Outcome

_making = options.group(
    options.quantizer,
    click.option("--prompt", help="Text around each source, with {source} in it.  [default: the model's own]"),
    click.option(
        "--precision", metavar=options.PRECISIONS, help="What this store uses.  [default: int8 if that is harmless]"
    ),
    options.cluster,
    options.device,
)
_ENCODER = 'Sentence vectors: "avgenc", or a sentence-transformers model.'
_RAW = "Neither mask placeholders nor split sentences."


def _report(store: Path, outcome: "Outcome") -> None:
    size = f"{outcome.sentences:,} sentences and {outcome.tokens:,} tokens"
    unchanged = f"; {outcome.unchanged:,} were there already" if outcome.unchanged else ""
    say(f"Stored {outcome.stored:,} pair(s){unchanged}. {store} holds {size}.")


@click.command()
@options.store
@click.option("--model", required=True, help="A Hugging Face model's name or folder.")
@options.inputs
@click.option("--source-lang", required=True, help="Such as en.")
@click.option("--target-lang", required=True, help="Such as de.")
@options.tagging
@click.option("--encoder", default="avgenc", help=_ENCODER)
@click.option("--raw", is_flag=True, help=_RAW)
@_making
def build(store: Path, source: Path | None, target: Path | None, memory: tuple[Path, ...], **how: Any) -> None:
    """Make a store from pairs. If interrupted, run it again to resume."""
    pairs = options.read_pairs(source, target, memory, (how["source_lang"], how["target_lang"]), how.pop("encoding"))
    with progress_bars() as progress:
        outcome = translate.build(store, pairs, progress=progress, **how)
    _report(store, outcome)


@click.command()
@options.store
@options.inputs
@click.option("--source-lang", help="The files' tag for the source language.  [default: the store's]")
@click.option("--target-lang", help="Likewise for the target language.")
@options.tagging
@options.cluster
@options.loading
def add(
    store: Path,
    source: Path | None,
    target: Path | None,
    memory: tuple[Path, ...],
    source_lang: str | None,
    target_lang: str | None,
    **how: Any,
) -> None:
    """Add or correct pairs, all or nothing."""
    languages = options.store_languages(store, source_lang, target_lang)
    pairs = options.read_pairs(source, target, memory, languages, how.pop("encoding"))
    with progress_bars() as progress:
        outcome = translate.add(store, pairs, progress=progress, **how)
    _report(store, outcome)


@click.command()
@options.store
@click.argument("new_store", type=options.PATH)
@click.option("--model", help="The new model.  [default: the store's]")
@click.option("--encoder", help=_ENCODER + "  [default: the store's]")
@click.option("--raw/--no-raw", default=None, help=_RAW + "  [default: as the store]")
@_making
def rebuild(store: Path, new_store: Path, **how: Any) -> None:
    """Encode a store's text again, with another model or quantizer."""
    with progress_bars() as progress:
        outcome = translate.rebuild(store, new_store, progress=progress, **how)
    _report(new_store, outcome)


@click.command()
@options.store
@options.inputs
@options.loading
@options.as_json
def tune(
    store: Path, source: Path | None, target: Path | None, memory: tuple[Path, ...], as_json: bool, **loading: Any
) -> None:
    """Fit the settings on a dev set, or else on stored pairs, and save them in the store."""
    given, encoding = source or target or memory, loading.pop("encoding")
    pairs = options.read_pairs(source, target, memory, options.store_languages(store), encoding) if given else None
    with translate.Translator.open(store, **loading) as translator, progress_bars() as progress:
        report = translate.tune(translator, pairs, progress=progress)
    chosen = ", ".join(f"{name}={value}" for name, value in report["settings"].items())
    figures = ", ".join(f"{value:.2f} {name}" for name, value in report["perplexity"].items())
    click.echo(
        json.dumps(report) if as_json else f"Saved {chosen}. Perplexity on {report['tokens']:,} tokens: {figures}."
    )
