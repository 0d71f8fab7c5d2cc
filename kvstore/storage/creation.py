"""Making a store's folder, which counts as a store only once it is complete."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kvstore.errors import InvalidArgument

from . import files, recovery
from .catalog import Ledger, Records
from .environment import DRAFT, Catalog
from .manifest import FOLDERS


def complete(root: Path, ledger: Ledger, put_ids: Callable[[Records], None] | None = None) -> None:
    """Turn a `claimed` folder, whose files are written and synced, into a store."""

    def fill(records: Records) -> None:
        if put_ids:
            put_ids(records)
        records.set_ledger(ledger)

    recovery.save(root, ledger)
    Catalog.create(root, fill, sum(entry.live_sentences for entry in ledger.manifest.segments))


def _clear(root: Path) -> None:
    """Remove all but the folder `DRAFT` itself, which marks the rest as leftovers until they are gone."""
    for path in [*root.iterdir(), *root.glob(f"{DRAFT}/*")]:
        if path != root / DRAFT:
            files.remove(path)


@contextmanager
def claimed(root: Path) -> Iterator[None]:
    """Lay out the folders of a new store, over any that a killed creator left, and take them away on failure."""
    taken = InvalidArgument(f"{root} already exists; choose a new path or an empty folder.")
    missing = [path for path in (root, *root.parents) if not path.exists()]
    if not missing and not root.is_dir():
        raise taken
    ours = False
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, descriptor := os.open(root, os.O_RDONLY))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Only one of two racing creators succeeds.
            except BlockingIOError:
                missing = []
                raise taken from None
            names = {path.name for path in root.iterdir()}
            if names and not {DRAFT} <= names <= {DRAFT, *FOLDERS, *recovery.NAMES}:
                raise taken
            ours = True
            (root / DRAFT).mkdir(exist_ok=True)
            for path in (root / DRAFT, *missing):
                files.sync(path.parent)
            _clear(root)
            for folder in FOLDERS:
                (root / folder).mkdir()
            yield
        except BaseException:
            with suppress(OSError):
                if ours:
                    _clear(root)
                    files.remove(root / DRAFT)
                for path in missing:
                    path.rmdir()
            raise
