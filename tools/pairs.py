"""`knnmt pairs`: show what a file would add to a store."""

from pathlib import Path

import click
from kvstore_tools.console import say
from kvstore_tools.streams import write_json_lines


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--source-lang", required=True, metavar="TAG", help="Source language, such as en.")
@click.option("--target-lang", required=True, metavar="TAG", help="Target language, such as de or pt-BR.")
def pairs(file: Path, source_lang: str, target_lang: str) -> None:
    """Print the pairs that FILE would import, as JSON Lines.

    FILE is TMX, XLIFF, PO, MO, TSV, CSV or JSON Lines, plain or compressed. No model is loaded.
    """
    from translate.formats import Summary, read_memory

    summary = Summary()
    found = read_memory(file, source_lang, target_lang, summary)
    write_json_lines(
        {name: value for name, value in vars(pair).items() if value and name != "origin"} for pair in found
    )
    say(str(summary))
