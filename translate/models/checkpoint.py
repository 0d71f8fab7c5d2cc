"""A checkpoint: its configuration, tokenizer and fingerprint, and the networks that run it."""

import contextlib
import ctypes
import functools
import json
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import huggingface_hub
import tokenizers
import torch
import transformers
import xxhash

from translate.errors import ModelError
from translate.metadata import Fingerprint, Precision
from translate.networks import weights
from translate.networks.interface import Network
from translate.networks.operators import CpuOperators, TorchOperators
from translate.networks.tuned import TunedNetwork

from .devices import CPU, LARGE, choose_device, usual_type
from .families import family_of, vocabulary_size
from .tensors import Tensors, is_parameter

if TYPE_CHECKING:  # Importing a model's class takes seconds, and the tuned step needs none.
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from translate.networks.generic import GenericNetwork

T = TypeVar("T")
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
        parameters: int,
    ) -> None:
        self.config, self.generation, self.tokenizer, self.tensors = config, generation, tokenizer, tensors
        self.fingerprint, self.device, self.family = fingerprint, device, family_of(config)
        self.parameters, text = parameters, config if config.is_encoder_decoder else config.get_text_config()
        self.dtype = usual_type(self.family, parameters, device)
        self.dim: int = text.hidden_size
        self.vocabulary = vocabulary_size(config)
        self.seq2seq: bool = config.is_encoder_decoder
        # The longest sequence that it was made for. T5 states none, and was trained on 512 tokens.
        self.context: int = getattr(text, "max_position_embeddings", None) or getattr(text, "n_positions", 512)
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
        tokenizer = _tokenizer(name, module.config)
        marks, folder = fingerprint(module, tokenizer, name), _folder(name)
        made = cls(
            module.config,
            module.generation_config,
            tokenizer,
            Tensors({}, name),
            marks,
            target,
            module.num_parameters(),
        )
        if not made.tuned:
            made.module = place(module, target, made.dtype)
        elif folder and (tensors := Tensors.in_folder(folder)) and _digest(tensors.digests()) == marks.weights:
            made.tensors = tensors
        else:
            made.tensors = Tensors.of(module.state_dict().items(), name)
            made.tensors.digests()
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
                tokenizer = _tokenizer(str(folder), config)
                if _vocabulary(tokenizer) == wanted.vocabulary:
                    return cls(config, _generation(folder), tokenizer, tensors, wanted, device, tensors.size)
        return None

    @functools.cached_property
    def module(self) -> "PreTrainedModel":
        """The Hugging Face module, in the device's usual precision."""
        return self._module(self.device, self.dtype)

    def _module(self, device: torch.device, dtype: torch.dtype) -> "PreTrainedModel":
        module = _module(self.fingerprint.name)
        fingerprint(module, self.tokenizer, self.fingerprint.name).require(self.fingerprint)
        module.generation_config = self.generation
        return place(module, device, dtype)

    def network(self, precision: Precision | None = None, generic: bool = False) -> Network:
        """Only a CPU has int8. `generic` is the module's own forward, untouched."""
        packs = self.device == CPU and not generic and (self.tuned or self.parameters <= LARGE)
        usual = not precision or (precision == "int8" and not packs)
        key = self.dtype if usual else getattr(torch, str(precision)), generic
        with _loading:
            if key not in self._networks:
                release_memory()
                self._networks[key] = self.new_network(self.device, *key)
                release_memory()
        return self._networks[key]

    def new_network(self, device: torch.device, dtype: torch.dtype, generic: bool = False) -> Network:
        """One that is not kept for others."""
        if self.tuned and not generic:
            ops = (
                CpuOperators(dtype == torch.int8)
                if device == CPU and dtype.itemsize != 2
                else TorchOperators(device, dtype)
            )
            return TunedNetwork(self.config, self.tensors, ops, self._longest)
        return self.generic(device, dtype, packing=not generic)

    def generic(self, device: torch.device, dtype: torch.dtype, packing: bool = True) -> "GenericNetwork":
        from translate.networks.generic import GenericNetwork, packed

        int8, dtype = dtype == torch.int8, torch.float32 if dtype == torch.int8 else dtype
        usual = (device, dtype) == (self.device, self.dtype)
        module = self.module if usual else self._module(device, dtype)
        return GenericNetwork(packed(module, int8) if packing else module, self.fingerprint.key_layer)


def _module(name: str) -> "PreTrainedModel":
    config = pretrained(transformers.AutoConfig.from_pretrained, name)
    family = family_of(config)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    module, report = pretrained(kind.from_pretrained, name, config=config, dtype="auto", output_loading_info=True)
    if missing := sorted(
        key
        for key in report["missing_keys"]
        if is_parameter(key) or ("embed_positions" in key and family.positions == "learned")
    ):
        raise ModelError(
            f"{name} lacks {len(missing)} of its weights, such as {missing[0]}, which would be random. "
            "Download it again, or name a complete checkpoint."
        )
    return module.eval().requires_grad_(False)


def _tokenizer(name: str, config: Any) -> "PreTrainedTokenizerBase":
    tokenizer = pretrained(transformers.AutoTokenizer.from_pretrained, name, config=config)
    # transformers takes a T5's unknown token to be its third, which in MADLAD is the end token.
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if isinstance(getattr(backend, "model", None), tokenizers.models.Unigram) and tokenizer.unk_token_id is not None:
        assert backend
        if backend.model.tokenize("\U0010fffd")[0].id in set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}:
            vocabulary = json.loads(backend.to_str())["model"]["vocab"]
            backend.model = tokenizers.models.Unigram(list(map(tuple, vocabulary)), tokenizer.unk_token_id)
    return tokenizer


def release_memory() -> None:
    """Reading a tokenizer or packing weights leaves tens of megabytes free, which glibc would keep."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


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


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
