"""Build, add and rebuild. Each commits once, at the end; run again, an interrupted one resumes."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import kvstore
from translate.decoding import batches
from translate.errors import InputError
from translate.fitting import calibration
from translate.formats import Pair, Pairs, pair_id
from translate.metadata import AVGENC, Metadata, recipe_of
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model
from translate.progress import Progress, quiet
from translate.settings import tag_tuple

from . import cluster, sampling, shards
from .staging import Job, Record, staged, vacant

log = logging.getLogger("translate")
_SAMPLE_CHUNK = 128  # Pairs in a task, so that a sample spreads over workers.


@dataclass(frozen=True)
class Outcome:
    stored: int  # Pairs written, replacements included.
    too_long: int  # Pairs left out because the model cannot take them.
    sentences: int  # In the store now.
    tokens: int


@dataclass(frozen=True)
class Execution:
    """Where a job runs. None of this changes what it stores."""

    device: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    progress: Progress = quiet

    def runner(self, model: Model, job: Job) -> AbstractContextManager[cluster.Runner]:
        return cluster.runner(model, self.device, self.workers, self.scheduler, job.work / "dask")


def build(
    path: str | Path,
    pairs: Pairs,
    *,
    model: str,
    source_lang: str,
    target_lang: str,
    quantizer: str | None = sampling.AUTO,
    encoder: str = AVGENC,
    prompt: str | None = None,
    raw: bool = False,
    tags: Iterable[str] = (),
    **execution: Any,
) -> Outcome:
    """Make a new store from `Pair`s or (source, target) tuples. It appears whole, or not at all."""
    how, target = Execution(**execution), vacant(path)
    loaded = Model.new(
        Checkpoint.load(model, how.device), source_lang, target_lang, prompt=prompt, raw=raw, encoder=encoder
    )
    return _build(target, _records(pairs, tags), loaded, quantizer, how)


def rebuild(
    path: str | Path,
    new_path: str | Path,
    *,
    model: str | None = None,
    quantizer: str | None = sampling.AUTO,
    encoder: str | None = None,
    prompt: str | None = None,
    raw: bool | None = None,
    **execution: Any,
) -> Outcome:
    """Encode a store's text into a new store, with the same ids, tags and order. None keeps a setting."""
    how, target = Execution(**execution), vacant(new_path)
    with kvstore.Store.open(path) as store, store.snapshot() as view:
        old = recipe_of(view)
        checkpoint = Checkpoint.load(model or old.fingerprint.name, how.device)
        if prompt is None and checkpoint.fingerprint.vocabulary == old.fingerprint.vocabulary:
            prompt = old.prompt
        raw = old.raw if raw is None else raw
        loaded = Model.new(
            checkpoint, old.source_lang, old.target_lang, prompt=prompt, raw=raw, encoder=encoder or old.encoder
        )
        records = (Record(s.id, s.text["source"], s.text["target"], s.tags) for s in view)
        return _build(target, records, loaded, quantizer, how)


def add(
    path: str | Path, pairs: Pairs, *, tags: Iterable[str] = (), model: str | Model | None = None, **execution: Any
) -> Outcome:
    """Put pairs into a store in one commit. A pair that is already there keeps its tags and gains these."""
    how = Execution(**execution)
    with kvstore.Store.open(path) as store:
        recipe, quantizer = recipe_of(store), store.quantizer
        loaded = model if isinstance(model, Model) else Model.load(recipe, model, how.device)
        identity = asdict(recipe), quantizer and quantizer.fingerprint
        records = _keeping_tags(_records(pairs, tags), store)
        with staged(store.path.resolve(), records, identity, how.progress) as job:
            with how.runner(loaded, job) as run:
                _encode(job, run, quantizer, {}, how.progress)
            outcome = _commit(store, job, loaded)
        calibration.refresh(store, loaded, how.progress)
        return outcome


