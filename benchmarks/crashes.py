"""Crash safety at full length: every scenario of tests/support/faults.py, with many trials."""

import tempfile
from pathlib import Path
from unittest import mock

import click

import kvstore
from tests.support import faults
from tests.support.workload import WINDOW, advance, prepare, scaled_down

from .report import header


@click.command()
@click.option("--kills", "kill_count", default=200, show_default=True)
@click.option("--damage", "trials", default=300, show_default=True, help="How many files to spoil.")
@click.option("--repairs", default=200, show_default=True, help="How many catalogs to damage and repair.")
@click.option("--stride", default=1, show_default=True, help="Fail only every nth step.")
@click.option("--small-disk", type=Path, help="A folder on a file system of a few MB, which will be filled.")
@click.option("--folder", type=Path, help="Where to put the stores.")
@click.option("--seed", default=0, show_default=True)
def main(kill_count, trials, repairs, stride, small_disk, folder, seed):
    print(header())

    def show(name, outcomes):
        print(f"{name:<34}", ", ".join(f"{key}: {value}" for key, value in outcomes.items()), flush=True)

    with tempfile.TemporaryDirectory(dir=folder) as temporary, scaled_down():
        original = Path(temporary, "store")
        prepare(original, WINDOW + 1)
        for name, operation in [("commit", advance), ("compaction", kvstore.Store.compact)]:
            with mock.patch("os.fsync"):  # Nothing here outlives the page cache.
                show(f"{name}, each step failing", faults.failed_steps(original, operation, stride))
                show(f"{name}, file size limit", faults.full_disk(original, operation, [1 << n for n in range(6, 21)]))
            if small_disk:
                sizes = range(0, 600_000, 8192 * stride)
                show(f"{name}, full disk", faults.full_disk(original, operation, sizes, small_disk))
            show(f"{name}, power cut", faults.power_cuts(original, operation))
        show("creation, killed at each step", faults.killed_creations(Path(temporary)))
        show(f"kill -9, seed {seed}", faults.kills(original, kill_count, seed))
        show(f"damaged files, seed {seed}", faults.damage(original, trials, seed))
        show(f"repairs, seed {seed}", faults.repairs(original, repairs, seed))
    print("No guarantee was broken.")


if __name__ == "__main__":
    main()
