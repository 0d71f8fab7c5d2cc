"""The `knnmt` commands that translate."""

import functools
import json
import re
from pathlib import Path
from typing import IO, Any

import click

import translate

from . import options, streams
from .console import progress_bars, say


@click.command("translate")
@options.store
@click.option("-i", "--input", "path", type=options.PATH, help="Text, or a PO or XLIFF file to fill.  [default: stdin]")
@click.option("-o", "--output", type=options.PATH, help="[default: stdout]")
@options.decoding
def translate_(
    store: Path, path: Path | None, output: Path | None, model: str | None, device: str | None, **settings: Any
) -> None:
    """Translate line by line, or fill the gaps in a PO or XLIFF file."""
    from translate import formats

    path = None if str(path) == "-" else path
    fills = path is not None and path.stat() and formats.can_fill(path)
    with streams.output(output) as out, translate.Translator.open(store, model=model, device=device) as translator:
        translator.translate([], **settings)  # Refuses bad settings before waiting for input.
        if not (path and fills):
            _translate_lines(translator, path, out, settings)
            return
        recipe = translator.model.recipe
        with progress_bars() as progress:
            work = functools.partial(translator.translate, progress=progress, **settings)
            document, filled = formats.fill(path, recipe.source_lang, recipe.target_lang, work)
        out.write(document)
        say(f"Filled {filled:,} entries and marked them as needing review.")


def _translate_lines(
    translator: "translate.Translator", path: Path | None, out: IO[bytes], settings: dict[str, Any]
) -> None:
    from translate.formats import read_lines

    total = sum(1 for _ in read_lines(path)) if path and path.is_file() else None  # Also finds bad bytes early.
    done = 0
    with progress_bars(show=not out.isatty()) as progress:
        for lines in streams.arrivals(read_lines(path or streams.standard_input())):

            def within(_: str, pieces: int, of: int | None, start: int = done, size: int = len(lines)) -> None:
                progress("Translating", start + size * pieces // (of or 1), total)

            for translation in translator.translate(lines, progress=within, **settings):
                out.write(re.sub(r"[\r\n]+", " ", translation).encode() + b"\n")
            out.flush()
            progress("Translating", done := done + len(lines), total)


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
