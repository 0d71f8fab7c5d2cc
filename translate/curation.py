"""Finding, removing and exporting a store's pairs. None of it needs the model."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import kvstore

from . import formats, pairs
from .errors import InputError
from .metadata import recipe_of
from .pairs import Owner, StoredPair
from .settings import checked_tags

log = logging.getLogger("translate")


class Found(NamedTuple):
    id: str
    source: str
    target: str
    context: str
    tags: tuple[str, ...]
    files: tuple[str, ...]  # Where it came from.
    corrected: bool  # A later pair has taken its place.


def _found(view: kvstore.Snapshot, pair: StoredPair, owners: Sequence[Owner] | None) -> Found:
    """Of its tags, only those that were asked for are shown."""
    own = [owner for owner in pair.owners if owners is None or owner in owners]
    corrected = pairs.outdated(view).get(pair.id, frozenset()).issuperset(own)
    files = tuple(dict.fromkeys(file for origin in pair.origins for file in origin.split("\t") if file))
    return Found(pair.id, pair.source, pair.target, pair.context, tuple(filter(None, own)), files, corrected)


def _owners(view: kvstore.Snapshot, tags: Iterable[str], all_tags: bool) -> Sequence[Owner] | None:
    """The tags; without any, the shared pairs' None; and None for all."""
    recipe_of(view)
    pairs.require_tags(view, tags := checked_tags(tags, all_tags))
    return None if all_tags else tags or [None]


@contextmanager
def _latest(path: str | Path) -> Iterator[kvstore.Snapshot]:
    with kvstore.Store.open(path) as store, store.snapshot() as view:
        yield view


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def search(path: str | Path, text: str, *, tags: Iterable[str] = (), all_tags: bool = False) -> list[Found]:
    """The pairs whose source or target contains `text` in any letter case, in write order.

    It looks where translation with these tags would, and also at pairs that have been corrected.
    """
    with _latest(path) as view:
        owners = _owners(view, tags, all_tags)
        if owners == [None] and (notice := pairs.left_out(view)):
            log.warning(notice)
        return list(containing(view, text, owners and [*owners, None]))


def containing(view: kvstore.Snapshot, text: str, owners: Sequence[Owner] | None) -> Iterator[Found]:
    wanted = _folded(text)
    for entry in view.only(owners).entries():
        if wanted in _folded(entry.text.get("source", "")) or wanted in _folded(entry.text.get("target", "")):
            yield _found(view, StoredPair.of(entry), owners)


def export(path: str | Path, output: str | Path, *, tags: Iterable[str] = (), all_tags: bool = False) -> int:
    """Write the shared pairs, or else those of `tags`, to a TMX file, less the corrected ones. Returns how many.

    With several tags or all, each unit names its own, so that adding the file keeps them apart.
    """
    with _latest(path) as view:
        owners, recipe = _owners(view, tags, all_tags), recipe_of(view)
        notice = pairs.left_out(view) if owners == [None] else None
        if not len(chosen := view.only(owners)):
            raise InputError(f"{path} has no pairs to export. {notice or ''}".strip())
        if notice:
            log.warning(notice)

        def units() -> Iterator[formats.Pair]:
            for pair in map(StoredPair.of, chosen.entries()):
                old = pairs.outdated(view).get(pair.id, ())
                if own := [o for o in pair.owners if o not in old and (owners is None or o in owners)]:
                    named = () if owners and len(owners) == 1 else tuple(filter(None, own))
                    id = pair.id.removesuffix(pairs.id_suffix(pair.tags))
                    unit = formats.Pair(id, pair.source, pair.target, context=pair.context or None, tags=named)
                    yield replace(unit, number=pair.number, changed=pair.changed or None)

        with formats.written(output) as stream:
            return formats.write_tmx(stream, units(), recipe.source_lang, recipe.target_lang)


