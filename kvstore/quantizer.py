"""Product quantisation, after an optional PCA or OPQ transform."""

import hashlib
import io
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from .arrays import floats
from .errors import InvalidArgument

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")
CENTROIDS = 256
_SPEC = re.compile(r"(?:PCA(?P<pca>\d+),|OPQ(?P<opq>\d+)(?:_(?P<out>\d+))?,)?PQ(?P<pq>\d+)(?:X8)?(?:NP)?")
_MAX_SAMPLE = 65_536  # 256 points a centroid; more adds time and no accuracy.
_KMEANS_ITERATIONS = _OPQ_ITERATIONS = 12  # FAISS's own 25 and 50 take minutes at 512 dimensions.
_OPQ_SAMPLE = 16_384  # 64 points a centroid: every iteration encodes them all.


@dataclass(frozen=True, eq=False)
class Quantizer:
    """Turns a key of D floats into a code of M bytes: `(key - mean) @ matrix`, then PQ."""

    spec: str
    centroids: np.ndarray = field(repr=False)  # (M, K, d/M)
    mean: np.ndarray | None = field(default=None, repr=False)  # (D,)
    matrix: np.ndarray | None = field(default=None, repr=False)  # (D, d), orthonormal columns
    _devices: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def train(cls, sample: Any, spec: str, seed: int = 0) -> Self:
        """Train on (N, D) keys, N >= 256. `spec` is like "PQ64", "PCA256,PQ64" or "OPQ64_256,PQ64"."""
        keys = floats(sample, "The sample's keys")
        if keys.ndim != 2:
            raise InvalidArgument(f"The sample must have shape (keys, dim), not {keys.shape}.")
        transform, size, subspaces = cls.parse(spec, keys.shape[1])
        if len(keys) < CENTROIDS:
            raise InvalidArgument(
                f"{spec} needs at least {CENTROIDS} keys to train, and the sample has {len(keys)}. "
                "Give more, or use quantizer=None, which keeps float16 keys."
            )
        keys = keys[np.random.default_rng(seed).permutation(len(keys))[:_MAX_SAMPLE]]
        if transform is None:
            return cls(spec, _kmeans(keys, subspaces))
        mean = keys.mean(axis=0)
        keys -= mean
        matrix = _principal_axes(keys, size, subspaces)
        if transform == "OPQ":
            matrix = matrix @ _rotation(keys[:_OPQ_SAMPLE] @ matrix, subspaces)
        return cls(spec, _kmeans(keys @ matrix, subspaces), mean, matrix)

    @staticmethod
    def parse(spec: str, dim: int) -> tuple[str | None, int, int]:
        """Check `spec` for keys of size `dim`; return its transform, projected size and subspaces."""
        match = _SPEC.fullmatch(str(spec).replace(" ", "").upper())
        if not match:
            raise InvalidArgument(f"Unknown quantizer {spec!r}; write it like PQ64, PCA256,PQ64 or OPQ64_256,PQ64.")
        size, subspaces = int(match["pca"] or match["out"] or dim), int(match["pq"])
        if not 0 < size <= dim:
            raise InvalidArgument(f"{spec} projects to {size} dimensions; choose 1 to {dim}, the keys' size.")
        if not subspaces or size % subspaces:
            raise InvalidArgument(f"{spec} cannot cut {size} dimensions into {subspaces} parts; choose a divisor.")
        if int(match["opq"] or subspaces) != subspaces:
            raise InvalidArgument(f"In {spec}, give OPQ and PQ the same number of subspaces.")
        return "PCA" if match["pca"] else "OPQ" if match["opq"] else None, size, subspaces

    @property
    def code_size(self) -> int:
        return len(self.centroids)

    @property
    def dim(self) -> int:
        return self.code_size * self.centroids.shape[2] if self.matrix is None else len(self.matrix)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for quantizers whose codes mean the same."""
        digest = hashlib.sha256()
        for name, array in self._arrays().items():
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()[:32]

    def project(self, keys: Any) -> np.ndarray:
        """(T, D) -> (T, d): the space in which distances are measured."""
        keys = self._checked(keys)
        return keys if self.matrix is None else (keys - self.mean) @ self.matrix

    def encode(self, keys: Any, device: "torch.device | None" = None) -> np.ndarray:
        """(T, D) -> (T, M) uint8, computed on `device` if that is an accelerator."""
        if device is None or device.type == "cpu":
            from .codebook import assign

            return assign(self.project(keys), self.centroids)
        import torch

        from .search.adc_torch import encode
        from .search.layout import full_precision

        with full_precision(device):
            projected = self.project_tensor(torch.tensor(self._checked(keys), device=device))
            return encode(projected, self.tensors(projected.device)["centroids"]).cpu().numpy()

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """(T, M) -> (T, D): the keys that the codes stand for."""
        keys = centroids_of(codes, self.centroids)
        return keys if self.matrix is None else keys @ self.matrix.T + self.mean

    def tensors(self, device: "torch.device") -> dict[str, "torch.Tensor"]:
        """The arrays on `device`, copied once."""
        if device not in self._devices:
            import torch

            self._devices[device] = {name: torch.tensor(a).to(device) for name, a in self._arrays().items()}
        return self._devices[device]

    def project_tensor(self, keys: "torch.Tensor") -> "torch.Tensor":
        """`project` on the keys' own device, unchecked."""
        arrays = self.tensors(keys.device)
        return keys if self.matrix is None else (keys - arrays["mean"]) @ arrays["matrix"]

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, spec=np.array(self.spec), **self._arrays())
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return cls(str(arrays["spec"]), arrays["centroids"], arrays.get("mean"), arrays.get("matrix"))

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {"centroids": self.centroids, "mean": self.mean, "matrix": self.matrix}
        return {name: array for name, array in arrays.items() if array is not None}

    def _checked(self, keys: Any) -> np.ndarray:
        keys = floats(keys, "Keys")
        if keys.ndim != 2 or keys.shape[1] != self.dim:
            raise InvalidArgument(f"Keys must have shape (tokens, {self.dim}), not {tuple(keys.shape)}.")
        return keys


