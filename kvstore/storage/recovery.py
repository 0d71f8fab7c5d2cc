"""What a store keeps outside LMDB about its latest commit: its number, and a copy of its manifest and deletions."""

import base64
import json
import os
from contextlib import suppress
from pathlib import Path

from . import files
from .catalog import Ledger, seal, unsealed
from .manifest import Manifest

NAMES = ("recovery.0", "recovery.1")  # Generations take turns, so that a torn write spares the latest commit's.


def _overwrite(path: Path, data: bytes, durably: bool = True) -> None:
    new = not path.exists()
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(data)
        file.truncate()
        if durably:
            os.fsync(file.fileno())
    if durably and new:
        files.sync(path.parent)


def note_generation(root: Path, generation: int) -> None:
    """Record a durable commit outside LMDB, which falls back on the one before if its header is damaged."""
    with suppress(OSError):
        _overwrite(root / "generation", seal(b"generation", generation.to_bytes(8, "little")), durably=False)


def noted_generation(root: Path) -> int:
    """A lower bound on the current generation."""
    try:
        return int.from_bytes(unsealed(b"generation", (root / "generation").read_bytes()) or b"", "little")
    except OSError:
        return 0


def _packed(ledger: Ledger) -> bytes:
    dead = {name: base64.b64encode(bits).decode() for name, bits in ledger.deletions.items()}
    return seal(b"recovery", ledger.manifest.to_bytes() + b"\n" + json.dumps(dead).encode())


def save(root: Path, ledger: Ledger) -> None:
    """Write the copy of a commit. It must be durable before the commit is, or a deletion could be forgotten."""
    _overwrite(root / NAMES[ledger.manifest.generation % 2], _packed(ledger))


def _load(path: Path) -> Ledger | None:
    try:
        payload = unsealed(b"recovery", path.read_bytes())
    except FileNotFoundError:
        return None
    if payload is None:
        return None
    manifest, _, dead = payload.partition(b"\n")
    deletions = {name: base64.b64decode(bits) for name, bits in json.loads(dead).items()}
    return Ledger(Manifest.from_bytes(manifest, path), deletions)


def copies(root: Path) -> list[Ledger]:
    """The copies that are intact."""
    return [ledger for name in NAMES if (ledger := _load(root / name))]


def damaged(root: Path) -> list[str]:
    """The names of the copies that are there, and fail their checksum."""
    return [
        name for name in NAMES if (root / name).is_file() and (root / name).stat().st_size and not _load(root / name)
    ]


def settle(root: Path, ledger: Ledger) -> None:
    """Withdraw the copy of a commit that never happened, and supply what is missing or damaged of `ledger`'s."""
    generation = ledger.manifest.generation
    own, other = root / NAMES[generation % 2], root / NAMES[1 - generation % 2]
    if not own.exists() or own.read_bytes() != _packed(ledger):
        save(root, ledger)
    if (ahead := _load(other)) and ahead.manifest.generation > generation:
        _overwrite(other, b"")
    if noted_generation(root) < generation:
        note_generation(root, generation)
