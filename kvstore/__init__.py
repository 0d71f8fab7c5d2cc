"""A storage engine for sentence-keyed token datastores."""

from typing import TYPE_CHECKING, Any

from . import forking  # noqa: F401 - Registers itself.
from .errors import Busy, Corruption, Error, InvalidArgument, NotFound, UnsupportedFormat, WriteFailed
from .quantizer import Quantizer
from .reader import Entry, Sentence, Snapshot
from .storage.files import publish
from .storage.locking import locked
from .storage.repair import Repair, repair
from .storage.verification import Damage, verify
from .store import Store
from .writer import SegmentWriter, Writer

if TYPE_CHECKING:
    from .search.hits import Hits
    from .search.subset import Subset

__all__ = [
    "Busy",
    "Corruption",
    "Damage",
    "Entry",
    "Error",
    "Hits",
    "InvalidArgument",
    "NotFound",
    "Quantizer",
    "Repair",
    "SegmentWriter",
    "Sentence",
    "Snapshot",
    "Store",
    "Subset",
    "UnsupportedFormat",
    "WriteFailed",
    "Writer",
    "locked",
    "publish",
    "repair",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("Hits", "Subset"):  # They need torch, which takes seconds to load.
        from .search import subset

        return getattr(subset, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
