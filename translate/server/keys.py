"""Who may use the server, and with which pairs and terms."""

import hashlib
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from translate.errors import InputError
from translate.formats.files import read_text
from translate.pairs import Owner
from translate.settings import checked_tags

from .refusals import Refusal

_SHORTEST_KEY = 16
_FIELDS = {
    "key": (str, "text"),
    "tags": (list, "a list"),
    "glossary": (str, "a path"),
    "write": (bool, "true or false"),
}


@dataclass(frozen=True)
class Customer:
    tags: tuple[str, ...] = ()  # It reads these tags' pairs in this order, and then the shared ones.
    glossary: Path | None = None
    write: bool = False
    all_tags: bool = False

    def writes_to(self) -> Owner:
        """Its first tag, or else the shared pairs."""
        if not self.write:
            raise Refusal(403, "You may not change the memory; ask the server's operator for a key that may write.")
        return self.tags[0] if self.tags else None


class Keys:
    """The customers by their API keys. With `anyone`, no key is needed."""

    def __init__(self, customers: Iterable[tuple[str, Customer]] = (), anyone: Customer | None = None) -> None:
        self._customers = {_digest(key): customer for key, customer in customers}
        self.anyone = anyone

    @classmethod
    def read(cls, path: Path, glossary: Path | None = None, read_only: bool = False) -> Self:
        """A TOML file with a table for each customer. `glossary` is for those that have none of their own."""
        try:
            tables = tomllib.loads(read_text(path).text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not TOML: {error}. Write text in 'single straight quotes'.") from error
        if not tables:
            raise InputError(f"{path} has no keys; give each customer a [name] and a line key = '...'.")
        names: dict[str, str] = {}
        customers = []
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise InputError(f"{path} must begin with a customer's [name], above its line key = '...'.")
            key, customer = _entry(table, f"{path}: [{name}]", path.parent)
            if names.setdefault(key, name) != name:
                raise InputError(f"{path}: [{name}] has the same key as [{names[key]}]; give each its own.")
            own = replace(customer, glossary=customer.glossary or glossary, write=customer.write and not read_only)
            customers.append((key, own))
        return cls(customers)

    @property
    def glossaries(self) -> set[Path]:
        customers = [self.anyone] if self.anyone else self._customers.values()
        return {customer.glossary for customer in customers if customer.glossary}

    def customer(self, key: object) -> Customer:
        if found := self.anyone or (self._customers.get(_digest(key)) if isinstance(key, str) else None):
            return found
        raise Refusal(403, "The API key is not valid." if key else "This server needs an API key; send it as api_key.")


def _digest(key: str) -> bytes:
    """The time that a look-up of digests takes says nothing about a key."""
    return hashlib.sha256(key.strip().encode(errors="replace")).digest()


def _entry(table: dict[str, Any], where: str, folder: Path) -> tuple[str, Customer]:
    for name, value in table.items():
        if name not in _FIELDS:  # A mistyped "tags" would make a customer's corrections everyone's.
            raise InputError(f"{where} has the unknown field {name[:12]!r}; the fields are {', '.join(_FIELDS)}.")
        if not isinstance(value, _FIELDS[name][0]):
            raise InputError(f"{where}: {name} must be {_FIELDS[name][1]}.")
    if len(key := table.get("key", "").strip()) < _SHORTEST_KEY:
        raise InputError(f"{where} needs a key of at least {_SHORTEST_KEY} characters; try `openssl rand -hex 16`.")
    if table.get("write") and "tags" not in table:
        raise InputError(f"{where} may write, so give its tags; with tags = [] it changes the pairs that all share.")
    try:
        tags = checked_tags(table.get("tags"))
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    glossary = folder / Path(table["glossary"]).expanduser() if table.get("glossary") else None
    return key, Customer(tags, glossary, table.get("write", False))
