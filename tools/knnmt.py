"""The `knnmt` command."""

import click

from . import building, curating, lm, options, pairs, serving, translating
from .console import CONTEXT, Commands


@click.group(cls=Commands, context_settings=CONTEXT)
@click.version_option(package_name="subset-knn")
def main() -> None:
    """Translate with a Hugging Face model that follows a translation memory."""
    options.prepare_process()


for command in (building.build, building.add, building.rebuild, building.tune, pairs.pairs, lm.lm):
    main.add_command(command)
for command in (curating.search, curating.remove, curating.export):
    main.add_command(command)
for command in (translating.translate_, translating.evaluate, translating.explain, serving.serve):
    main.add_command(command)
