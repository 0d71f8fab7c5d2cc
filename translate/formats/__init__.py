"""Reading translation memories and line-aligned text, and filling PO and XLIFF files."""

from translate.formats.aligned import read_aligned
from translate.formats.files import read_lines
from translate.formats.records import Pair, Summary, pair_id

__all__ = ["Pair", "Summary", "pair_id", "read_aligned", "read_lines"]
