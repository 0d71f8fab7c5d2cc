"""Errors of the translation layer. Catching `kvstore.Error` catches these too."""

import kvstore


class Error(kvstore.Error):
    """Base class. The message names the cause and the remedy."""


class InputError(Error, ValueError):
    """A file, text or setting cannot be used."""


class ModelError(Error):
    """A model is unsupported, cannot be loaded, or is not the one that made the store."""
