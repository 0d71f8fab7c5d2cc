"""The `knnmt` commands that translate."""

import dataclasses
import functools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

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
    help="Text; PO, XLIFF, JSON, HTML or a table; or a folder of them. Repeatable.  [default: stdin]",
)
@click.option("-o", "--output", type=options.PATH, help="A file, or a folder for several.  [default: stdout]")
@click.option("--json", "as_json", is_flag=True, help="Print each line's result as a line of JSON.")
@click.option("--strict", is_flag=True, help="Exit with 3 if any segment is flagged. The output is still written.")
@click.option("--keep-fuzzy", is_flag=True, help="Leave a catalogue's fuzzy entries as they are.")
@options.encoding
@options.decoding
def translate_(
    store: Path,
    paths: tuple[Path, ...],
    output: Path | None,
    as_json: bool,
    strict: bool,
    keep_fuzzy: bool,
    encoding: str | None,
    model: str | None,
    device: str | None,
    **settings: Any,
) -> None:
    """Translate line by line, or fill the gaps in documents."""
    from translate.formats.drafts import Filling

    from . import documents

    review, lines = Review(), _are_lines(paths, output)
    if as_json and not lines:
        raise click.UsageError("--json is for lines of text that go to one output. PO and XLIFF files get comments.")
    settings |= options.glossary(settings, store, encoding)
    opened = functools.partial(translate.Translator.open, store, model=model, device=device)
    if lines:
        with streams.output(output) as out, opened() as translator:
            translator.translate([], **settings)  # Refuses bad settings before waiting for input.
            _stream(translator, paths, encoding, out, as_json, review, settings)
    else:
        found = documents.read(paths, output, options.store_languages(store), Filling(encoding, fuzzy=not keep_fuzzy))
        with opened() as translator, progress_bars() as progress:
            documents.fill(found, functools.partial(translator.results, progress=progress, **settings), review)
    if not lines or review.flagged or review.origins.total() > 1:
        say(str(review))
    if strict and review.flagged:
        sys.exit(_FLAGGED)


def _are_lines(paths: tuple[Path, ...], output: Path | None) -> bool:
    """Whether the inputs are plain text that goes to one output."""
    from translate.formats import dispatch

    files = [path for path in paths if str(path) != "-" and path.stat()]
    for path in files:
        if not path.is_dir():
            dispatch.require_plain_text(path)
    to_folder = output is not None and (
        output.is_dir() or (len(paths) > 1 and not output.suffix and not output.exists())
    )
    if not (files and to_folder) and not any(path.is_dir() or dispatch.can_fill(path) for path in files):
        return True
    if len(files) < len(paths):
        raise click.UsageError("Standard input cannot be translated together with documents, or into a folder.")
    return False


def _stream(
    translator: "translate.Translator",
    paths: tuple[Path, ...],
    encoding: str | None,
    out: IO[bytes],
    as_json: bool,
    review: Review,
    settings: dict[str, Any],
) -> None:
    from translate.formats.dispatch import text_line

    for path in paths or [Path("-")]:
        done, label = 0, f"{path} " * (len(paths) > 1)
        for lines, results in _results(translator, path, encoding, settings, show=not out.isatty()):
            for number, (line, result) in enumerate(zip(lines, results, strict=True), done + 1):
                if line.strip():
                    review.add(f"{label}line {number}", result)
            out.write(b"".join(map(_json_line if as_json else text_line, results)))
            out.flush()
            done += len(lines)


def _results(
    translator: "translate.Translator", path: Path, encoding: str | None, settings: dict[str, Any], show: bool
) -> Iterator[tuple[list[str], list[Result]]]:
    """The lines and their results, in groups, as the lines arrive."""
    from translate.formats import read_lines

    source = streams.standard_input() if str(path) == "-" else path
    is_file = source is path and path.is_file()
    done, total = 0, sum(1 for _ in read_lines(path, encoding)) if is_file else None  # Also finds bad bytes early.
    with progress_bars(show) as progress:
        for lines in streams.arrivals(read_lines(source, encoding)):

            def within(_: str, pieces: int, of: int | None, start: int = done, size: int = len(lines)) -> None:
                progress("Translating", start + size * pieces // (of or 1), total)

            yield lines, translator.results(lines, progress=within, **settings)
            progress("Translating", done := done + len(lines), total)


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
    encoding: str | None,
    as_json: bool,
    model: str | None,
    device: str | None,
    **settings: Any,
) -> None:
    """Score the base model and the adapted one on a test set."""
    tests = list(options.read_pairs(source, target, memory, options.store_languages(store), encoding))
    settings |= options.glossary(settings, store, encoding)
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
