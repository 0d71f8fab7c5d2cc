"""Subset kNN-MT and kNN-LM for Hugging Face models."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import Error, InputError, ModelError
from .result import Result
from .settings import Settings

if TYPE_CHECKING:
    from .building.adding import add
    from .building.jobs import build, rebuild
    from .curation import export, remove, search
    from .decoding.processor import LogitsProcessor
    from .fitting.tuning import tune
    from .glossary import Glossary
    from .lm.language_model import LanguageModel
    from .reports.evaluation import evaluate
    from .reports.explanation import explain
    from .translator import Translator

# Most of these load torch and transformers, which takes seconds, so each waits until it is used.
_HOMES = {
    "add": "building.adding",
    **dict.fromkeys(["build", "rebuild"], "building.jobs"),
    **dict.fromkeys(["export", "remove", "search"], "curation"),
    "evaluate": "reports.evaluation",
    "explain": "reports.explanation",
    "Glossary": "glossary",
    "LanguageModel": "lm.language_model",
    "LogitsProcessor": "decoding.processor",
    "Translator": "translator",
    "tune": "fitting.tuning",
}
__all__ = [
    "Error",
    "Glossary",
    "InputError",
    "LanguageModel",
    "LogitsProcessor",
    "ModelError",
    "Result",
    "Settings",
    "Translator",
    "add",
    "build",
    "evaluate",
    "explain",
    "export",
    "rebuild",
    "remove",
    "search",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
