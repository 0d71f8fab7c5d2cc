"""Fine-tuning, which users would otherwise choose: three epochs of AdamW on the pairs that a store would hold."""

import json
import random
import time
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from translate.building import teaching
from translate.models.checkpoint import Checkpoint
from translate.models.model import Model
from translate.networks.generic import GenericNetwork

from .corpora import MODEL

EPOCHS, PEAK_RATE, WARM_UP, BATCH = 3, 1.5e-3, 0.06, 16
_SORTED = 50 * BATCH  # Pairs that are sorted by length together, to keep padding down.


def _batches(lessons: list[teaching.Lesson], rng: random.Random) -> list[list[teaching.Lesson]]:
    rng.shuffle(lessons)
    runs = [
        sorted(lessons[at : at + _SORTED], key=lambda one: len(one.values)) for at in range(0, len(lessons), _SORTED)
    ]
    batches = [run[at : at + BATCH] for run in runs for at in range(0, len(run), BATCH)]
    return rng.sample(batches, len(batches))


def train(pairs: Sequence[tuple[str, str]], folder: Path) -> None:
    """Save the tuned checkpoint in `folder`, with the CPU time that it took. The pairs get our text treatment."""
    start, rng = time.process_time(), random.Random(0)
    torch.manual_seed(0)
    model = Model.new(Checkpoint.load(MODEL["model"], "cpu"), MODEL["source_lang"], MODEL["target_lang"])
    lessons, module = teaching.lessons(model, pairs), model.checkpoint.module.train().requires_grad_(True)
    batches, pad = [batch for _ in range(EPOCHS) for batch in _batches(lessons, rng)], GenericNetwork(module, "").pad
    optimizer = torch.optim.AdamW(module.parameters(), PEAK_RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, int(WARM_UP * len(batches)), len(batches))
    for batch in batches:
        sources, present = pad([lesson.source.tokens for lesson in batch])
        labels, wanted = pad([model.codec.alphabet.tokens(lesson.values) for lesson in batch])
        with torch.autocast("cpu", torch.bfloat16):
            loss = module(sources, attention_mask=present.long(), labels=labels.masked_fill(~wanted, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    module.save_pretrained(folder)
    model.checkpoint.tokenizer.save_pretrained(folder)
    (folder / "cost.json").write_text(json.dumps({"cpu_seconds": time.process_time() - start}))
