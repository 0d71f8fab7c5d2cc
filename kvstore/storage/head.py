"""Following the latest commit of whichever store is at a path."""

import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kvstore.errors import InvalidArgument, NotFound

from . import files
from .catalog import Records
from .environment import Catalog, identity
from .recovery import noted_generation
from .version import Version


class _Known(NamedTuple):
    catalog: Catalog
    version: Version | None = None
    id: int = -1  # Of the LMDB transaction that `version` was read in.


class Head:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._known: _Known | None = _Known(Catalog.acquire(root))

    def _state(self) -> _Known:
        """While nothing is at the path, as between two renames, the store that was there goes on answering."""
        known = self._known
        if known is None:
            raise InvalidArgument(f"The store {self.root} is closed; open it again.")
        if identity(self.root) not in (None, known.catalog.identity):
            self._remember(known := _Known(Catalog.acquire(self.root)))
        return known

    def _remember(self, known: _Known) -> None:
        if self._known is not None:
            self._known = known

    @property
    def catalog(self) -> Catalog:
        return self._state().catalog

    def close(self) -> None:
        self._known = None

    def offer(self, catalog: Catalog, version: Version) -> None:
        """Let the next read reuse the files that a commit has opened."""
        self._remember(_Known(catalog, version))

    def version(self) -> Version:
        version, records = self.pin()
        records.close()
        return version

    def pin(self) -> tuple[Version, Records]:
        """The latest commit, and a read transaction on it that the caller must close."""
        while True:
            known = self._state()
            floor = 0 if known.version else noted_generation(self.root)
            records = known.catalog.read()
            try:
                if version := self._load(known, records, floor):
                    return version, records
            except BaseException:
                records.close()
                raise
            records.close()

    def _load(self, known: _Known, records: Records, floor: int) -> Version | None:
        """None if a later commit, or another store, took the place of this one before its files were mapped."""
        if known.id == records.id:
            return known.version
        manifest = records.manifest()
        version = Version(self.root, manifest, records, known.version)
        if version.missing or manifest.generation < floor:
            with closing(known.catalog.read()) as latest:
                if latest.id != records.id or self.catalog is not known.catalog:
                    return None
            if not os.path.lexists(self.root):
                raise NotFound(f"The store at {self.root} has been moved or removed; open it again.")
        if manifest.generation < floor:
            raise files.damaged(self.root / "catalog", f"has lost commit {floor}")
        self._remember(_Known(known.catalog, version, records.id))
        return version
