"""Build a store from the example memory, and show what it changes in sentences that it does not hold."""

import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

import translate
from translate.formats import read_aligned, read_lines

HERE = Path(__file__).parent


def main() -> None:
    sources = list(read_lines(HERE / "unseen.en"))
    with tempfile.TemporaryDirectory() as folder:
        store, pairs = Path(folder, "store"), read_aligned(HERE / "memory.en", HERE / "memory.de")
        translate.build(store, pairs, model="google-t5/t5-small", source_lang="en", target_lang="de")
        with translate.Translator.open(store) as translator:
            base, adapted = translator.translate(sources, weight=0), translator.translate(sources)
    table = Table("source", "t5-small alone", "with the memory", show_lines=True)
    for row in zip(sources, base, adapted, strict=True):
        table.add_row(*map(Text, row))
    Console().print(table)


if __name__ == "__main__":
    main()
