"""The tables of positions that checkpoints compute and do not store."""

import math
from typing import Any

import torch

ROTARY = "default", "linear", "llama3", "yarn"  # The kinds whose angles do not depend on a sequence's length.


def buckets(longest: int, count: int, reach: int, both_ways: bool) -> torch.Tensor:
    """(2 longest - 1,) T5's bucket for each offset of a key from its query: one each if near, then ever wider."""
    offsets, count = torch.arange(1 - longest, longest), count // (1 + both_ways)
    distances, near = offsets.abs() if both_ways else (-offsets).clamp(min=0), count // 2
    far = near + (torch.log(distances.clamp(min=1) / near) / math.log(reach / near) * (count - near)).long()
    return torch.where(distances < near, distances, far.clamp(max=count - 1)) + count * (offsets > 0) * both_ways


def waves(rows: int, size: int, fairseq: bool) -> torch.Tensor:
    """(rows, size) sines and then cosines, whose wavelengths are spaced as fairseq or as Marian has them."""
    half = size // 2
    phases = torch.arange(rows)[:, None] * 1e4 ** (-torch.arange(half, dtype=torch.float64) / (half - fairseq))
    return torch.cat([phases.sin(), phases.cos()], 1).float()


def angles(config: Any, size: int, longest: int) -> torch.Tensor:
    """(longest, 2, size / 2) cosines and sines of rotary positions."""
    rope = config.rope_parameters
    frequencies, gain = 1 / rope["rope_theta"] ** (torch.arange(0, size, 2) / size), 1.0
    if rope["rope_type"] != "default":
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        frequencies, gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    phases = torch.arange(longest)[:, None] * frequencies.float()
    return gain * torch.stack([phases.cos(), phases.sin()], 1)
