"""The GPU search: one Triton launch scans every subset of a batch.

A program sums the table entries of one block of keys for one query and keeps that block's k nearest, so full
distance rows never reach memory. All sizes are run-time arguments: the kernel compiles once.
"""

import torch
import triton
import triton.language as tl

from .adc_torch import tables
from .layout import NO_HIT, Spans, smallest

BLOCK = 1024
SIZES = ["keys", "subspaces", "queries", "width", "blocks", "keep"]
POINTERS = {"words": "*i32", "starts": "*i64", "lengths": "*i64", "table": "*fp32", "ranks": "*i64"}


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=list(POINTERS))
def scan(
    words: tl.tensor,  # (ceil(M/4), N)
    starts: tl.tensor,  # (B,)
    lengths: tl.tensor,  # (B,)
    table: tl.tensor,  # (M, B*W, K)
    ranks: tl.tensor,  # (B*W, blocks, keep)
    keys: int,
    subspaces: int,
    queries: int,
    width: int,
    blocks: int,
    keep: int,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    query = program // blocks
    offset = program % blocks * BLOCK
    first = tl.load(starts + query // width) + offset
    count = tl.load(lengths + query // width) - offset
    if count > 0:
        lanes = tl.arange(0, BLOCK)
        inside = lanes < count
        sums = tl.zeros([BLOCK], tl.float32)
        column = words + first + lanes
        for m in range(0, subspaces, 4):
            word = tl.load(column, mask=inside, other=0)
            column += keys
            for slot in tl.static_range(4):
                entries = table + (query + tl.cast(m + slot, tl.int64) * queries) * 256
                real = tl.full([BLOCK], subspaces, tl.int32) > m + slot  # The interpreter takes no scalar mask.
                sums += tl.load(entries + ((word >> (8 * slot)) & 255), mask=real, other=0.0)
        sums = tl.where(inside, tl.maximum(sums, 0.0), float("inf"))
        for i in range(keep):
            nearest, lane = tl.min(sums, axis=0, return_indices=True, return_indices_tie_break_left=True)
            rank = (nearest.to(tl.int32, bitcast=True).to(tl.int64) << 32) | (first + lane)
            tl.store(ranks + program * keep + i, rank, mask=nearest < float("inf"))
            sums = tl.where(lanes == lane, float("inf"), sums)


def search(words: torch.Tensor, spans: Spans, centroids: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    """(B, W, d) queries -> (B, W, k) ranks."""
    subsets, width, _ = queries.shape
    blocks, keep = triton.cdiv(spans.longest, BLOCK), min(k, BLOCK, spans.longest)
    ranks = torch.full((subsets, width, blocks * keep), NO_HIT, device=words.device)
    table = tables(queries.flatten(0, 1), centroids)
    sizes = words.shape[1], len(centroids), subsets * width, width, blocks, keep
    with torch.cuda.device_of(words):  # Triton launches on the current device.
        scan[(subsets * width * blocks,)](words, spans.starts, spans.lengths, table, ranks, *sizes, BLOCK=BLOCK)
    return smallest(ranks, k)
