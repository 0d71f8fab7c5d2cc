"""ADC and PQ encoding in torch operators, for accelerators without Triton."""

import torch

from .layout import NO_HIT, WORD, Spans, smallest, to_ranks


def tables(queries: torch.Tensor, centroids: torch.Tensor) -> torch.Tensor:
    """(Q, d) -> (M, Q, K) squared distances to every centroid, in one product."""
    parts = queries.reshape(len(queries), len(centroids), centroids.shape[2]).transpose(0, 1)  # (M, Q, d/M)
    centre = centroids.mean(1, keepdim=True)  # The expanded square cancels badly far from the origin.
    parts, centroids = parts - centre, centroids - centre
    left = torch.cat([parts, parts.square().sum(2, keepdim=True), torch.ones_like(parts[..., :1])], dim=2)
    norms = centroids.square().sum(2, keepdim=True)
    right = torch.cat([-2 * centroids, torch.ones_like(norms), norms], dim=2)
    return left @ right.mT


def encode(keys: torch.Tensor, centroids: torch.Tensor) -> torch.Tensor:
    """(T, d) -> (T, M) uint8."""
    return torch.cat([tables(part, centroids).argmin(2).T.byte() for part in keys.split(2048)])


def search(words: torch.Tensor, spans: Spans, centroids: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    """(B, W, d) queries -> (B, W, k) ranks."""
    subsets, width, _ = queries.shape
    offsets = torch.arange(spans.longest, device=words.device)
    inside = offsets < spans.lengths[:, None]
    rows = (spans.starts[:, None] + offsets) * inside  # (B, longest)
    distances = queries.new_zeros(subsets, width, spans.longest)
    for m, table in enumerate(tables(queries.flatten(0, 1), centroids)):
        codes = (words[m // WORD][rows] >> (m % WORD * 8)) & 255
        distances += table.view(subsets, width, -1).gather(2, codes.long()[:, None].expand(-1, width, -1))
    ranks = to_ranks(distances.clamp_(min=0), rows[:, None])
    return smallest(ranks.masked_fill_(~inside[:, None], NO_HIT), k)
