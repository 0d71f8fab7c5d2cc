"""`knnmt pairs`: show what a file would add to a store."""

from pathlib import Path

import click

from . import options
from .streams import write_json_lines


@click.command()
@click.argument("files", type=options.PATH, nargs=-1, required=True)
@click.option("--source-lang", required=True, metavar="TAG", help="Source language, such as en.")
@click.option("--target-lang", required=True, metavar="TAG", help="Target language, such as de or pt-BR.")
@options.encoding
def pairs(files: tuple[Path, ...], source_lang: str, target_lang: str, encoding: str | None) -> None:
    """Print the pairs that FILES would import, as JSON Lines.

    Each is TMX, XLIFF, PO, MO, TSV, CSV or JSON, plain or compressed, or a folder of them. No model is loaded.
    """
    write_json_lines(
        {name: value for name, value in vars(pair).items() if value not in (None, ()) and name != "origin"}
        for pair in options.read_pairs(None, None, files, (source_lang, target_lang), encoding)
    )