def remove(
    path: str | Path,
    text: str | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    ids: Iterable[str] = (),
    files: Iterable[str | Path] = (),
    tags: Iterable[str] = (),
    all_tags: bool = False,
    dry_run: bool = False,
) -> list[Found]:
    """Retract the shared pairs, or else those of `tags`, that meet every condition, in one commit. Returns them.

    `text` is a whole source or target. What they had corrected is used again. A pair stays for its other tags, and
    for other files that have brought it too.
    """
    ids = [ids] if isinstance(ids, str) else list(ids)
    files = [Path(files)] if isinstance(files, str | os.PathLike) else list(files)
    if text is None and source is None and target is None and not ids and not files:
        raise InputError("Say what to remove: a text, an id or a file.")
    with kvstore.Store.open(path) as store:
        with nullcontext() if dry_run else store.writer(timeout=None) as writer, store.snapshot() as view:
            owners = _owners(view, tags, all_tags)
            if ids and owners == [None]:  # An id names its pair, whichever tags that has.
                owners = None
            stored = _candidates(view.only(owners), ids, owners, text or source or target)
            chosen = _from_files([pair for pair in stored if _has(pair, text, source, target)], files)
            if not chosen:
                notice = owners == [None] and pairs.left_out(view)
                raise InputError(f"No pair matches, so nothing was removed. {notice or '`knnmt search` finds pairs.'}")
            found, corrected = [_found(view, pair, owners) for pair in chosen], pairs.unused(view)
            if writer:
                _retract(writer, view, chosen, owners, set(map(formats.origin, files)))
        with store.snapshot() as view:
            if back := sum(1 for _ in view.entries(corrected - pairs.unused(view))):
                log.info("%d earlier wording(s) are in use again.", back)
    return found


def _has(pair: StoredPair, text: str | None, source: str | None, target: str | None) -> bool:
    return text in (None, pair.source, pair.target) and source in (None, pair.source) and target in (None, pair.target)


def _candidates(
    view: kvstore.Snapshot, ids: list[str], owners: Sequence[Owner] | None, text: str | None
) -> Iterator[StoredPair]:
    if ids:
        tags = sorted(filter(None, owners or ()))
        suffixes = dict.fromkeys(["", pairs.id_suffix(tags), *(pairs.id_suffix([tag]) for tag in tags)])
        found = {id: [id + suffix for suffix in suffixes if id + suffix in view] for id in ids}
        if unknown := [id for id in ids if not found[id]]:
            raise InputError(f"No pair has the id {unknown[0]!r}, so nothing was removed; `knnmt search` shows ids.")
        return map(StoredPair.of, view.entries(dict.fromkeys(chain(*found.values()))))
    if text is not None:
        matching = (id for field in ("source", "target") for id in view.match(field, [text])[0])
        return map(StoredPair.of, view.entries(dict.fromkeys(matching)))
    return map(StoredPair.of, view.entries())


def _from_files(stored: list[StoredPair], files: Sequence[str | Path]) -> list[StoredPair]:
    chosen: dict[str, StoredPair] = {}
    for file in files:
        name, prefix = formats.origin(file), formats.id_prefix(file)  # Older stores name the file only in ids.
        own = [
            p
            for p in stored
            if any(name in o.split("\t") for o in p.origins) or (not p.origins and p.id.startswith(prefix))
        ]
        if not own:
            return []
        chosen |= {pair.id: pair for pair in own}
    return list(chosen.values()) if files else stored


def _retract(
    writer: kvstore.Writer,
    view: kvstore.Snapshot,
    chosen: list[StoredPair],
    owners: Sequence[Owner] | None,
    files: set[str],
) -> None:
    shared = []
    for pair in chosen:
        others = tuple(origin for origin in pair.origins if files and files.isdisjoint(origin.split("\t")))
        alone = owners is None or set(pair.owners) <= set(owners)
        if others and alone:
            pair._replace(origins=others).put(writer, view.get(pair.id))
        elif alone:
            writer.delete(pair.id)
        elif not others:
            shared.append(pair.id)
    for tag in filter(None, owners if owners and shared else ()):
        writer.delete_tag(tag, shared)
