"""A checkpoint in memory: its Hugging Face module and tokenizer, its fingerprint, and the networks that run it."""

import json
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
import xxhash
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from translate.errors import InputError, ModelError
from translate.metadata import Fingerprint
from translate.networks.generic import GenericNetwork, packed
from translate.networks.interface import Network
from translate.networks.tuned import TunedNetwork

from .families import Family, family_of

T = TypeVar("T")
_LONGEST_SOURCE = 1024  # Tokens. Attention is quadratic, and longer text is split in any case.
_loading = threading.RLock()
_shared: "weakref.WeakValueDictionary[tuple[Fingerprint, torch.device], Checkpoint]" = weakref.WeakValueDictionary()


class Checkpoint:
    """Knows no language pair, so that the models of several pairs can share it."""

    def __init__(self, module: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, fingerprint: Fingerprint) -> None:
        self.module, self.tokenizer, self.fingerprint = module, tokenizer, fingerprint
        config = module.config
        self.family = family_of(config)
        self.device: torch.device = module.device
        self.dim: int = config.hidden_size
        self.seq2seq: bool = config.is_encoder_decoder
        # The longest sequence that it was made for. T5 states none, and was trained on 512 tokens.
        self.context: int = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", 512)
        self.source_limit = min(self.context if self.seq2seq else self.context // 2, _LONGEST_SOURCE)
        if self.seq2seq:
            self.target_limit = output_limit(self.source_limit) if self.family.relative_positions else self.context
        else:
            self.target_limit = min(self.context - self.source_limit, output_limit(self.source_limit))
        self.tokenizing = threading.Lock()  # Encoding may switch the tokenizer's mode for every thread.
        self._networks: dict[tuple[bool, bool], Network] = {}

    @classmethod
    def load(cls, name: str | Path, device: str | torch.device | None = None) -> "Checkpoint":
        """Load a hub name or folder. Remote code never runs."""
        target = choose_device(device)
        name = absolute(name)
        config = pretrained(transformers.AutoConfig.from_pretrained, name)
        dtype = _precision(family_of(config), target)
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        module = pretrained(kind.from_pretrained, name, config=config, dtype="auto").eval().requires_grad_(False)
        tokenizer = pretrained(transformers.AutoTokenizer.from_pretrained, name)
        marks = fingerprint(module, tokenizer, name)
        return cls(place(module, target, dtype), tokenizer, marks)

    @classmethod
    def matching(cls, stored: Fingerprint, name: str | None = None, device: str | None = None) -> "Checkpoint":
        """The checkpoint that made a store, or its copy at `name`. One that is in use already is not loaded again."""
        wanted = Fingerprint(absolute(name or stored.name), stored.weights, stored.vocabulary, stored.key_layer)
        key = wanted, choose_device(device)
        with _loading:
            checkpoint = _shared.get(key) or cls.load(wanted.name, device)
            checkpoint.fingerprint.require(stored)
            _shared[key] = checkpoint
        return checkpoint

    def network(self, *, int8: bool = False, generic: bool = False) -> Network:
        """Its weights are packed on first use. `generic` is the module's own forward, untouched."""
        with _loading:
            if (int8, generic) not in self._networks:
                self._networks[int8, generic] = self._new_network(int8, generic)
        return self._networks[int8, generic]

    def _new_network(self, int8: bool, generic: bool) -> Network:
        if self.family.layout and not generic:
            longest = max(self.source_limit, self.target_limit) + 2  # With the start and language tokens.
            return TunedNetwork(self.module, longest, int8=int8)
        return GenericNetwork(self.module if generic else packed(self.module, int8), self.fingerprint.key_layer)


def output_limit(source_tokens: int) -> int:
    """The most tokens that a translation may have: ample for any language pair, and an end to loops."""
    return 2 * source_tokens + 10


def absolute(name: str | Path) -> str:
    """A hub name as it is, and a folder by a path that holds from anywhere."""
    return str(Path(name).resolve() if Path(name).exists() else name)


def place(module: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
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


def fingerprint(module: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, name: str) -> Fingerprint:
    # A set of digests, because names, ties and computed position tables change between transformers releases.
    digests = {
        xxhash.xxh3_128_hexdigest(weight.detach().cpu().float().contiguous().numpy())
        for part, weight in module.named_parameters()
        if "embed_positions" not in part
    }
    prefix, suffix = family_of(module.config).key_layer.split("{}")
    key_layer = f"{prefix}{len(module.get_submodule(prefix.rstrip('.'))) - 1}{suffix}"
    return Fingerprint(name, _digest(sorted(digests)), _digest(sorted(tokenizer.get_vocab().items())), key_layer)


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or the best one present."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} is not available here; leave it out, or choose cpu.") from error


def _precision(family: Family, device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    if family.float16:
        return torch.float16
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