def _build(path: Path, records: Iterable[Record], model: Model, spec: str | None, how: Execution) -> Outcome:
    metadata, dim = Metadata(model.recipe).to_json(), model.checkpoint.dim
    resolved = sampling.quantizer_spec(spec, dim)
    with staged(path, records, [metadata, spec], how.progress) as job:
        blank, draft = job.work / "blank", job.work / "store"
        shutil.rmtree(draft, ignore_errors=True)
        with how.runner(model, job) as run:
            known: shards.Known = {}
            if not blank.exists():  # An empty store keeps the quantizer, checksummed and synced.
                known = _encode_sample(job, run, how.progress) if resolved else {}
                keys = [found.keys for found in known.values() if found]
                trained = sampling.train_quantizer(np.concatenate(keys), spec) if keys else None
                kvstore.Store.create(draft, dim, trained).close()
                kvstore.publish(draft, blank)
            with kvstore.Store.open(blank) as store:
                quantizer = store.quantizer
            _encode(job, run, quantizer, known, how.progress)
        with kvstore.Store.create(draft, dim, quantizer, metadata) as store:
            outcome = _commit(store, job, model)
            how.progress("Indexing", 0, 1)
            store.attach("lexical", field="source")
            how.progress("Indexing", 1, 1)
            calibration.refresh(store, model, how.progress)
        kvstore.publish(draft, vacant(path))
    return outcome


def _encode_sample(job: Job, run: cluster.Runner, progress: Progress) -> shards.Known:
    """Encode enough of the sample to train on. The shards reuse the results."""
    known: shards.Known = {}
    sizes, taken = np.cumsum([len(record.target.encode()) for record in job.sample]), 0
    # Four bytes a key is usual, so one round mostly does.
    while taken < len(sizes) and 2 * sum(len(e.values) for e in known.values() if e) < sampling.SAMPLE_KEYS:
        first, taken = taken, int(np.searchsorted(sizes, sizes[taken] + 4 * sampling.SAMPLE_KEYS)) + 1
        for part in run(
            shards.encode_sample, ((chunk,) for chunk in batches.chunks(job.sample[first:taken], _SAMPLE_CHUNK))
        ):
            known |= part
            progress("Sampling keys", len(known), len({record[1:3] for record in job.sample[:taken]}))
    return {record[1:3]: known[record[1:3]] for record in job.sample[:taken]}  # In an order that workers cannot change.


def _encode(
    job: Job, run: cluster.Runner, quantizer: kvstore.Quantizer | None, known: shards.Known, progress: Progress
) -> None:
    todo = [shard for shard in job.shards if not shard.output.exists()]
    total = sum(shard.pairs for shard in job.shards)
    if done := total - sum(shard.pairs for shard in todo):
        log.info("Resuming: %d of %d pairs are already encoded.", done, total)

    def calls() -> Iterator[tuple[Any, ...]]:
        for shard in todo:
            pairs = ((record.source, record.target) for record in shard.records())
            yield shard, quantizer, {pair: known[pair] for pair in pairs if pair in known}

    progress("Encoding pairs", done, total)
    for count in run(shards.write_shard, calls()):
        progress("Encoding pairs", done := done + count, total)


def _commit(store: kvstore.Store, job: Job, model: Model) -> Outcome:
    skipped = [source for shard in job.shards for source in shards.too_long(shard)]
    stored = sum(shard.pairs for shard in job.shards) - len(skipped)
    if skipped:
        message = (
            f"Left out {len(skipped):,} pair(s) longer than the model takes ({model.checkpoint.source_limit} tokens); "
            f"split them into sentences. The first starts {skipped[0]!r}."
        )
        if not stored:
            shutil.rmtree(job.work)
            raise InputError(message)
        log.warning(message)
    with store.writer(timeout=None) as writer:
        for shard in job.shards:
            writer.adopt(shard.output)
    return Outcome(stored, len(skipped), len(store), store.tokens)


def _records(pairs: Pairs, tags: Iterable[str]) -> Iterator[Record]:
    tags = tuple(sorted(set(tag_tuple(tags))))
    for number, pair in enumerate(pairs, 1):
        texts = (pair.source, pair.target) if isinstance(pair, Pair) else pair
        if isinstance(texts, str) or len(texts) != 2 or not all(isinstance(t, str) and t.strip() for t in texts):
            raise InputError(f"Pair {number} must be a source and a target, neither blank, not {pair!r:.80}.")
        yield Record(pair.id if isinstance(pair, Pair) else pair_id(*texts), *texts, tags)


def _keeping_tags(records: Iterable[Record], store: kvstore.Store) -> Iterator[Record]:
    for record in records:
        old = store.get(record.id) if record.id in store else None
        if old and (not record.tags or old.text == {"source": record.source, "target": record.target}):
            record = record._replace(tags=tuple(sorted({*old.tags, *record.tags})))
        yield record
