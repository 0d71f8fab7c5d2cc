"""The description of one commit: which immutable files make up the store."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from kvstore.errors import UnsupportedFormat

FORMAT = 1
FOLDERS = ("segments", "indexes", "blobs")


def check_format(found: Any, path: Path) -> None:
    if found != FORMAT:
        raise UnsupportedFormat(
            f"{path} has format {found}; this release reads format {FORMAT}. Use the release that wrote it."
        )


@dataclass(frozen=True)
class Blob:
    name: str
    checksum: str


@dataclass(frozen=True)
class SegmentEntry:
    name: str
    checksum: str  # Of the group's zarr.json, which lists the checksums of all other files.
    base: int  # Serial of the first row. Serials number every put ever made, in write order.
    sentences: int
    tokens: int
    size: int  # Uncompressed bytes.
    dead_sentences: int = 0
    dead_tokens: int = 0

    @property
    def live_sentences(self) -> int:
        return self.sentences - self.dead_sentences


@dataclass(frozen=True)
class PartEntry:
    """A piece of an index, over the serials in `[start, stop)` that were live when it was built."""

    name: str
    start: int
    stop: int
    sentences: int
    files: dict[str, str]


@dataclass(frozen=True)
class IndexEntry:
    settings: dict[str, str] = field(default_factory=dict)
    parts: tuple[PartEntry, ...] = ()

    @property
    def stop(self) -> int:
        """Where the tail begins: later sentences are searched directly."""
        return self.parts[-1].stop if self.parts else 0


@dataclass(frozen=True)
class Manifest:
    dim: int
    metadata: Blob
    quantizer: Blob | None = None
    fingerprint: str | None = None  # Of the quantizer.
    vector_dim: int | None = None
    generation: int = 0
    next_serial: int = 0
    segments: tuple[SegmentEntry, ...] = ()
    indexes: dict[str, IndexEntry] = field(default_factory=lambda: {"sentences": IndexEntry()})

    def to_bytes(self) -> bytes:
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars).encode()

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> Self:
        fields = json.loads(data)
        check_format(fields.pop("format"), path)
        fields["metadata"] = Blob(**fields["metadata"])
        fields["quantizer"] = fields["quantizer"] and Blob(**fields["quantizer"])
        fields["segments"] = tuple(SegmentEntry(**entry) for entry in fields["segments"])
        fields["indexes"] = {
            name: IndexEntry(index["settings"], tuple(PartEntry(**part) for part in index["parts"]))
            for name, index in fields["indexes"].items()
        }
        return cls(**fields)

    def names(self) -> set[str]:
        """Every entry of `FOLDERS` that this commit needs."""
        blobs = {blob.name for blob in (self.metadata, self.quantizer) if blob}
        parts = {part.name for index in self.indexes.values() for part in index.parts}
        return blobs | parts | {entry.name for entry in self.segments}
