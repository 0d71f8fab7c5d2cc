"""A checkpoint's tensors, read from its files one at a time, so that no second copy of the model is in memory."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import torch
import xxhash
from safetensors import safe_open

from translate.errors import ModelError

# What files may hold beside parameters. Position tables are parameters in some releases of transformers only.
_NO_PARAMETERS = (
    "embed_positions",
    "final_logits_bias",
    "EncDecAttention.relative_attention_bias",
    ".version",
    "inv_freq",
)


class Tensors(Mapping[str, torch.Tensor]):
    """By name, without the "model." that some files put first. One that changes after `digests` is refused."""

    def __init__(self, readers: Mapping[str, Callable[[], torch.Tensor]], origin: str) -> None:
        self._readers = {name.removeprefix("model."): read for name, read in readers.items()}
        self._origin, self._known = origin, dict[str, str]()
        self.size = 0  # How many parameters `digests` has seen.

    @classmethod
    def of(cls, tensors: Iterable[tuple[str, torch.Tensor]], origin: str) -> "Tensors":
        return cls({name: tensor.detach for name, tensor in tensors}, origin)

    @classmethod
    def in_folder(cls, folder: Path) -> "Tensors | None":
        """None unless the folder has safetensors, or a PyTorch archive that can be mapped."""
        try:
            if files := _files(folder, "model.safetensors"):
                names = ((name, file) for file in files for name in safe_open(file, "pt").keys())  # noqa: SIM118
                return cls({name: functools.partial(_safetensor, file, name) for name, file in names}, str(folder))
            archives = (
                torch.load(file, "cpu", weights_only=True, mmap=True) for file in _files(folder, "pytorch_model.bin")
            )
            return cls.of((item for archive in archives for item in archive.items()), str(folder)) or None
        except Exception:  # Then transformers reads it, or says why it cannot.
            return None

    def __len__(self) -> int:
        return len(self._readers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __getitem__(self, name: str) -> torch.Tensor:
        read = self._readers[name]
        try:
            tensor = read()
        except Exception as error:
            raise ModelError(f"Cannot read the model in {self._origin}; check its files. {error}") from error
        if name in self._known and _digest(tensor) != self._known[name]:
            raise ModelError(f"The model in {self._origin} has changed since it was opened; open it again.")
        return tensor

    def first_name(self, name: str) -> str:
        """Of all tensors that are known to equal this one."""
        return next((other for other, digest in self._known.items() if digest == self._known.get(name)), name)

    def digests(self) -> list[str]:
        """Of the parameters, as a sorted set, because names and ties change between transformers releases."""
        if not self._known:
            found = {name: (_digest(tensor := self[name]), tensor.numel()) for name in filter(is_parameter, self)}
            self._known, self.size = {name: own[0] for name, own in found.items()}, sum(dict(found.values()).values())
        return sorted(set(self._known.values()))


def is_parameter(name: str) -> bool:
    return not any(part in name for part in _NO_PARAMETERS)


def _files(folder: Path, name: str) -> list[Path]:
    if (folder / name).is_file():
        return [folder / name]
    index = folder / f"{name}.index.json"
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else ()
    return [folder / shard for shard in sorted(shards)]


def _safetensor(file: Path, name: str) -> torch.Tensor:
    with safe_open(file, "pt") as opened:  # Its map of the file lasts only as long as the tensor.
        return opened.get_tensor(name)


def _digest(tensor: torch.Tensor) -> str:
    return xxhash.xxh3_128_hexdigest(tensor.cpu().float().contiguous().numpy().data)
