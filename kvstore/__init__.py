"""A storage engine for sentence-keyed token datastores."""
from .errors import Error as Error
