"""A storage engine for sentence-keyed token datastores."""

from typing import TYPE_CHECKING, Any

from .errors import Busy, Corruption, Error, InvalidArgument, NotFound, UnsupportedFormat, WriteFailed
from .quantizer import Quantizer
from .reader import Sentence, Snapshot
from .storage.files import publish
from .storage.verification import Damage, verify
from .store import Store
from .writer import SegmentWriter, Writer

if TYPE_CHECKING:
    from .search.subset import Hits, Subset

__all__ = [
    "Busy",
    "Corruption",
    "Damage",
    "Error",
    "Hits",
    "InvalidArgument",
    "NotFound",
    "Quantizer",
    "SegmentWriter",
    "Sentence",
    "Snapshot",
    "Store",
    "Subset",
    "UnsupportedFormat",
    "WriteFailed",
    "Writer",
    "publish",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("Hits", "Subset"):  # They need torch, which takes seconds to load.
        from .search import subset

        return getattr(subset, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
