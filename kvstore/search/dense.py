"""Exact search over keys held as floats: float16 stores, and codes decoded in advance."""

import torch

from .layout import Spans, smallest, to_ranks

_CELLS = 1 << 24  # Distances held at a time.


def search(keys: torch.Tensor, norms: torch.Tensor, spans: Spans, queries: torch.Tensor, k: int) -> torch.Tensor:
    """(B, W, d) queries -> (B, W, k) ranks."""
    found = []
    for start, length, own in zip(spans.starts.tolist(), spans.lengths.tolist(), queries, strict=True):
        span = slice(start, start + length)
        rows = torch.arange(start, start + length, device=keys.device)
        for part in own.split(max(1, _CELLS // max(1, length))):
            distances = torch.addmm(norms[span], part, keys[span].T, alpha=-2)
            distances.add_(part.square().sum(1, keepdim=True)).clamp_(min=0)
            found.append(smallest(to_ranks(distances, rows), k))
    return torch.cat(found).view(*queries.shape[:2], k)
