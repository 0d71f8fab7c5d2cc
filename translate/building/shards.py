"""The work that a build hands out. These functions run in the driver or in a worker, and never open LMDB."""

import json
from collections.abc import Sequence

import kvstore
from translate.models.model import Model
from translate.pairs import StoredPair

from .staging import Shard
from .teaching import Encoding, encode

Known = dict[tuple[str, str], Encoding | None]  # Pairs that are already encoded, by their text.


def encode_sample(model: Model, records: Sequence[StoredPair]) -> Known:
    pairs = [(record.source, record.target) for record in records]
    return dict(zip(pairs, encode(model, pairs), strict=True))


def write_shard(model: Model, shard: Shard, quantizer: kvstore.Quantizer | None, known: Known) -> int:
    """Encode a shard's pairs into its output folder, unless that is done. Returns how many it has."""
    if shard.output.exists():  # A worker may die between finishing a shard and saying so.
        return shard.pairs
    records = [record for at, record in enumerate(shard.records()) if at not in shard.skip]
    pairs = [pair for pair in dict.fromkeys((r.source, r.target) for r in records) if pair not in known]
    known = known | dict(zip(pairs, encode(model, pairs), strict=True))
    with kvstore.SegmentWriter(shard.output, model.checkpoint.dim, quantizer, model.device) as writer:
        for record in records:
            if found := known[record.source, record.target]:
                record.put(writer, found)
        if skipped := [record.source[:60] for record in records if not known[record.source, record.target]]:
            shard.output.with_suffix(".skipped").write_text(json.dumps(skipped))
    return shard.pairs


def too_long(shard: Shard) -> list[str]:
    """How the sources of a finished shard's left-out pairs begin."""
    path = shard.output.with_suffix(".skipped")
    return json.loads(path.read_text()) if path.exists() else []
