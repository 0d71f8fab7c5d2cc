"""Loading a checkpoint, placing it on a device, and telling whether it is the one that made a store."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers
import xxhash

from ..errors import InputError, ModelError

# The module whose input is the key: the feed-forward block of the last decoder layer.
_KEY_LAYERS = {
    **dict.fromkeys(["t5", "mt5"], "decoder.block.{}.layer.2.DenseReluDense"),
    **dict.fromkeys(["marian", "fsmt", "bart", "mbart", "m2m_100"], "model.decoder.layers.{}.fc1"),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], "model.layers.{}.mlp"),
    "gpt2": "transformer.h.{}.mlp",
}


@dataclass(frozen=True)
class Fingerprint:
    """What decides whether a model's queries are comparable with a store's keys."""

    model: str
    weights: str
    vocabulary: str
    key_layer: str

    def require(self, stored: "Fingerprint") -> None:
        for part in ("weights", "vocabulary", "key_layer"):
            if getattr(self, part) != getattr(stored, part):
                raise ModelError(
                    f"{self.model} is not the model that built this store ({stored.model}): it has other "
                    f"{part.replace('_', ' ')}. Name the original model, or run `knnmt rebuild` for this one."
                )


@dataclass(frozen=True)
class Checkpoint:
    model: Any
    tokenizer: Any
    fingerprint: Fingerprint

    @classmethod
    def load(cls, name: str | Path, device: str | torch.device | None = None) -> Self:
        """Load a hub name or folder. Remote code never runs."""
        target = choose_device(device)
        name = absolute(name)
        config = pretrained(transformers.AutoConfig.from_pretrained, name)
        _key_pattern(config, name)
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        model = pretrained(kind.from_pretrained, name, config=config, dtype="auto").eval().requires_grad_(False)
        tokenizer = pretrained(transformers.AutoTokenizer.from_pretrained, name)
        marks = fingerprint(model, tokenizer, name)
        return cls(place(model, target, _precision(config.model_type, target)), tokenizer, marks)

    @property
    def dim(self) -> int:
        return self.model.config.hidden_size

    @property
    def context(self) -> int:
        """The longest sequence that the model was made for."""
        config = self.model.config
        return getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", 512)


def absolute(name: str | Path) -> str:
    """A hub name as it is, and a folder by a path that holds from anywhere."""
    return str(Path(name).resolve() if Path(name).exists() else name)


def place(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Move and cast a model. Rotary frequencies stay float32, since positions multiply their error."""
    exact = {name: buffer for name, buffer in model.named_buffers() if "inv_freq" in name}
    model.to(device, dtype)
    for name, buffer in exact.items():
        model.get_buffer(name).data = buffer.to(device)
    return model


def pretrained(load: Any, name: str, **options: Any) -> Any:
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


def fingerprint(model: Any, tokenizer: Any, name: str) -> Fingerprint:
    # A set of digests, because names, ties and computed position tables change between transformers releases.
    digests = {
        xxhash.xxh3_128_hexdigest(weight.detach().cpu().float().contiguous().numpy())
        for part, weight in model.named_parameters()
        if "embed_positions" not in part
    }
    prefix, suffix = _key_pattern(model.config, name).split("{}")
    key_layer = f"{prefix}{len(model.get_submodule(prefix.rstrip('.'))) - 1}{suffix}"
    return Fingerprint(name, _digest(sorted(digests)), _digest(sorted(tokenizer.get_vocab().items())), key_layer)


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or the best one present."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} is not available here; leave it out, or choose cpu.") from error


def _precision(family: str, device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    if family in ("marian", "fsmt", "bart", "mbart", "m2m_100", "gpt2"):
        return torch.float16
    # T5 and models trained in bfloat16 overflow float16.
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32


def _key_pattern(config: Any, name: str) -> str:
    if config.model_type not in _KEY_LAYERS:
        raise ModelError(f"{name} is a {config.model_type} model; the supported types are {', '.join(_KEY_LAYERS)}.")
    return _KEY_LAYERS[config.model_type]


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value).encode())
