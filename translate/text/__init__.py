"""What happens to text on its way to and from a model: masking and sentence splitting."""

from translate.text.masking import Masked, Masker
from translate.text.patterns import placeholders
from translate.text.splitting import Split, split

__all__ = ["Masked", "Masker", "Split", "placeholders", "split"]
