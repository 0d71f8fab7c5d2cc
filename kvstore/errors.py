"""Every error that the library raises on purpose."""


class Error(Exception):
    """Base class. The message names the object, the problem and the remedy."""


class InvalidArgument(Error, ValueError):
    """The caller passed something that cannot be used."""


class NotFound(Error, LookupError):
    """A store, sentence or index does not exist."""


class Corruption(Error):
    """Stored bytes are missing or fail their checksum."""

    problem = "is damaged"  # What is wrong, without the file's name or the remedy.


class UnsupportedFormat(Error):
    """The store was written in a format that this release cannot read."""


class Busy(Error):
    """Another writer holds the store."""


class WriteFailed(Error):
    """The file system refused a write, for example because it is full or read-only."""
