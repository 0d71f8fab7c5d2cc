"""File readers: units found in real files, time and memory on a large TMX, and refusals at the limits.

python -m benchmarks.formats --data DIR, where DIR/formats holds the files that its index.tsv lists.
"""

import csv
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import click

from translate.errors import InputError
from translate.formats import Summary, read_memory

UNIT = (
    '<tu tuid="{0}"><tuv xml:lang="en-US"><seg>Press the button to print page {0}.</seg></tuv>'
    '<tuv xml:lang="de-DE"><seg>Drücken Sie die Taste, um Seite {0} zu drucken.</seg></tuv></tu>\n'
)


def coverage(folder: Path) -> bool:
    """Compare the units that give pairs with the index's count, file by file."""
    with (folder / "index.tsv").open(encoding="utf-8") as index:
        rows = list(csv.DictReader(index, delimiter="\t"))
    matches = 0
    for row in rows:
        pairs = read_memory(folder / row["file"], row["source"], row["target"], summary := Summary())
        units = len({pair.unit or position for position, pair in enumerate(pairs)})
        drafts = summary.skipped["unconfirmed"]  # The index counts them too.
        matches += units + drafts == int(row["complete_pairs"])
        click.echo(f"{row['file']:32} {units:6} units and {drafts} unconfirmed, expected {row['complete_pairs']}")
    click.echo(f"{matches} of {len(rows)} files match")
    return matches == len(rows)


def _read(path: Path) -> tuple[str, float, float]:
    start = time.process_time()
    try:
        outcome = f"{sum(1 for _ in read_memory(path, 'en', 'de')):,} pairs"
    except InputError as error:
        outcome = str(error).replace(str(path), path.name)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return outcome, time.process_time() - start, peak / 1e6


def measure(path: Path, head: str, body: str, repeats: int, tail: str) -> float:
    """Write a file and read it in a fresh process. Returns the CPU seconds of the reading."""
    with path.open("w", encoding="utf-8") as file:
        file.write(head)
        file.writelines(body.format(number) for number in range(repeats))
        file.write(tail)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        outcome, seconds, megabytes = pool.apply(_read, (path,))
    path.unlink()
    click.echo(f"{path.name:14} {seconds:6.2f} s CPU {megabytes:5.0f} MB peak  {outcome}")
    return seconds


@click.command()
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), required=True)
@click.option("--units", default=1_000_000, help="Units in the large TMX; the small one has a tenth.")
def main(data: Path, units: int) -> None:
    from benchmarks.report import header

    click.echo(header())
    complete = coverage(data / "formats")
    with tempfile.TemporaryDirectory() as name:
        folder, head, tail = Path(name), '<tmx version="1.4"><body>', "</body></tmx>"
        small = measure(folder / "small.tmx", head, UNIT, units // 10, tail)
        large = measure(folder / "large.tmx", head, UNIT, units, tail)
        click.echo(f"10 times the units take {large / small:.1f} times as long")
        for suffix in ("tsv", "jsonl", "po", "tmx"):
            measure(folder / f"100MB.{suffix}", head if suffix == "tmx" else "", "a" * 10**6, 100, "")
        measure(folder / "nested.tmx", head, "<hi>", 10**6, "")
    sys.exit(not complete)


if __name__ == "__main__":
    main()
