"""What both commands share: error reporting, messages and progress bars on standard error."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}


class Commands(click.Group):
    """A command group that reports expected failures as one message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when the reader has gone.
                raise
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}") from error
        except Exception as error:
            import kvstore

            if isinstance(error, kvstore.Error):
                raise click.ClickException(str(error)) from error
            raise


def say(message: str) -> None:
    click.echo(message, err=True)


@contextmanager
def progress_bars(show: bool = True) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield `report(stage, done, total)`, which draws one bar per stage on a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not (show and console.is_terminal),
        redirect_stdout=False,
        speed_estimate_period=600,
    )
    tasks: dict[str, progress.TaskID] = {}

    def report(stage: str, done: int, total: int | None) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total, completed=done)
        bars.update(tasks[stage], completed=done, total=total)

    with bars:
        yield report
