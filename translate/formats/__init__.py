"""Reading translation memories and line-aligned text, filling PO and XLIFF files, and writing TMX."""

from .aligned import read_aligned
from .dispatch import can_fill, fill, id_prefix, read_memory, require_plain_text
from .files import origin, read_lines
from .output import replacing, written
from .records import Pair, Pairs, Summary, pair_id
from .tmx import write_tmx

__all__ = [
    "Pair",
    "Pairs",
    "Summary",
    "can_fill",
    "fill",
    "id_prefix",
    "origin",
    "pair_id",
    "read_aligned",
    "read_lines",
    "read_memory",
    "replacing",
    "require_plain_text",
    "write_tmx",
    "written",
]
