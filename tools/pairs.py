"""`knnmt pairs`: show what a file would add to a store."""

import json
import sys
from pathlib import Path

import click
from kvstore_tools.console import say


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
    for pair in read_memory(file, source_lang, target_lang, summary):
        record = {name: value for name, value in vars(pair).items() if value is not None}
        line = json.dumps(record, ensure_ascii=False)
        for separator in "\x85\u2028\u2029":  # Some readers end a line at these.
            line = line.replace(separator, f"\\u{ord(separator):04x}")
        sys.stdout.buffer.write(line.encode() + b"\n")
    sys.stdout.buffer.flush()
    say(str(summary))
