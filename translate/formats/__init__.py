"""Reading translation memories and line-aligned text, and filling PO and XLIFF files."""

from translate.formats.aligned import read_aligned
from translate.formats.files import read_lines
from translate.formats.memory import can_fill, fill, read_memory
from translate.formats.records import Pair, Summary, pair_id

__all__ = ["Pair", "Summary", "can_fill", "fill", "pair_id", "read_aligned", "read_lines", "read_memory"]
