"""The `knnmt` commands that translate."""

import dataclasses
import functools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import translate
from translate.result import Result, Review

from . import options, streams
from .console import progress_bars, say

_FLAGGED = 3  # The exit status of --strict. An error gives 1, and wrong usage 2.


@click.command("translate")
@options.store
@click.option(
    "-i",
    "--input",
    "paths",
    type=options.PATH,
    multiple=True,
    help="Text, or a PO or XLIFF file to fill.  [default: stdin]",
)
@click.option("-o", "--output", type=options.PATH, help="[default: stdout]")
@click.option("--json", "as_json", is_flag=True, help="Print each line's result as a line of JSON.")
@click.option("--strict", is_flag=True, help="Exit with 3 if any segment is flagged. The output is still written.")
@options.decoding
def translate_(
    store: Path,
    paths: tuple[Path, ...],
    output: Path | None,
    as_json: bool,
    strict: bool,
    model: str | None,
    device: str | None,
    **settings: Any,
) -> None:
    """Translate line by line, or fill the gaps in a PO or XLIFF file."""
    from translate import formats

    if len(paths) > 1:
        raise click.UsageError("Give one input at a time.")
    path, review = paths[0] if paths and str(paths[0]) != "-" else None, Review()
    fills = path is not None and path.stat() and formats.can_fill(path)
    if path:
        formats.require_plain_text(path)
    if fills and as_json:
        raise click.UsageError("--json is for lines of text. A filled file carries the same facts as comments.")
    with streams.output(output) as out, translate.Translator.open(store, model=model, device=device) as translator:
        translator.translate([], **settings)  # Refuses bad settings before waiting for input.
        if path and fills:
            out.write(_filled(translator, path, review, settings))
        else:
            write = _json_line if as_json else _text_line
            for results in _results(translator, path, review, settings, show=not out.isatty()):
                out.write(b"".join(map(write, results)))
                out.flush()
    if fills or review.flagged or review.origins.total() > 1:
        say(str(review))
    if strict and review.flagged:
        sys.exit(_FLAGGED)


def _filled(translator: "translate.Translator", path: Path, review: Review, settings: dict[str, Any]) -> bytes:
    from translate import formats

    recipe = translator.model.recipe
    with progress_bars() as progress:
        work = functools.partial(translator.results, progress=progress, **settings)
        document, filled = formats.fill(path, recipe.source_lang, recipe.target_lang, work, review)
    say(f"Filled {filled:,} entries and marked them as needing review.")
    return document


def _results(
    translator: "translate.Translator", path: Path | None, review: Review, settings: dict[str, Any], show: bool
) -> Iterator[list[Result]]:
    """A result for each line, in groups, as the lines arrive."""
    from translate.formats import read_lines

    total = sum(1 for _ in read_lines(path)) if path and path.is_file() else None  # Also finds bad bytes early.
    done = 0
    with progress_bars(show) as progress:
        for lines in streams.arrivals(read_lines(path or streams.standard_input())):

            def within(_: str, pieces: int, of: int | None, start: int = done, size: int = len(lines)) -> None:
                progress("Translating", start + size * pieces // (of or 1), total)

            results = translator.results(lines, progress=within, **settings)
            for number, (line, result) in enumerate(zip(lines, results, strict=True), done + 1):
                if line.strip():
                    review.add(f"line {number}", result)
            yield results
            progress("Translating", done := done + len(lines), total)


def _text_line(result: Result) -> bytes:
    return re.sub(r"[\r\n]+", " ", result.text).encode() + b"\n"


def _json_line(result: Result) -> bytes:
    return streams.json_line(dataclasses.asdict(result))


@click.command()
@options.store
@options.inputs
@options.as_json
@options.decoding
def evaluate(
    store: Path,
    source: Path | None,
    target: Path | None,
    memory: tuple[Path, ...],
    as_json: bool,
    model: str | None,
    device: str | None,
    **settings: Any,
) -> None:
    """Score the base model and the adapted one on a test set."""
    tests = list(options.read_pairs(source, target, memory, options.store_languages(store)))
    with translate.Translator.open(store, model=model, device=device) as translator, progress_bars() as progress:
        sources, references = [pair.source for pair in tests], [pair.target for pair in tests]
        report = translate.evaluate(translator, sources, references, progress=progress, **settings)
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"{'':6}{'BLEU':>7}{'chrF':>7}{'tokens/s':>10}")
    for name in ("base", "knn"):
        click.echo("{:6}{bleu:7.1f}{chrf:7.1f}{tokens_per_second:10,.0f}".format(name, **report[name]))
    click.echo(f"{report['stored_sources']:,} of {report['sentences']:,} test sources are already stored.")
    click.echo(f"BLEU signature: {report['knn']['signature']}")


@click.command()
@options.store
@click.argument("text")
@click.option("--pairs", type=click.IntRange(0), default=5, help="How many nearest pairs to show.")
@click.option("--html", type=options.PATH, help="Write a self-contained page to this file.")
@options.as_json
@options.decoding
def explain(
    store: Path, text: str, html: Path | None, as_json: bool, model: str | None, device: str | None, **settings: Any
) -> None:
    """Show a sentence's nearest pairs, and where each output token came from."""
    from .explanation import page, show

    with translate.Translator.open(store, model=model, device=device) as translator:
        report = translate.explain(translator, text, **settings)
    if html:
        with streams.output(html) as out:
            out.write(page(report).encode())
    if as_json:
        click.echo(json.dumps(report, ensure_ascii=False, indent=2))
    elif not html:
        show(report)
