"""Attention in torch operators, for rows that each see a list of entries in a pool.

Shapes: G blocks or sequences, Q rows of each once padded, T entries of each, H heads, h heads with keys of their own.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from .cache import places_in_runs
from .transfers import Upload

# Not cuDNN, which plans afresh for each shape, and ours change at every step.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_ALIGNED = 16  # A mask whose rows are a multiple of this needs no padded copy.


class Sight(NamedTuple):
    """What each row attends to: the entries `table[groups[r], :counts[r]]`."""

    table: np.ndarray  # (sequences, longest)
    groups: np.ndarray  # (R,) ascending
    counts: np.ndarray  # (R,)
    positions: np.ndarray  # (R,) the row's own place, for relative position bias
    block: int = 0  # If not 0, a row's entries all lie in one of the pool's blocks of this size.


def attention(
    sight: Sight, heads: int, bias: torch.Tensor | None, upload: Upload
) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Blocks are read in place, and a mask hides what other beams wrote there. Without them entries are gathered."""
    longest = int(sight.counts.max())
    if sight.block:
        entries = sight.table[sight.groups, :longest]
        owners, columns = entries[:, 0] // sight.block, entries % sight.block
    else:
        owners, columns = sight.groups, np.broadcast_to(np.arange(longest), (len(sight.groups), longest))
    hidden = np.arange(longest) >= sight.counts[:, None]
    first, stop, turns, size = owners.min(), owners.max() + 1, places_in_runs(owners), int(columns[~hidden].max()) + 1
    rows = np.zeros((stop - first, turns.max() + 1), np.int64)  # (G, Q); padding repeats row 0.
    rows[owners - first, turns] = np.arange(len(turns))
    padded, back = upload.add(rows), upload.add((owners - first) * rows.shape[1] + turns)
    seen, positions = upload.add(np.where(hidden, size, columns)), upload.add(sight.positions)
    index = upload.add(sight.table[first:stop, : 0 if sight.block else size])

    @functools.cache
    def mask(dtype: torch.dtype, sharing: int) -> torch.Tensor:
        """(G, h or 1, sharing x Q, T)"""
        at = seen()[:, None].expand(-1, 1 if bias is None else heads, -1)  # (R, H or 1, longest)
        made = torch.full((*at.shape[:2], size + _ALIGNED - size % _ALIGNED), -torch.inf, dtype=dtype, device=at.device)
        if bias is None:
            made = made.scatter_(2, at, 0.0).expand(-1, sharing, -1)
        else:
            offsets = len(bias) // 2 + torch.arange(longest, device=at.device) - positions()[:, None]
            made.scatter_(2, at, bias[offsets].mT)
        return _by_head(made[padded()], sharing).contiguous()[..., :size]

    def apply(queries: torch.Tensor, pool: torch.Tensor) -> torch.Tensor:
        entries = pool.unflatten(0, (-1, sight.block))[first:stop, :size] if sight.block else pool[index()]
        k, v = entries.unflatten(2, (2, -1, queries.shape[1] // heads)).permute(2, 0, 3, 1, 4)  # (G, h, T, I/H)
        sharing = heads // k.shape[1]
        q = _by_head(queries[padded()].unflatten(2, (heads, -1)), sharing)
        with sdpa_kernel(_BACKENDS):
            mixed = functional.scaled_dot_product_attention(q, k, v, mask(q.dtype, sharing), scale=1.0)
        return mixed.unflatten(2, (sharing, -1)).permute(0, 3, 1, 2, 4).reshape(-1, queries.shape[1])[back()]

    return apply


def _by_head(x: torch.Tensor, sharing: int) -> torch.Tensor:
    """(G, Q, H, any) -> (G, h, sharing x Q, any): heads that share their keys count as more rows."""
    return x.unflatten(2, (-1, sharing)).permute(0, 2, 3, 1, 4).flatten(2, 3)
