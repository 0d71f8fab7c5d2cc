"""Reading translation memories and line-aligned text, and filling PO and XLIFF files."""

from .aligned import read_aligned
from .dispatch import can_fill, fill, read_memory
from .files import read_lines
from .records import Pair, Pairs, Summary, pair_id

__all__ = ["Pair", "Pairs", "Summary", "can_fill", "fill", "pair_id", "read_aligned", "read_lines", "read_memory"]
