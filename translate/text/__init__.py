"""What happens to text on its way to and from a model: masking and sentence splitting."""

from .masking import Masked, Masker
from .patterns import placeholders
from .splitting import Split, split

__all__ = ["Masked", "Masker", "Split", "placeholders", "split"]
