"""Following the latest commit of a store."""

import weakref
from contextlib import closing
from pathlib import Path

from kvstore.errors import InvalidArgument

from . import files
from .catalog import Catalog, Records, noted_generation
from .version import Version


class Head:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._catalog = Catalog.acquire(root)
        self._release = weakref.finalize(self, self._catalog.release)
        self._known: tuple[int, Version | None] = (-1, None)  # By LMDB transaction id.

    @property
    def catalog(self) -> Catalog:
        if not self._release.alive:
            raise InvalidArgument(f"The store {self.root} is closed; open it again.")
        return self._catalog

    def close(self) -> None:
        self._known = (-1, None)
        self._release()

    def offer(self, version: Version) -> None:
        """Let the next read reuse the files that a commit has opened."""
        self._known = (-1, version)

    def version(self) -> Version:
        version, records = self.pin()
        records.close()
        return version

    def pin(self) -> tuple[Version, Records]:
        """The latest commit, and a read transaction on it that the caller must close."""
        while True:
            floor = noted_generation(self.root) if self._known[1] is None else 0
            records = self.catalog.begin()
            try:
                if version := self._load(records, floor):
                    return version, records
            except BaseException:
                records.close()
                raise
            records.close()

    def _load(self, records: Records, floor: int) -> Version | None:
        """None if a later commit removed files of this one before they were mapped."""
        known_id, known = self._known
        if known_id == records.id:
            return known
        manifest = records.manifest()
        if manifest.generation < floor:
            raise files.damaged(self.root / "catalog", f"has lost commit {floor}")
        version = Version(self.root, manifest, records, known)
        if version.missing:
            with closing(self.catalog.begin()) as latest:
                if latest.id != records.id:
                    return None
        self._known = (records.id, version)
        return version
