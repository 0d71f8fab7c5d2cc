"""Copying one commit of a store that others may be writing to."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from kvstore.errors import InvalidArgument

from . import creation, files
from .files import MappedFile
from .head import Head
from .verification import check_ids
from .version import Version


def require_outside(root: Path, target: Path) -> None:
    if target.resolve().is_relative_to(root.resolve()):
        raise InvalidArgument(f"{target} lies within the store {root}; choose a path outside it.")


def _contents(version: Version, known: dict[Path, MappedFile | bytes]) -> Iterator[tuple[Path, MappedFile | bytes]]:
    """Every file of a commit, in a form that outlives its removal. The newest segments go first, as they do on disk."""
    for segment in reversed(version.segments):
        for file in segment.files():
            if file.path.name == "zarr.json" and (file.path in known or not file.missing):
                # Read now, because a map for each would double what a large store needs.
                known[file.path] = known.get(file.path) or file.checked().tobytes()
            yield file.path, known.get(file.path, file)
    parts = (file for parts in version.parts.values() for part in parts for file in part.files.values())
    yield from ((file.path, file) for file in (*parts, *version.blobs.values()))


def backup(head: Head, target: Path) -> None:
    require_outside(head.root, target)
    known: dict[Path, MappedFile | bytes] = {}
    while True:
        version, records = head.pin()
        with closing(records):
            contents = dict(_contents(version, known))
            gone = any(isinstance(file, MappedFile) and file.missing for file in contents.values())
            if gone and head.version().manifest != version.manifest:
                continue
            check_ids(version, records)
            with files.writing(target), creation.claimed(target):
                for path, file in contents.items():
                    copy = target / path.relative_to(version.root)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(file if isinstance(file, bytes) else file.checked().data)
                files.sync_tree(target)
                creation.complete(target, records.ledger(version.manifest), lambda new: new.copy_ids(records))  # noqa: B023
            return
