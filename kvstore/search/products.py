"""Distances from queries to a stream of float16 keys, measured from the queries' own centre as `dense` explains."""

import numpy as np
import torch

from kvstore.kernels.compiling import kernel

from . import dense
from .best import Best
from .tiles import Tile

_PIECE_BYTES = 16 << 20  # Of keys, and of distances, that are held at a time.
_CACHED_BYTES = 1 << 20  # Of keys, where so few queries use them that they should stay in the CPU's cache.
# From this many multiplications NumPy's BLAS takes the product: it is a fifth quicker than torch's on AMD. Below it,
# as in decoding, its idle threads would spin against torch's.
_LARGE_PRODUCT = 1 << 28


@kernel(fastmath={"reassoc", "contract"})
def _widen(halves: np.ndarray, centre: np.ndarray, keys: np.ndarray, norms: np.ndarray) -> None:
    """Turn the bits of finite float16 keys into centred floats and their |k|², in one pass. Numba has no float16."""
    for row in range(len(halves)):
        total = keys.dtype.type(0)
        for column in range(len(centre)):
            bits = np.uint32(halves[row, column])
            size = np.uint32(bits & 0x7FFF)
            normal = np.uint32((size << 13) + (112 << 23)).view(np.float32)
            value = normal if size >= 0x400 else np.float32(np.int32(size)) * np.float32(2**-24)
            keys[row, column] = key = (-value if bits >> 15 else value) - centre[column]
            total += key * key
        norms[row] = total


class Products:
    def __init__(self, queries: np.ndarray, device: torch.device, precise: bool) -> None:
        device = torch.device("cpu") if precise else device
        given = torch.tensor(queries, device=device, dtype=torch.float64 if precise else torch.float32)
        self._centre = dense.centre(given)
        self.norms = dense.squares(given.sub_(self._centre))
        self._queries = given.mul_(-2)
        room = min(_PIECE_BYTES, max(_CACHED_BYTES, given.nbytes)) if given.is_cpu else _PIECE_BYTES
        self.tile_size = max(1, room // given[0].nbytes)
        self._keys = given.new_empty(self.tile_size, given.shape[1])

    def _centred(self, codes: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        keys = self._keys[: len(codes)] if len(codes) <= self.tile_size else self._keys.new_empty(codes.shape)
        if not keys.is_cpu:
            return keys, dense.squares(keys.copy_(torch.tensor(codes).to(keys.device)).sub_(self._centre))
        halves, norms = codes.view(np.uint16), keys.new_empty(len(keys))
        halves.flags.writeable = False  # As a mapped file is, so that one compiled kernel serves both.
        _widen(halves, self._centre.numpy(), keys.numpy(), norms.numpy())
        return keys, norms

    def offer(self, tile: Tile, best: Best, k: int) -> None:
        keys, norms = self._centred(tile.codes)
        for block in dense.blocks(len(self._queries), _PIECE_BYTES // (keys.itemsize * len(keys))):
            queries = self._queries[block]
            large = keys.is_cpu and len(queries) * keys.numel() >= _LARGE_PRODUCT
            distances = torch.from_numpy(queries.numpy() @ keys.numpy().T) if large else queries @ keys.T
            if keys.is_cpu:
                sums = distances.numpy()
                sums += norms.numpy()
                sums += self.norms[block, None].numpy()
                best.offer(block.start, sums, tile.places[None], tile.values[None])
            else:
                ranked = distances.add_(norms).add_(self.norms[block, None]).sort(stable=True)
                nearest, rows = (column[:, :k].cpu().numpy() for column in ranked)
                best.offer(block.start, nearest, tile.places[rows], tile.values[rows])
