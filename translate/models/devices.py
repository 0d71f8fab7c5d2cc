"""Choosing where a model runs, and in which number type."""

import logging
import warnings

import torch

from translate.errors import InputError

from .families import Family

log = logging.getLogger("translate")
CPU = torch.device("cpu")
LARGE = 2 * 10**9  # Parameters. A larger model is never held in float32 unless that is asked for.
_told: set[str] = set()


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU that works, or else the CPU. On a Mac that is quicker than MPS."""
    named = name not in (None, "auto")
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own, on an unsupported GPU, runs to many lines.
            probe = torch.ones(1, device=name if named else "cuda" if torch.cuda.is_available() else CPU)
            probe.add(1).cpu()  # A build of torch may see a GPU for which it has no kernels.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        if named:
            raise InputError(
                f"The device {name!r} is not available here; leave it out, or choose cpu. {reason}"
            ) from error
    if reason not in _told:
        _told.add(reason)
        log.warning("Using the CPU, because this build of torch cannot use the GPU (%s). Install one that can.", reason)
    return CPU


def usual_type(family: Family, parameters: int, device: torch.device) -> torch.dtype:
    """Of a checkpoint's floats on a device."""
    if device.type != "cuda":
        return torch.bfloat16 if parameters > LARGE else torch.float32
    if not family.float16 and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16 if family.float16 or parameters > LARGE else torch.float32
