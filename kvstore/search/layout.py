"""The data that all search backends share.

Shapes: B subsets, W queries a subset, N keys, M subspaces, K centroids, d projected dimensions.

Codes are held as *words*, (ceil(M/4), N) int32 with four subspaces to a word, so that a pass over a few
subspaces reads memory in order. A backend returns *ranks*, (B, W, k) int64: a distance's float32 bits above
the key's row. Sorting ranks sorts by distance and gives ties to the earlier row.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

WORD = 4
NO_HIT = 0x7F800000_FFFFFFFF  # Distance infinity, row -1.


@dataclass(frozen=True)
class Spans:
    """Which rows belong to each subset."""

    starts: torch.Tensor  # (B,) int64
    lengths: torch.Tensor  # (B,) int64
    longest: int  # An upper bound, known without asking the device.


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Keep a caller's `torch.autocast` away from distances."""
    active = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if active else nullcontext()


def to_words(codes: torch.Tensor) -> torch.Tensor:
    """(N, M) uint8 -> (ceil(M/4), N) int32."""
    if spare := -codes.shape[1] % WORD:
        codes = torch.nn.functional.pad(codes, (0, spare))
    return codes.reshape(-1).view(torch.int32).view(len(codes), codes.shape[1] // WORD).T.contiguous()


def to_codes(words: torch.Tensor, subspaces: int) -> torch.Tensor:
    """The inverse of `to_words`."""
    return words.T.flatten().view(torch.uint8).view(-1, len(words) * WORD)[:, :subspaces]


def to_ranks(distances: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return (distances.view(torch.int32).long() << 32) | rows


def from_ranks(ranks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return float32 distances and int32 rows."""
    rows, bits = ranks.unsqueeze(-1).view(torch.int32).unbind(-1)
    return bits.view(torch.float32).contiguous(), rows


def smallest(ranks: torch.Tensor, k: int) -> torch.Tensor:
    """(..., any) -> (..., k), ascending and padded."""
    if ranks.shape[-1] < k:
        ranks = torch.cat([ranks, ranks.new_full((*ranks.shape[:-1], k), NO_HIT)], dim=-1)
    if ranks.is_mps:  # Before torch 2.13, its `topk` keeps only 32 bits.
        return smallest(ranks.cpu(), k).to(ranks.device)
    return ranks.topk(k, largest=False).values
