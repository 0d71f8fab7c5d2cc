"""The files that a list of files and folders stands for."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from translate.errors import InputError

from .files import plain_name, suffix
from .languages import OtherLanguages

log = logging.getLogger("translate")
T = TypeVar("T")


class Member(NamedTuple):
    path: Path
    name: Path  # Below the folder that was given, or else the file's own name.
    named: bool  # It was given itself.


def members(paths: Iterable[Path], suffixes: Collection[str], without: Path | None = None) -> list[Member]:
    """Each file, and each folder's files with these suffixes, less hidden ones and those in the folder `without`."""
    found: dict[Path, Member] = {}
    for path in paths:
        path.stat()
        own = _below(path, suffixes, without) if path.is_dir() else [Member(path, Path(path.name), True)]
        found |= {member.path.resolve(): member for member in own}
    return list(found.values())


def _below(folder: Path, suffixes: Collection[str], without: Path | None) -> list[Member]:
    def fail(error: OSError) -> None:
        raise error

    found, others = [], Counter[str]()
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = sorted(
            n for n in folders if n[0] != "." and not (without and Path(parent, n).resolve() == without.resolve())
        )
        catalogues = {Path(plain_name(name)).stem for name in names if suffix(name) == ".po"}
        for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
            if suffix(path) in (".mo", ".gmo") and Path(plain_name(path)).stem in catalogues:
                continue  # Compiled from the catalogue beside it.
            if suffix(path) in suffixes:
                found.append(Member(path, path.relative_to(folder), False))
            else:
                others[suffix(path) or "no suffix"] += 1
    if not found:
        raise InputError(f"{folder} has no file whose name ends in one of {' '.join(suffixes)}.")
    if others:
        kinds = ", ".join(kind for kind, _ in others.most_common(6))
        log.info("Passed over %d file(s) of other kinds in %s (%s).", others.total(), folder, kinds)
    return found


def each(files: list[Member], read: Callable[[Member], Iterable[T]]) -> Iterator[T]:
    """What is read from each file. A folder may hold other languages too, but not only those."""
    refusals: list[OtherLanguages] = []
    for member in files:
        try:
            yield from read(member)
        except OtherLanguages as error:
            if member.named or len(refusals) + 1 == len(files):
                raise
            refusals.append(error)
    if refusals:
        log.info("Passed over %d file(s) in other languages. The first: %s", len(refusals), refusals[0])