def centroids_of(codes: Any, centroids: Array) -> Array:
    """(T, M) codes -> (T, d) keys in the projected space. Takes arrays, or tensors with int32 codes."""
    subspaces, _, size = centroids.shape
    return centroids[list(range(subspaces)), codes].reshape(len(codes), subspaces * size)


def _kmeans(keys: np.ndarray, subspaces: int) -> np.ndarray:
    from .codebook import fit

    mean = keys.mean(axis=0)  # As `codebook.assign` does.
    return fit(keys - mean, subspaces, _KMEANS_ITERATIONS) + mean.reshape(subspaces, 1, -1)


def _principal_axes(centred: np.ndarray, size: int, subspaces: int) -> np.ndarray:
    """The `size` strongest axes, dealt out so that each subspace gets a like share of the variance."""
    axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1]
    rounds = np.arange(size).reshape(-1, subspaces)
    rounds[1::2] = rounds[1::2, ::-1]
    return np.ascontiguousarray(axes[:, rounds.T.ravel()], dtype=np.float32)


def _rotation(keys: np.ndarray, subspaces: int) -> np.ndarray:
    """OPQ (Ge et al. 2013): alternate between quantising and rotating the keys onto their codes."""
    from .codebook import assign, fit

    rotation, centroids = np.eye(keys.shape[1], dtype=np.float32), None
    for _ in range(_OPQ_ITERATIONS):
        rotated = keys @ rotation
        centroids = fit(rotated, subspaces, 2, centroids)
        u, _, vt = np.linalg.svd(keys.T @ centroids_of(assign(rotated, centroids), centroids))
        rotation = u @ vt
    return rotation
