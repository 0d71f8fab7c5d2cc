"""Single adds to a translation store: their time, a crowd of writers, and kill -9."""

import shutil
import tempfile
from pathlib import Path

import click

import translate
from tests.support import adding
from tests.translation import tiny

from . import report
from .storage import spread


@click.command()
@click.argument("part", type=click.Choice(["alone", "crowd", "kills"]))
@click.option("--store", type=click.Path(exists=True, path_type=Path), help="Work on a copy of this.")
@click.option("--model", help="Of the store of example pairs that is built otherwise.  [default: a tiny random T5]")
@click.option("--count", type=int, help="Of adds or kills.  [default: 200 alone, 1,000 in a crowd, 2,000 kills]")
@click.option("--folder", type=Path, help="Where to put the store.")
@click.option("--seed", default=0, show_default=True)
def main(part, store, model, count, folder, seed):
    """Times are medians, with quartiles, from calling `translate.add` until the commit is durable."""
    print(report.header())
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        path = Path(temporary, "store")
        if store:
            shutil.copytree(store, path)
        else:
            model = model or tiny.save("t5", Path(tempfile.mkdtemp(dir=temporary)), 0)
            translate.build(path, tiny.PAIRS, model=model, source_lang="en", target_lang="de", device="cpu")
        with translate.Translator.open(path, device="cpu") as translator:
            loaded = translator.model
            print(f"{len(translator.store):,} pairs on {loaded.recipe.fingerprint.name}")
        translate.add(path, [adding.pair("one")], model=loaded)  # Packs the weights and loads the kernels.
        if part == "alone":
            pairs = map(adding.pair, range(count or 200))
            seconds = [report.timed(lambda: translate.add(path, [pair], model=loaded))[1] for pair in pairs]  # noqa: B023
            print(f"{len(seconds):,} single adds: {spread(seconds)}, slowest {max(seconds):.2f} s")
        elif part == "crowd":
            (seconds, compactions), total = report.timed(lambda: adding.crowd(path, loaded, count or 1000, 1000))
            print(
                f"{len(seconds):,} single adds by {adding.THREADS} threads and {adding.PROCESSES} processes, beside "
                f"{compactions} compactions and an add of 1,000 pairs, in {total:.1f} s. None failed or was lost.\n"
                f"Each took {spread(seconds)}, its wait included."
            )
        else:
            print(f"kill -9, seed {seed}: {adding.kills(path, loaded, count or 2000, seed)}\nNo commit was lost.")


if __name__ == "__main__":
    main()
