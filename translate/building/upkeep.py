"""What a store that has grown is due for: quantising its keys, and fitting its mixer again."""

import logging
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import kvstore
from translate.fitting import calibration
from translate.metadata import Metadata
from translate.models.model import Model
from translate.pairs import Owner
from translate.progress import Progress

from . import sampling

log = logging.getLogger("translate")
_BRIEF_TOKENS = 1 << 15  # Up to about here the work takes seconds, so a small add may do it.


def catch_up(
    store: kvstore.Store, model: Model, owners: Collection[Owner], progress: Progress, *, briefly: bool = False
) -> None:
    """Do it after `owners` have gained pairs, unless it would let one tag change what another gets.

    So it follows shared pairs, or tagged ones in a store that has no others. The pairs are committed by now, and
    whatever is not done here is still due after the next add.
    """
    with store.snapshot() as view:
        if briefly and view.tokens > _BRIEF_TOKENS:
            return
        if None not in owners and (len(view.only([None])) or not set(view.tags()) <= set(owners)):
            return
    try:
        with suppress(kvstore.Busy), kvstore.locked(store.path / "upkeep.lock", timeout=0):
            _quantise(store, progress)
            calibration.refresh(store, model, progress, [None] if None in owners else None)
    except (OSError, kvstore.WriteFailed) as error:
        log.warning("The pairs are stored, but the store could not be fitted to them. %s", error)


def advise(store: kvstore.Store, tokens_before: int) -> None:
    """Say how to quantise a store that `catch_up` has left: when it becomes due, and whenever it has doubled since."""
    if store.quantizer or (wanted := Metadata.read(store).pending_quantizer) is None:
        return
    enough = sampling.enough_keys(wanted)
    if (store.tokens // enough).bit_length() > (tokens_before // enough).bit_length():
        log.warning(
            "The store has grown enough to be quantised, which this add has not done. `kvstore compact %s "
            "--quantizer %s` makes it smaller, and changes distances for all tags.",
            shlex.quote(str(store.path)),
            sampling.quantizer_spec(wanted, store.dim),
        )


def _quantise(store: kvstore.Store, progress: Progress) -> None:
    if (wanted := Metadata.read(store).pending_quantizer) is None:
        return
    if store.quantizer is None:
        if store.tokens < sampling.enough_keys(wanted):
            return
        progress("Quantising", 0, 1)
        store.compact(sampling.train_quantizer(store.sample_keys(sampling.SAMPLE_KEYS), wanted), timeout=None)
        progress("Quantising", 1, 1)
    with store.writer(timeout=None) as writer:
        old = Metadata.read(store)
        due = replace(old.calibration, sentences=0)  # Distances have changed.
        replace(old, pending_quantizer=None, calibration=due).write(store, writer)
    if old.settings:
        log.warning("The store has grown enough to be quantised, which changes distances; run `knnmt tune` again.")
