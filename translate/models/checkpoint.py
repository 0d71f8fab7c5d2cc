"""A checkpoint: its configuration, tokenizer and fingerprint, and the networks that run it."""

import contextlib
import functools
import json
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import huggingface_hub
import torch
import transformers
import xxhash

from translate.errors import InputError, ModelError
from translate.metadata import Fingerprint, Precision
from translate.networks import weights
from translate.networks.interface import Network
from translate.networks.operators import CpuOperators, TorchOperators
from translate.networks.tuned import TunedNetwork

from .families import Family, family_of, vocabulary_size
from .tensors import Tensors, is_parameter

if TYPE_CHECKING:  # Importing a model's class takes seconds, and the tuned step needs none.
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from translate.networks.generic import GenericNetwork

T = TypeVar("T")
CPU = torch.device("cpu")
_LONGEST_SOURCE = 1024  # Tokens. Attention is quadratic, and longer text is split in any case.
_loading = threading.RLock()
_shared: "weakref.WeakValueDictionary[tuple[Fingerprint, torch.device], Checkpoint]" = weakref.WeakValueDictionary()


class Checkpoint:
    """Knows no language pair, so that the models of several pairs can share it. Weights are read on first use."""

    def __init__(
        self,
        config: Any,
        generation: Any,
        tokenizer: "PreTrainedTokenizerBase",
        tensors: Tensors,
        fingerprint: Fingerprint,
        device: torch.device,
    ) -> None:
        self.config, self.generation, self.tokenizer, self.tensors = config, generation, tokenizer, tensors
        self.fingerprint, self.device, self.family = fingerprint, device, family_of(config)
        self.dim: int = config.hidden_size
        self.vocabulary = vocabulary_size(config)
        self.seq2seq: bool = config.is_encoder_decoder
        # The longest sequence that it was made for. T5 states none, and was trained on 512 tokens.
        self.context: int = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", 512)
        self.source_limit = min(self.context if self.seq2seq else self.context // 2, _LONGEST_SOURCE)
        if self.seq2seq:
            self.target_limit = output_limit(self.source_limit) if self.family.relative_positions else self.context
        else:
            self.target_limit = min(self.context - self.source_limit, output_limit(self.source_limit))
        # With the start and language tokens.
        self._longest = (max if self.seq2seq else sum)([self.source_limit, self.target_limit]) + 2
        self.tuned = weights.can_read(config, self._longest)
        self.tokenizing = threading.Lock()  # Encoding may switch the tokenizer's mode for every thread.
        self._networks: dict[tuple[torch.dtype, bool], Network] = {}

    @classmethod
    def load(cls, name: str | Path, device: str | torch.device | None = None) -> "Checkpoint":
        """Load a hub name or folder with transformers, which decides what its weights are. Remote code never runs."""
        target, name = choose_device(device), absolute(name)
        module = _module(name)
        tokenizer = pretrained(transformers.AutoTokenizer.from_pretrained, name)
        marks, folder = fingerprint(module, tokenizer, name), _folder(name)
        made = cls(module.config, module.generation_config, tokenizer, Tensors({}, name), marks, target)
        if not made.tuned:
            made.module = place(module, target, _usual(made.family, target))
        elif folder and (tensors := Tensors.in_folder(folder)) and _digest(tensors.digests()) == marks.weights:
            made.tensors = tensors
        else:
            made.tensors = Tensors.of(module.state_dict().items(), name)
        return made

    @classmethod
    def matching(cls, stored: Fingerprint, name: str | None = None, device: str | None = None) -> "Checkpoint":
        """The checkpoint that made a store, or its copy at `name`. One that is in use already is not loaded again."""
        wanted = Fingerprint(absolute(name or stored.name), stored.weights, stored.vocabulary, stored.key_layer)
        key = wanted, choose_device(device)
        with _loading:
            checkpoint = _shared.get(key) or cls._at_hand(*key) or cls.load(wanted.name, device)
            checkpoint.fingerprint.require(stored)
            _shared[key] = checkpoint
        return checkpoint

    @classmethod
    def _at_hand(cls, wanted: Fingerprint, device: torch.device) -> "Checkpoint | None":
        """From files on this machine that have the wanted weights, which takes neither the hub nor a model's class."""
        folder = _folder(wanted.name)
        tensors = folder and Tensors.in_folder(folder)
        with contextlib.suppress(ModelError):
            if folder and tensors and _digest(tensors.digests()) == wanted.weights:
                config = pretrained(transformers.AutoConfig.from_pretrained, str(folder))
                tokenizer = pretrained(transformers.AutoTokenizer.from_pretrained, str(folder), config=config)
                if _vocabulary(tokenizer) == wanted.vocabulary:
                    return cls(config, _generation(folder), tokenizer, tensors, wanted, device)
        return None

    @property
    def parameters(self) -> int:
        return self.tensors.size if self.tuned else self.module.num_parameters()

    @functools.cached_property
    def module(self) -> "PreTrainedModel":
        """The Hugging Face module, in the device's usual precision."""
        return self._module(self.device, _usual(self.family, self.device))

    def _module(self, device: torch.device, dtype: torch.dtype) -> "PreTrainedModel":
        module = _module(self.fingerprint.name)
        fingerprint(module, self.tokenizer, self.fingerprint.name).require(self.fingerprint)
        module.generation_config = self.generation
        return place(module, device, dtype)

    def network(self, precision: Precision = "float32", generic: bool = False) -> Network:
        """An accelerator's form of int8 is its 16-bit type. `generic` is the module's own forward, untouched."""
        dtype = torch.float32 if precision == "float32" else _usual(self.family, self.device)
        key = torch.int8 if precision == "int8" and self.device == CPU and not generic else dtype, generic
        with _loading:
            if key not in self._networks:
                self._networks[key] = self.new_network(self.device, *key)
        return self._networks[key]

    def new_network(self, device: torch.device, dtype: torch.dtype, generic: bool = False) -> Network:
        """One that is not kept for others."""
        if self.tuned and not generic:
            ops = CpuOperators(dtype == torch.int8) if device == CPU else TorchOperators(device, dtype)
            return TunedNetwork(self.config, self.tensors, ops, self._longest)
        return self.generic(device, dtype, packing=not generic)

    def generic(self, device: torch.device, dtype: torch.dtype, packing: bool = True) -> "GenericNetwork":
        from translate.networks.generic import GenericNetwork, packed

        int8, dtype = dtype == torch.int8, torch.float32 if dtype == torch.int8 else dtype
        usual = (device, dtype) == (self.device, _usual(self.family, device))
        module = self.module if usual else self._module(device, dtype)
        return GenericNetwork(packed(module, int8) if packing else module, self.fingerprint.key_layer)


def _module(name: str) -> "PreTrainedModel":
    config = pretrained(transformers.AutoConfig.from_pretrained, name)
    family_of(config)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    module, report = pretrained(kind.from_pretrained, name, config=config, dtype="auto", output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if is_parameter(key)):
        raise ModelError(
            f"{name} lacks {len(missing)} of its weights, such as {missing[0]}, which would be random. "
            "Download it again, or name a complete checkpoint."
        )
    return module.eval().requires_grad_(False)


def _folder(name: str) -> Path | None:
    """Where a checkpoint's files are, if on this machine."""
    if Path(name).is_dir():
        return Path(name)
    with contextlib.suppress(ValueError):  # Not a hub's name.
        if isinstance(file := huggingface_hub.try_to_load_from_cache(name, "config.json"), str):
            return Path(file).parent
    return None


def _generation(folder: Path) -> Any:
    if (folder / "generation_config.json").is_file():
        return pretrained(transformers.GenerationConfig.from_pretrained, str(folder))
    return transformers.GenerationConfig.from_model_config(json.loads((folder / "config.json").read_bytes()))


def output_limit(source_tokens: int) -> int:
    """The most tokens that a translation may have: ample for any language pair, and an end to loops."""
    return 2 * source_tokens + 10


def absolute(name: str | Path) -> str:
    """A hub name as it is, and a folder by a path that holds from anywhere."""
    return str(Path(name).resolve() if Path(name).exists() else name)


def place(module: "PreTrainedModel", device: torch.device, dtype: torch.dtype) -> "PreTrainedModel":
    """Move and cast a module. Rotary frequencies stay float32, since positions multiply their error."""
    exact = {name: buffer for name, buffer in module.named_buffers() if "inv_freq" in name}
    module.to(device, dtype)
    for name, buffer in exact.items():
        module.get_buffer(name).data = buffer.to(device)
    return module


def pretrained(load: Callable[..., T], name: str, **options: Any) -> T:
    """Call a Hugging Face loader, and turn its many kinds of failure into one."""
    # Downloads keep their bars. The one for loading weights would print into every log and pipe.
    hook = transformers.logging.set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
    try:
        return load(name, trust_remote_code=False, **options)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"Cannot load the model {name}; check its name or folder. {reason}") from error
    finally:
        transformers.logging.set_tqdm_hook(hook)


def fingerprint(module: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", name: str) -> Fingerprint:
    digests = Tensors.of(module.named_parameters(), name).digests()
    prefix, suffix = family_of(module.config).key_layer.split("{}")
    key_layer = f"{prefix}{len(module.get_submodule(prefix.rstrip('.'))) - 1}{suffix}"
    return Fingerprint(name, _digest(digests), _vocabulary(tokenizer), key_layer)


def _vocabulary(tokenizer: "PreTrainedTokenizerBase") -> str:
    return _digest(sorted(tokenizer.get_vocab().items()))


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or the best one present."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} is not available here; leave it out, or choose cpu.") from error


def _usual(family: Family, device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    if family.float16:
        return torch.float16
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
