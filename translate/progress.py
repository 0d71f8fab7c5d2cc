"""How long jobs tell their callers where they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]  # Stage, done, total if known.


def quiet(stage: str, done: int, total: int | None) -> None:
    """Report nothing."""
