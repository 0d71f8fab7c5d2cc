"""Option groups and input handling that the commands share."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .console import say

if TYPE_CHECKING:
    from translate.formats import Pair

PRECISIONS = "int8|bfloat16|float16|float32"
PATH = click.Path(path_type=Path)


def group(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _known_encoding(context: click.Context, parameter: click.Parameter, label: str | None) -> str | None:
    if label is not None:
        from translate.formats.files import encoding_named

        encoding_named(label)
    return label


store = click.argument("store", type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device = click.option("--device", help="cpu, cuda, cuda:1 or mps.  [default: the best one present]")
loading = group(click.option("--model", help="Another copy of the store's model, if that has moved."), device)
quantizer = click.option("--quantizer", default="auto", help='"none" for float16 keys, or a spec such as PCA256,PQ64.')
encoding = click.option(
    "--encoding",
    callback=_known_encoding,
    help="Of files that do not state one, such as windows-1252.  [default: UTF-8]",
)
inputs = group(
    click.option("--source", type=PATH, help="Source text, one segment a line."),
    click.option("--target", type=PATH, help="Its translation, line for line."),
    click.option(
        "--memory", type=PATH, multiple=True, help="TMX, XLIFF, PO, MO, TSV, CSV, JSON, or a folder. Repeatable."
    ),
    encoding,
)
tagging = click.option("--tag", "tags", multiple=True, help="Keep the pairs private to this tag. Repeatable.")
all_tags = click.option("--all-tags", is_flag=True, help="Every pair, whatever its tags.")
cluster = group(
    click.option("--workers", type=click.IntRange(1), help="Encode on this many local Dask workers."),
    click.option("--scheduler", metavar="ADDRESS", help="Encode on an existing Dask cluster."),
)
mixing = group(
    click.option("--weight", type=float, help="A fixed weight of the memory; 0 turns it off.  [default: adaptive]"),
    click.option("--temperature", type=float, help="Of the neighbours' softmax.  [default: calibrated]"),
)
decoding = group(
    click.option("--glossary", type=PATH, help="Terms and names that must hold: TBX, a table, or a list of names."),
    click.option("--beam", type=int, help="Beam width.  [default: 5]"),
    click.option("--preset", type=click.Choice(["paper"]), help="Use the paper's n, k, temperature and weight."),
    click.option("--fast", is_flag=True, help="A narrower search, for a little less quality."),
    click.option(
        "--precision", metavar=PRECISIONS, help="float32 also searches the full beam.  [default: the store's]"
    ),
    click.option("--tag", "tags", multiple=True, help="Prefer this tag's pairs to the shared ones. Repeat to rank."),
    all_tags,
    click.option("-n", "--n", "n", type=int, help="Sentences in a subset.  [default: 64, or as tuned]"),
    click.option("-k", "--k", "k", type=int, help="Neighbours of a token.  [default: 32, or as tuned]"),
    click.option(
        "--retrieval", metavar="hybrid|vectors|bm25|full", help="How to choose the subset.  [default: hybrid]"
    ),
    mixing,
    click.option(
        "--exact/--no-exact", default=None, help="Return stored translations of stored sources.  [default: on]"
    ),
    click.option("--length-penalty", type=float, help="Above 1 favours longer output.  [default: 1]"),
    click.option("--batch-tokens", type=int, help="Source tokens in a batch.  [default: by device]"),
    loading,
)


def read_pairs(
    source: Path | None, target: Path | None, memory: tuple[Path, ...], languages: tuple[str, str], encoding: str | None
) -> Iterator["Pair"]:
    """Check the options now; then stream the pairs, and report on them at the end."""
    from translate import formats
    from translate.formats import dispatch, folders

    if (source is None) != (target is None) or not (source or memory):
        raise click.UsageError("Give --source with --target, or --memory.")
    for path in filter(None, [source, target]):
        path.stat()  # A mistyped name fails before the model loads.
    files = folders.members(memory, dispatch.MEMORIES)

    def stream() -> Iterator["Pair"]:
        summary = formats.Summary()
        if source and target:
            yield from formats.read_aligned(source, target, summary, encoding)
        yield from folders.each(files, lambda member: formats.read_memory(member.path, *languages, summary, encoding))
        say(str(summary))

    return stream()


def glossary(settings: dict[str, Any], store: Path, encoding: str | None) -> dict[str, Any]:
    """The setting with its file read: once, and before the model loads."""
    from translate import Glossary

    path = settings["glossary"]
    return {"glossary": path and Glossary.read(path, *store_languages(store), encoding)}


def store_languages(path: Path, source: str | None = None, target: str | None = None) -> tuple[str, str]:
    """The store's languages, or the given variants of them."""
    import kvstore
    from translate.metadata import recipe_of

    with kvstore.Store.open(path) as opened:
        recipe = recipe_of(opened)
    own = recipe.source_lang, recipe.target_lang
    wanted = source or own[0], target or own[1]
    if wanted == own:
        return own
    from translate.languages import same

    if not all(map(same, own, wanted)):
        raise click.ClickException(
            f"{path} translates {' to '.join(own)}, not {' to '.join(wanted)}; build another store."
        )
    return wanted


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _leave() -> None:
    """Skip the last collection, unless Triton is loaded: it would print whatever is left of it as a leak."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()


def prepare_process() -> None:
    """Show our own messages and quieten the libraries'. Runs before any of them loads."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Idle OpenMP threads otherwise spin for milliseconds, which is ruinous beside any other busy process.
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")
    # The libraries bring a million objects that live to the end. Looking through them is a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(_leave)
    log = logging.getLogger("translate")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
