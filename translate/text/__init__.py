"""What happens to text on its way to and from a model: masking and sentence splitting."""

from .masking import Masked, Masker
from .patterns import placeholders
from .slots import MASK
from .splitting import Split, split
from .words import is_variant, reverted, similarity, words

__all__ = [
    "MASK",
    "Masked",
    "Masker",
    "Split",
    "is_variant",
    "placeholders",
    "reverted",
    "similarity",
    "split",
    "words",
]
