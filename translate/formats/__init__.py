"""Reading translation memories and line-aligned text, filling documents, and writing TMX."""

from .aligned import read_aligned
from .dispatch import can_fill, fill, id_prefix, read_memory
from .files import origin, read_lines
from .output import replacing, written
from .pages import translate_html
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
    "translate_html",
    "write_tmx",
    "written",
]
