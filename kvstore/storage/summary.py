"""What a store holds, and where its bytes go."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .manifest import FORMAT
from .version import Version

_PARTS = {"codes": "codes", "values": "values", "vectors": "vectors"}
_PARTS |= dict.fromkeys(["text", "text_blocks", "text_hashes"], "text")


def _sizes(version: Version) -> dict[str, int]:
    sizes = Counter(dict.fromkeys(["codes", "values", "bookkeeping", "catalog", "vectors", "text"], 0))

    def add(part: str, path: Path) -> None:
        with suppress(FileNotFoundError):  # A writer may be removing it.
            sizes[part] += path.stat().st_size

    for segment in version.segments:
        for file in segment.files():
            add(_PARTS.get(file.path.parent.name, "bookkeeping"), file.path)
    for path in (version.root / "catalog").iterdir():
        add("catalog", path)
    for role, file in version.blobs.items():
        add(role, file.path)
    for name, parts in version.parts.items():
        for file in (file for part in parts for file in part.files.values()):
            add(f"{name} index", file.path)
    return dict(sizes)


def _lengths(version: Version) -> list[dict[str, int]]:
    """A histogram of sentence lengths in powers of two."""
    counts = np.zeros(33, np.int64)
    for segment, rows in version.select():
        counts += np.bincount(np.frexp(segment.lengths(rows))[1], minlength=len(counts))
    used = np.flatnonzero(counts).tolist()
    bins = range(used[0], used[-1] + 1) if used else ()
    return [{"from": 1 << bits - 1, "to": (1 << bits) - 1, "sentences": int(counts[bits])} for bits in bins]


def describe(version: Version) -> dict[str, Any]:
    manifest, sizes = version.manifest, _sizes(version)
    stored = sum(entry.tokens for entry in manifest.segments)
    core = sum(sizes[part] for part in ("codes", "values", "bookkeeping", "catalog"))
    return {
        "format": FORMAT,
        "generation": manifest.generation,
        "sentences": version.sentences,
        "tokens": version.tokens,
        "segments": len(manifest.segments),
        "dead_share": 1 - version.tokens / stored if stored else 0.0,
        "dim": manifest.dim,
        "vector_dim": manifest.vector_dim,
        "quantizer": version.quantizer.spec if version.quantizer else None,
        "indexes": {name: {**entry.settings, "parts": len(entry.parts)} for name, entry in manifest.indexes.items()},
        "bytes": sizes,
        "total_bytes": sum(sizes.values()),
        "bytes_per_token": core / version.tokens if version.tokens else None,
        "lengths": _lengths(version),
        "metadata": version.metadata,
    }
