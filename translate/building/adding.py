"""Adding pairs to a store that others may be reading and writing, in one commit."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import kvstore
from translate.errors import InputError
from translate.formats import Pairs
from translate.metadata import recipe_of
from translate.models.model import Model
from translate.pairs import Encoded, Owner, StoredPair

from . import corrections, jobs, upkeep
from .staging import NO_PAIRS, SMALLEST_SHARD, Shard, staged
from .teaching import encode

log = logging.getLogger("translate")
Encodings = dict[tuple[str, str], Encoded | None]  # By source and target; None if too long for the model.


class _Batch(NamedTuple):
    records: list[StoredPair]
    encodings: Encodings
    folder: Path | None = None  # A finished shard,
    held: list[StoredPair] | None = None  # and the pairs in it.


def add(
    path: str | Path, pairs: Pairs, *, tags: Iterable[str] = (), model: str | Model | None = None, **execution: Any
) -> jobs.Outcome:
    """Put pairs into a store in one commit, after any other writer. Those that it has already are not encoded again.

    A pair with the source, context and tags of a stored one corrects it.
    """
    how = jobs.Execution(**execution)
    with kvstore.Store.open(path) as store:
        loaded = model if isinstance(model, Model) else Model.load(recipe_of(store), model, how.device)
        loaded.recipe.require(recipe_of(store))
        records, adding = jobs.records(pairs, tags), _Add(store, loaded, how)
        first = list(islice(records, SMALLEST_SHARD + 1))
        direct = len(first) <= SMALLEST_SHARD and how.workers is None and how.scheduler is None
        outcome = adding.directly(first) if direct else adding.in_shards(chain(first, records))
        if outcome.stored:
            adding.keep_up(briefly=direct)
        return outcome


def add_together(
    store: kvstore.Store, model: Model, adds: Sequence[list[StoredPair]], later: Callable[[Callable[[], None]], object]
) -> list[InputError | None]:
    """Make several small adds in one commit, each with the effect that it would have alone.

    No two may bring one source for one owner. An add is made whole or refused, and for each this returns any refusal.
    `later` is given the store's upkeep, which may take seconds.
    """
    adding = _Add(store, model, jobs.Execution())
    refusals = adding.together(adds)
    if not all(refusals):
        later(lambda: adding.keep_up(briefly=True))
    return refusals


class _Add:
    """Encodes without the writer's lock, and then decides under it what each pair does to the latest commit."""

    def __init__(self, store: kvstore.Store, model: Model, how: jobs.Execution) -> None:
        self._store, self._model, self._how = store, model, how
        self._too_long: list[str] = []
        self._read = self._tokens_before = 0
        self._owners: set[Owner] = set()

    def directly(self, records: list[StoredPair]) -> jobs.Outcome:
        """Up to a shard, there is nothing to resume, so `STORE.partial` is left to whoever uses it."""
        if not records:
            raise InputError(NO_PAIRS)
        stored = self._encoded_already(records)
        self._how.progress("Encoding pairs", 0, len(records))
        encodings = self._encode([record for at, record in enumerate(records) if at not in stored], {})
        self._how.progress("Encoding pairs", len(records), len(records))
        return self._commit([_Batch(records, encodings)])

    def in_shards(self, records: Iterable[StoredPair]) -> jobs.Outcome:
        store, how = self._store, self._how
        with staged(store.path.resolve(), records, asdict(recipe_of(store)), how.progress, wait=True) as job:
            quantizer = store.quantizer
            shards = [self._remaining(shard, quantizer) for shard in job.shards]
            if shards := [shard for shard in shards if len(shard.skip) < shard.pairs]:
                with how.runner(self._model, job) as run:
                    jobs.encode_shards(shards, run, quantizer, {}, how.progress)
            try:
                return self._commit(map(self._encoded, job.shards))
            except InputError:
                shutil.rmtree(job.work)
                raise

    def together(self, adds: Sequence[list[StoredPair]]) -> list[InputError | None]:
        encodings = self._encode(chain(*adds), {})
        refusals = [self._refusal(records, encodings) for records in adds]
        if fitting := [records for records, refusal in zip(adds, refusals, strict=True) if not refusal]:
            self._commit(*([_Batch(records, encodings)] for records in fitting))
        return refusals

    def keep_up(self, briefly: bool) -> None:
        upkeep.catch_up(self._store, self._model, self._owners, self._how.progress, briefly=briefly)
        upkeep.advise(self._store, self._tokens_before)

    def _refusal(self, records: list[StoredPair], encodings: Encodings) -> InputError | None:
        if long := [record.source for record in records if not encodings[record.source, record.target]]:
            return InputError(
                f"Nothing was stored: the pair that starts {long[0][:60]!r} is longer than the model takes "
                f"({self._model.checkpoint.source_limit} tokens). Split it into sentences."
            )
        return None

    def _encoded_already(self, records: Sequence[StoredPair]) -> frozenset[int]:
        with self._store.snapshot() as view:
            return corrections.encoded_already(view, records)

    def _remaining(self, shard: Shard, quantizer: kvstore.Quantizer | None) -> Shard:
        if shard.output.exists():
            try:
                kvstore.SegmentWriter.read(shard.output, quantizer)
            except kvstore.InvalidArgument:  # Written for a store that has since been rebuilt.
                shutil.rmtree(shard.output)
            else:
                return shard
        return shard._replace(skip=self._encoded_already(shard.records()))

    def _encoded(self, shard: Shard) -> _Batch:
        if not shard.output.exists():
            return _Batch(shard.records(), {})
        sentences = list(kvstore.SegmentWriter.read(shard.output, self._store.quantizer))
        encodings: Encodings = {(s.text["source"], s.text["target"]): s for s in sentences}
        return _Batch(shard.records(), encodings, shard.output, list(map(StoredPair.of, sentences)))

    def _encode(self, records: Iterable[StoredPair], known: Encodings) -> Encodings:
        texts = list(dict.fromkeys((r.source, r.target) for r in records if (r.source, r.target) not in known))
        return dict(zip(texts, encode(self._model, texts), strict=True)) if texts else {}

    def _commit(self, *adds: Iterable[_Batch]) -> jobs.Outcome:
        with self._store.writer(timeout=None) as writer, self._store.snapshot() as view:
            self._model.recipe.require(recipe_of(view))
            plans, self._tokens_before = [self._apply(writer, view, batches) for batches in adds], view.tokens
            jobs.report_too_long(self._too_long, self._read, self._model)
        if kept_back := sum(plan.kept_back for plan in plans):
            log.info("%d pair(s) stay as corrected since; `knnmt remove` a correction to go back.", kept_back)
        unchanged = sum(plan.unchanged for plan in plans)
        stored = self._read - unchanged - len(self._too_long)
        return jobs.Outcome(stored, len(self._too_long), len(self._store), self._store.tokens, unchanged)

    def _apply(self, writer: kvstore.Writer, view: kvstore.Snapshot, batches: Iterable[_Batch]) -> corrections.Plan:
        plan = corrections.Plan(view)
        for batch in batches:
            self._write(writer, view, batch, list(plan.changes(batch.records)))
        for pair, encoded in self._puts(view, plan.last_changes(), {}):
            pair.put(writer, encoded)
        for id in plan.dropped():
            writer.delete(id)
        return plan

    def _write(
        self, writer: kvstore.Writer, view: kvstore.Snapshot, batch: _Batch, changes: list[corrections.Change]
    ) -> None:
        self._read += len(batch.records)
        self._owners.update(*(record.owners for record in batch.records))
        # Only what another writer has removed since, or what is too long, can be lacking.
        late = self._encode((change.pair for change in changes if change.copy_of is None), batch.encodings)
        puts = list(self._puts(view, changes, batch.encodings | late))
        if batch.folder and batch.held == [pair for pair, _ in puts]:
            writer.adopt(batch.folder)
            return
        for pair, encoded in puts:
            pair.put(writer, encoded)

    def _puts(
        self, view: kvstore.Snapshot, changes: Iterable[corrections.Change], encodings: Encodings
    ) -> Iterator[tuple[StoredPair, Encoded]]:
        for pair, copy_of in changes:
            if encoded := view.get(copy_of) if copy_of else encodings[pair.source, pair.target]:
                yield pair, encoded
            else:
                self._too_long.append(pair.source[:60])
