"""What happens to text on its way to and from a model: plain forms, masking and sentence splitting."""

from .cuts import Segment
from .masking import Hints, Masked, Masker
from .patterns import placeholders
from .slots import MASK, is_spaced_script
from .splitting import Split, split
from .words import is_variant, is_word, reverted, similarity, words

__all__ = [
    "MASK",
    "Hints",
    "Masked",
    "Masker",
    "Segment",
    "Split",
    "is_spaced_script",
    "is_variant",
    "is_word",
    "placeholders",
    "reverted",
    "similarity",
    "split",
    "words",
]
