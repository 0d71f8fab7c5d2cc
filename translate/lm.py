"""kNN-LM (Khandelwal et al. 2020) on the same store, search and mixing as translation."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

import kvstore

from . import calibration, sampling
from .building.staging import publish, vacant
from .errors import InputError, ModelError
from .formats import read_lines
from .memory import Memory
from .mixing import Mixer
from .models.checkpoint import Checkpoint, Fingerprint
from .models.rules import Scores
from .passages import Reader, Window
from .progress import Progress, quiet
from .settings import Settings

_DEFAULTS = {"retrieval": "full", "k": 256, "n": 256}
_CALIBRATION_WINDOWS, _TUNING_WINDOWS = 8, 24
_EXACT_TOKENS = 1_000_000  # Larger stores get a token index.


class LanguageModel:
    """A causal model and a store of text. Text has a sentence a line, and a blank line between documents."""

    def __init__(self, store: kvstore.Store, checkpoint: Checkpoint) -> None:
        self.store, self._reader = store, Reader(checkpoint)

    @classmethod
    def open(cls, path: str | Path, *, model: str | None = None, device: str | None = None) -> Self:
        with kvstore.Store.open(path) as store:
            metadata = store.metadata
        if metadata.get("kind") != "lm":
            raise ModelError(f"{path} is not a language model's store; make one with `knnmt lm build`.")
        stored = Fingerprint(**metadata["identity"])
        checkpoint = Checkpoint.load(model or stored.model, device)
        checkpoint.fingerprint.require(stored)
        return cls(kvstore.Store.open(path), checkpoint)

    @classmethod
    def build(
        cls,
        path: str | Path,
        text: str | Path,
        *,
        model: str,
        quantizer: str | None = sampling.AUTO,
        device: str | None = None,
        progress: Progress = quiet,
    ) -> Self:
        """Make a store from the file `text`, which is read twice. The store appears whole, or not at all."""
        target = vacant(path)
        if not Path(text).is_file():
            raise InputError(f"{text} is not a regular file; the text is read twice, so save it in one.")
        checkpoint = Checkpoint.load(model, device)
        trained, windows = Reader(checkpoint).survey(Path(text), quantizer, progress)
        metadata = {"kind": "lm", "identity": asdict(checkpoint.fingerprint), "settings": _DEFAULTS}
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{target.name}.partial-", dir=target.parent) as scratch:
            with cls(kvstore.Store.create(Path(scratch, "store"), checkpoint.dim, trained, metadata), checkpoint) as lm:
                lm._fill(Path(text), windows, progress)
            publish(Path(scratch, "store"), vacant(target))
        return cls(kvstore.Store.open(target), checkpoint)

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def perplexity(self, lines: Iterable[str], *, progress: Progress = quiet, **settings: Any) -> dict[str, Any]:
        """Per-token perplexity without ("base") and with ("knn") the store."""
        base, knn, tokens = 0.0, 0.0, 0
        with self.store.snapshot() as view:
            memory = self._memory(view, settings)
            for trial in self._trials(memory, self._reader.windows(lines)):
                base, knn = base + trial.loss(Mixer(weight=0)), knn + trial.loss(memory.mixer)
                progress("Scoring tokens", tokens := tokens + len(trial.targets), None)
        return {"base": math.exp(base / tokens), "knn": math.exp(knn / tokens), "tokens": tokens}

    def tune(self, lines: Iterable[str], **settings: Any) -> None:
        """Fit the mixer on a sample of held-out text, and save it with the `n`, `k` and `retrieval` given."""
        sample: sampling.Reservoir[Window] = sampling.Reservoir(_TUNING_WINDOWS)
        for window in self._reader.windows(lines):
            sample.offer(window)
        self._calibrate(sample.items, settings)

    @torch.inference_mode()
    def generate(self, prompt: str, tokens: int = 50, *, seed: int | None = None, **settings: Any) -> str:
        """Continue `prompt`: greedily, or by sampling if a `seed` is given."""
        reader = self._reader
        context = [reader.start, *reader.tokenize(prompt)]
        if len(context) < 2 or not 0 < tokens <= reader.longest - len(context):
            raise InputError(
                f"Give a prompt and a number of new tokens that together are 2 to {reader.longest} tokens."
            )
        random = None if seed is None else torch.Generator(reader.device).manual_seed(seed)
        reading, row, output = reader.network.read([context[:-1]]), np.zeros(1, np.int64), context[-1:]
        with self.store.snapshot() as view:
            memory, recall = self._memory(view, settings), None
            while len(output) <= tokens and (len(output) == 1 or output[-1] != reader.tokenizer.eos_token_id):
                queries, logits = reading.step(np.array(output[-1:]), row, row)
                recall = recall or memory.retrieve([prompt], queries.float().cpu().numpy())
                scores = Scores.of(logits, 1)
                mixed = recall.consult(queries, scores, row).dense(scores)[0]
                output.append(int(mixed.argmax() if random is None else mixed.exp().multinomial(1, generator=random)))
        before, after = (reader.tokenizer.decode(t, skip_special_tokens=True) for t in (context, context + output[1:]))
        return after[len(before) :]

    def _memory(self, view: "kvstore.Snapshot", settings: dict[str, Any]) -> Memory:
        return Memory(view, Settings.resolve(view.metadata, **settings), self._reader.device)

    def _trials(self, memory: Memory, windows: Iterable[Window]) -> Iterator[calibration.Trial]:
        for window in windows:
            seen = self._reader.observe(window)
            yield calibration.Trial.of(seen, seen.evidence(memory))

    def _calibrate(self, windows: list[Window], settings: dict[str, Any]) -> None:
        with self.store.snapshot() as view:
            memory = self._memory(view, settings)
            mixer = calibration.Trial.joined(list(self._trials(memory, windows))).fit()
        calibration.save(self.store, mixer, settings={name: getattr(memory.settings, name) for name in _DEFAULTS})

    def _fill(self, text: Path, count: int, progress: Progress) -> None:
        """Store the text. Its end first serves to calibrate, while it still cannot find itself."""
        windows, numbers = self._reader.windows(read_lines(text)), itertools.count(1)
        held = min(_CALIBRATION_WINDOWS, (count + 1) // 2)

        def put(some: Iterable[Window], first: int) -> None:
            with self.store.writer() as writer:
                for done, window in enumerate(some, first):
                    keys = self._reader.keys(window).float().cpu().split([len(line.tokens) for line in window.lines])
                    for line, own in zip(window.lines, keys, strict=True):
                        writer.put(str(next(numbers)), own, line.tokens, vector=own[0], text={"text": line.text})
                    progress("Encoding text", done, count)

        self.store.attach("lexical", field="text")
        put(itertools.islice(windows, count - held), 1)
        if self.store.tokens > _EXACT_TOKENS:
            self.store.attach("tokens")
        self._calibrate(tail := list(windows), {})
        put(tail, count - held + 1)
