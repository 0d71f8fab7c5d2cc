"""The combiner: a small network that corrects each neighbour's say, given its features."""

import functools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Self

import torch

from translate.metadata import Layers, packed, unpacked

from .features import FEATURES

_MOST = 12.0  # Nats. A correction beyond this would be an extrapolation, and could overflow.


class Combiner:
    """ReLU layers. Each matrix is (inputs + 1, outputs), with its biases in the last row."""

    def __init__(self, matrices: Sequence[torch.Tensor]) -> None:
        self.matrices = list(matrices)

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        """(R, k, F) -> (R, k) logarithms of the factors by which the neighbours' odds change."""
        x = features.flatten(0, 1)
        for number, matrix in enumerate(self.matrices):
            x = torch.addmm(matrix[-1], x.relu() if number else x, matrix[:-1])
        return x.view(features.shape[:2]).clamp(-_MOST, _MOST)

    @classmethod
    @functools.lru_cache(maxsize=16)
    def of(cls, layers: Layers | None) -> Self:
        """A store's own, or else the prior. That also serves a store whose own was fitted on other features."""
        if layers is None or layers.features != FEATURES:
            layers = Layers.parse(json.loads(resources.files(__package__).joinpath("prior.json").read_text("ascii")))
        matrices, inputs = [], len(layers.features)
        for text in layers.matrices:
            matrix = unpacked(text).reshape(inputs + 1, -1)
            with torch.inference_mode(False):  # The first caller may be decoding, and a later one fitting.
                matrices.append(torch.from_numpy(matrix))
            inputs = matrix.shape[1]
        return cls(matrices)

    def layers(self) -> Layers:
        return Layers(FEATURES, tuple(packed(matrix.detach().numpy()) for matrix in self.matrices))
