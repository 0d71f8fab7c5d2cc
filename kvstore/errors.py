"""Every error that the library raises on purpose."""


class Error(Exception):
    """Base class. The message names the object, the problem and the remedy."""


class InvalidArgument(Error, ValueError):
    """The caller passed something that cannot be used."""


class NotFound(Error, LookupError):
    """A store, sentence or index does not exist."""


class Corruption(Error):
    """Stored bytes are missing or fail their checksum."""


class UnsupportedFormat(Error):
    """The store was written in a format that this release cannot read."""
