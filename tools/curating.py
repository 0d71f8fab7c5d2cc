"""The `knnmt` commands that find, remove and export stored pairs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import translate

from . import options, streams
from .console import say

if TYPE_CHECKING:
    from translate.curation import Found


def _scope(tag_help: str) -> Any:
    return options.group(click.option("--tag", "tags", multiple=True, help=f"{tag_help} Repeatable."), options.all_tags)


def _printable(text: str) -> str:
    """Stored text must not break the line, or steer the terminal."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _show(pairs: list["Found"], as_json: bool) -> None:
    if as_json:
        streams.write_json_lines(pair._asdict() for pair in pairs)
        return
    for pair in pairs:
        details = {"context": pair.context, "tags": ", ".join(pair.tags), "from": ", ".join(pair.files)}
        notes = [f"{name}: {value}" for name, value in details.items() if value] + ["corrected since"] * pair.corrected
        lines = [pair.id + (f"  ({'; '.join(notes)})" if notes else ""), f"  {pair.source}", f"  {pair.target}"]
        click.echo("\n".join(map(_printable, lines)))


@click.command()
@options.store
@click.argument("text")
@_scope("Also this tag's pairs.")
@options.as_json
def search(store: Path, text: str, as_json: bool, **scope: Any) -> None:
    """List the pairs whose source or target contains TEXT, in any letter case."""
    _show(found := translate.search(store, text, **scope), as_json)
    say(f"Found {len(found):,} pair(s).")


@click.command()
@options.store
@click.argument("text", required=False)
@click.option("--source", help="Pairs with this whole source.")
@click.option("--target", help="Pairs with this whole target.")
@click.option("--id", "ids", multiple=True, help="The pair with this id. Repeatable.")
@click.option(
    "--file", "files", type=options.PATH, multiple=True, help="Pairs that were added from this path. Repeatable."
)
@_scope("This tag's pairs, in place of the shared ones.")
@click.option("--dry-run", is_flag=True, help="List the pairs, and remove nothing.")
@options.as_json
def remove(store: Path, text: str | None, as_json: bool, **choice: Any) -> None:
    """Retract pairs whose whole source or target is TEXT, or by id or file.

    A pair must meet every kind of condition given. Removing a correction brings back the wording before it.
    """
    found = translate.remove(store, text, **choice)
    if as_json or choice["dry_run"]:
        _show(found, as_json)
    count = f"{len(found):,} pair(s)"
    say(f"Would remove {count}." if choice["dry_run"] else f"Removed {count}; `kvstore compact` erases them.")


@click.command()
@options.store
@click.option("-o", "--output", type=options.PATH, default="-", help="A .tmx file, which may end in .gz, .bz2 or .xz.")
@_scope("This tag's pairs, in place of the shared ones.")
def export(store: Path, output: Path, **scope: Any) -> None:
    """Write the pairs in use as TMX."""
    say(f"Exported {translate.export(store, output, **scope):,} pair(s).")
