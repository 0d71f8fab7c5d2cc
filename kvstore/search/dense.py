"""Exact search over keys held as floats: float16 stores, and codes decoded in advance.

A product gives |q|² + |k|² - 2 q·k, whose rounding error grows with |q|². So both are measured from a centre near
them, and a query that is still far from it, for how near its neighbours are, is done again in float64.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch

from .layout import Spans, from_ranks, smallest, to_ranks

Array = TypeVar("Array", np.ndarray, torch.Tensor)
_CELLS = 1 << 24  # Distances held at a time.
_SAMPLE = 64  # Points that give a centre.
_SQUARED = 1 << 17  # Numbers that are squared at a time, within the CPU's cache.
_ROOM = 1024  # Of |q|² over a distance. Up to this, float32 leaves the distance three or four digits.
YARDSTICK = 4  # At least this neighbour gives that distance, since the nearest may be the query itself.


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(at, at + max(1, size)) for at in range(0, count, max(1, size)))


def doubtful(norms: Array, farthest: Array) -> Array:
    """Which queries, with these |q|² and these distances to their last neighbours, rounding may have misled."""
    return norms > _ROOM * farthest


def centre(points: torch.Tensor) -> torch.Tensor:
    """(N, d) -> (d,) their mean, rounded to about their spread so that subtracting it rounds nothing."""
    sample = points[:: -(-len(points) // _SAMPLE)]
    mean = sample.mean(0)
    step = (sample - mean).abs().mean().clamp(min=2**-10).log2().ceil().exp2()
    return (mean / step).round() * step


def squares(points: torch.Tensor) -> torch.Tensor:
    """(N, d) -> (N,) |point|², without a copy of them all."""
    return torch.cat([piece.square().sum(1) for piece in points.split(max(1, _SQUARED // points.shape[1]))])


class Floats(NamedTuple):
    keys: torch.Tensor  # (N, d), each less its subset's centre
    norms: torch.Tensor  # (N,)
    centres: torch.Tensor  # (B, d)

    @classmethod
    def of(cls, keys: torch.Tensor, spans: Spans) -> Self:
        """Takes over float32 `keys`. Subsets that repeat share a centre."""
        bounds = list(zip(spans.starts.tolist(), spans.lengths.tolist(), strict=True))
        centres = dict.fromkeys(bounds, keys.new_zeros(keys.shape[1]))
        for start, length in filter(lambda span: span[1], list(centres)):
            centres[start, length] = centre(own := keys[start : start + length])
            own -= centres[start, length]
        stacked = torch.stack([centres[span] for span in bounds]) if bounds else keys[:0]
        return cls(keys, squares(keys), stacked)


def search(floats: Floats, spans: Spans, queries: torch.Tensor, k: int) -> torch.Tensor:
    """(B, W, d) queries -> (B, W, k) ranks."""
    centred, wanted = queries - floats.centres[:, None], max(k, YARDSTICK)
    norms = centred.square().sum(2)  # (B, W)
    own = [
        slice(start, start + size) for start, size in zip(spans.starts.tolist(), spans.lengths.tolist(), strict=True)
    ]

    def nearest(subset: int, which: slice | torch.Tensor, precise: bool = False) -> torch.Tensor:
        span, part = own[subset], centred[subset, which]
        if precise:
            distances = _precise(part, floats.keys[span])
        else:
            distances = torch.addmm(floats.norms[span], part, floats.keys[span].T, alpha=-2)
            distances.add_(norms[subset, which, None]).clamp_(min=0)
        return smallest(to_ranks(distances, torch.arange(span.start, span.stop, device=part.device)), wanted)

    sizes = [_CELLS // max(1, span.stop - span.start) for span in own]
    found = [nearest(subset, block) for subset, size in enumerate(sizes) for block in blocks(queries.shape[1], size)]
    ranks = torch.cat(found).view(*queries.shape[:2], wanted)
    again = doubtful(norms, from_ranks(ranks)[0].nan_to_num(posinf=0).amax(2)) & (spans.lengths[:, None] > 0)
    for subset in again.any(1).nonzero()[:, 0].tolist():  # The one wait for the device.
        for which in again[subset].nonzero()[:, 0].split(max(1, sizes[subset])):
            ranks[subset, which] = nearest(subset, which, precise=True)
    return ranks[..., :k].contiguous()


def _precise(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    device = "cpu" if keys.is_mps else keys.device  # MPS has no float64.
    wide, pieces = queries.to(device).double(), keys.split(max(1, _CELLS // keys.shape[1]))
    return torch.cat([torch.cdist(wide, piece.to(device).double()).square_().float() for piece in pieces], 1).to(
        keys.device
    )
