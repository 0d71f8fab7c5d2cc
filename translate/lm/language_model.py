"""kNN-LM (Khandelwal et al. 2020) on the same store, search and mixing as translation."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers

import kvstore
from translate.building import sampling
from translate.building.staging import vacant
from translate.decoding.beam import Search
from translate.decoding.decoder import Decoder
from translate.decoding.guide import Mixture, Rows
from translate.decoding.rules import Rules
from translate.decoding.scores import Found
from translate.errors import InputError
from translate.fitting import calibration
from translate.formats import read_lines
from translate.metadata import Metadata, Tuned
from translate.models.alphabet import Alphabet
from translate.models.checkpoint import Checkpoint
from translate.models.codec import Source
from translate.networks.transfers import Upload
from translate.progress import Progress, quiet
from translate.retrieval.memory import Memory
from translate.retrieval.mixing import Mixer
from translate.retrieval.subsets import Finder, Subsets
from translate.settings import Settings

from .passages import Passages, Window

_DEFAULTS = Tuned(retrieval="full", n=256, k=256)  # Running text has no source to choose a good subset by.
_CALIBRATION_WINDOWS, _TUNING_WINDOWS = 8, 24  # About 3,000 and 9,000 tokens.
_EXACT_TOKENS = 1_000_000  # Larger stores get a token index.


class _PromptGuide:
    """Chooses its subset at the first step, because a line's vector is the state before its first token."""

    _subsets: Subsets

    def __init__(self, memory: Memory, prompt: str) -> None:
        self._memory, self._prompt, self._started = memory, prompt, False

    def plan(self, sentences: np.ndarray, upload: Upload) -> Finder:
        return self._subsets.plan(sentences, upload) if self._started else self._start

    def _start(self, queries: torch.Tensor) -> Found:
        self._subsets, self._started = self._memory.retrieve([self._prompt], queries.float().cpu().numpy()), True
        return self._subsets.plan(np.zeros(1, np.int64))(queries)

    def consult(self, rows: Rows) -> Mixture:
        return self._subsets.consult(rows)

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        return self._subsets.origins(places)


class LanguageModel:
    """A causal model and a store of text. Text has a sentence a line, and a blank line between documents."""

    def __init__(self, store: kvstore.Store, checkpoint: Checkpoint) -> None:
        self.store, self._passages, self._fingerprint = store, Passages(checkpoint), checkpoint.fingerprint
        end, size = checkpoint.tokenizer.eos_token_id, checkpoint.vocabulary
        self._rules = Rules(
            transformers.GenerationConfig(),  # Text is drawn from the very distribution that `perplexity` scores.
            ends=[] if end is None else [end],
            alphabet=Alphabet(size, unknown=None),
            seq2seq=False,
            device=checkpoint.device,
        )

    @classmethod
    def open(cls, path: str | Path, *, model: str | None = None, device: str | None = None) -> Self:
        with kvstore.Store.open(path) as store:
            checkpoint = Checkpoint.matching(Metadata.read(store, "lm").fingerprint, model, device)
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
        trained, windows = Passages(checkpoint).survey(Path(text), quantizer, progress)
        metadata = Metadata(checkpoint.fingerprint, settings=_DEFAULTS).to_json()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{target.name}.partial-", dir=target.parent) as scratch:
            with cls(kvstore.Store.create(Path(scratch, "store"), checkpoint.dim, trained, metadata), checkpoint) as lm:
                lm._fill(Path(text), windows, progress)
            kvstore.publish(Path(scratch, "store"), vacant(target))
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
            for trial in self._trials(memory, self._passages.windows(lines)):
                base, knn = base + trial.loss(Mixer(weight=0)), knn + trial.loss(memory.mixer)
                progress("Scoring tokens", tokens := tokens + len(trial.targets), None)
        return {"base": math.exp(base / tokens), "knn": math.exp(knn / tokens), "tokens": tokens}

    def tune(self, lines: Iterable[str], **settings: Any) -> None:
        """Fit the mixer on a sample of held-out text, and save it with the `n`, `k` and `retrieval` given."""
        sample: sampling.Reservoir[Window] = sampling.Reservoir(_TUNING_WINDOWS)
        for window in self._passages.windows(lines):
            sample.offer(window)
        self._calibrate(sample.items, settings)

    @torch.inference_mode()
    def generate(self, prompt: str, tokens: int = 50, *, seed: int | None = None, **settings: Any) -> str:
        """Continue `prompt`: greedily, or by sampling if a `seed` is given."""
        passages = self._passages
        context = [passages.start, *passages.tokenize(prompt)]
        if len(context) < 2 or not 0 < tokens <= passages.longest - len(context):
            raise InputError(
                f"Give a prompt and a number of new tokens that together are 2 to {passages.longest} tokens."
            )
        source = Source(tokens=context[:-1], prefix=context[-1:], limit=tokens)
        search = Search(random=None if seed is None else torch.Generator(passages.device).manual_seed(seed))
        decoder, reading = Decoder(passages.network), passages.network.read([source.tokens])
        with self.store.snapshot() as view:
            guide = _PromptGuide(self._memory(view, settings), prompt)
            (ticket,) = decoder.admit(reading, [source], rules=self._rules, search=search, guide=guide)
            output = decoder.finish()[ticket][0].tokens
        before, after = (passages.tokenizer.decode(t, skip_special_tokens=True) for t in (context, context + output))
        return after[len(before) :]

    def _memory(self, view: "kvstore.Snapshot", settings: dict[str, Any]) -> Memory:
        self._fingerprint.require(Metadata.read(view, "lm").fingerprint)  # Another store may be in its place.
        return Memory(view, Settings.resolve(Metadata.read(view).settings, **settings), self._passages.device)

    def _trials(self, memory: Memory, windows: Iterable[Window]) -> Iterator[calibration.Trial]:
        for window in windows:
            seen = self._passages.observe(window)
            yield calibration.Trial.of(seen, seen.evidence(memory))

    def _calibrate(self, windows: list[Window], settings: dict[str, Any]) -> None:
        with self.store.snapshot() as view:
            memory = self._memory(view, settings)
            mixer = calibration.Trial.joined(list(self._trials(memory, windows))).fit()
        used = memory.settings
        calibration.save(self.store, mixer, settings=Tuned(retrieval=used.retrieval, n=used.n, k=used.k))

    def _fill(self, text: Path, count: int, progress: Progress) -> None:
        """Store the text. Its end first serves to calibrate, while it still cannot find itself."""
        windows, numbers = self._passages.windows(read_lines(text)), itertools.count(1)
        held = min(_CALIBRATION_WINDOWS, (count + 1) // 2)

        def put(some: Iterable[Window], first: int) -> None:
            with self.store.writer() as writer:
                for done, window in enumerate(some, first):
                    keys = self._passages.keys(window).float().cpu().split([len(line.tokens) for line in window.lines])
                    for line, own in zip(window.lines, keys, strict=True):
                        writer.put(str(next(numbers)), own, line.tokens, vector=own[0], text={"text": line.text})
                    progress("Encoding text", done, count)

        self.store.attach("lexical", field="text")
        put(itertools.islice(windows, count - held), 1)
        if self.store.tokens > _EXACT_TOKENS:
            self.store.attach("tokens")
        self._calibrate(tail := list(windows), {})
        put(tail, count - held + 1)
