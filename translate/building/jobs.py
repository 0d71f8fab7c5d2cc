"""Build and rebuild. Each commits once, at the end; run again, an interrupted one resumes."""

import itertools
import logging
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import kvstore
from translate.decoding import batches
from translate.errors import InputError
from translate.fitting import calibration, shortcuts
from translate.formats import Pair, Pairs, pair_id
from translate.metadata import AVGENC, Metadata, Precision, recipe_of
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model
from translate.pairs import StoredPair, id_suffix
from translate.progress import Progress, quiet
from translate.settings import checked_tags

from . import cluster, sampling, shards
from .staging import Job, Shard, staged, vacant

log = logging.getLogger("translate")
_SAMPLE_CHUNK = 128  # Pairs in a task, so that a sample spreads over workers.
_SURROGATE = re.compile("[\ud800-\udfff]")  # Half a character, which no file or tokenizer takes.


@dataclass(frozen=True)
class Outcome:
    stored: int  # Pairs written, replacements included.
    too_long: int  # Pairs left out because the model cannot take them.
    sentences: int  # In the store now.
    tokens: int
    unchanged: int = 0  # Pairs that the store had already.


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
    precision: Precision | None = None,
    tags: Iterable[str] = (),
    **execution: Any,
) -> Outcome:
    """Make a new store from `Pair`s or (source, target) tuples. It appears whole, or not at all."""
    how, target = Execution(**execution), vacant(path)
    loaded = Model.new(
        Checkpoint.load(model, how.device),
        source_lang,
        target_lang,
        prompt=prompt,
        raw=raw,
        encoder=encoder,
        precision=precision,
    )
    return _build(target, records(pairs, tags), loaded, quantizer, how)


def rebuild(
    path: str | Path,
    new_path: str | Path,
    *,
    model: str | None = None,
    quantizer: str | None = sampling.AUTO,
    encoder: str | None = None,
    prompt: str | None = None,
    raw: bool | None = None,
    precision: Precision | None = None,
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
            checkpoint,
            old.source_lang,
            old.target_lang,
            prompt=prompt,
            raw=raw,
            encoder=encoder or old.encoder,
            precision=precision,
        )
        return _build(target, map(StoredPair.of, view.entries()), loaded, quantizer, how)


def _build(path: Path, pairs: Iterable[StoredPair], model: Model, spec: str | None, how: Execution) -> Outcome:
    dim, pairs = model.checkpoint.dim, iter(pairs)
    resolved, first = sampling.quantizer_spec(spec, dim), list(itertools.islice(pairs, shortcuts.PAIRS))
    precision = model.recipe.precision or shortcuts.precision(model, [(pair.source, pair.target) for pair in first])
    model, pairs = Model(model.checkpoint, replace(model.recipe, precision=precision)), itertools.chain(first, pairs)
    metadata = Metadata(model.recipe)
    with staged(path, pairs, [metadata.to_json(), spec], how.progress) as job:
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
            encode_shards(job.shards, run, quantizer, known, how.progress)
        metadata = replace(metadata, pending_quantizer=spec if resolved and not quantizer else None)
        with kvstore.Store.create(draft, dim, quantizer, metadata.to_json()) as store:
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


def encode_shards(
    all_shards: Sequence[Shard],
    run: cluster.Runner,
    quantizer: kvstore.Quantizer | None,
    known: shards.Known,
    progress: Progress,
) -> None:
    todo = [shard for shard in all_shards if not shard.output.exists()]
    total = sum(shard.pairs for shard in all_shards)
    if done := total - sum(shard.pairs for shard in todo):
        log.info("Resuming: %d of %d pairs are already encoded.", done, total)

    def calls() -> Iterator[tuple[Any, ...]]:
        for shard in todo:
            pairs = ((record.source, record.target) for record in shard.records())
            yield shard, quantizer, {pair: known[pair] for pair in pairs if pair in known}

    progress("Encoding pairs", done, total)
    for count in run(shards.write_shard, calls()):
        progress("Encoding pairs", done := done + count, total)


def report_too_long(sources: Sequence[str], total: int, model: Model) -> None:
    """Warn of the pairs that were left out, given by how their sources start; if that is all `total`, raise."""
    if not sources:
        return
    message = (
        f"Left out {len(sources):,} pair(s) longer than the model takes ({model.checkpoint.source_limit} tokens); "
        f"split them into sentences. The first starts {sources[0]!r}."
    )
    if len(sources) == total:
        raise InputError(message)
    log.warning(message)


def _commit(store: kvstore.Store, job: Job, model: Model) -> Outcome:
    skipped, total = (
        [source for shard in job.shards for source in shards.too_long(shard)],
        sum(s.pairs for s in job.shards),
    )
    if len(skipped) == total:
        shutil.rmtree(job.work)
    report_too_long(skipped, total, model)
    with store.writer(timeout=None) as writer:
        for shard in job.shards:
            writer.adopt(shard.output)
    return Outcome(total - len(skipped), len(skipped), len(store), store.tokens)


def records(pairs: Pairs, tags: Iterable[str]) -> Iterator[StoredPair]:
    """Check the input, and name each pair under its tags: those given, or else its own."""
    given = checked_tags(tags)
    for number, item in enumerate(pairs, 1):
        texts = (item.source, item.target) if isinstance(item, Pair) else item
        if not isinstance(texts, Sized) or isinstance(texts, str) or len(texts) != 2 or not all(map(_is_text, texts)):
            raise InputError(f"Pair {number} must be a source and a target, neither blank, not {item!r:.80}.")
        pair = item if isinstance(item, Pair) else Pair(pair_id(*texts), *texts)
        own, origins = tuple(sorted(given or checked_tags(pair.tags))), (pair.origin,) if pair.origin else ()
        stored = StoredPair(pair.id + id_suffix(own), pair.source, pair.target, own, pair.context or "", origins)
        yield stored._replace(number=pair.number, changed=pair.changed or "")


def _is_text(text: object) -> bool:
    return isinstance(text, str) and bool(text.strip()) and not _SURROGATE.search(text)
