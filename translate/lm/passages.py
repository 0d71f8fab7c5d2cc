"""Running text for a causal language model: cutting it into windows, and running the model over them."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import kvstore
from translate.building import sampling
from translate.decoding.batches import chunks
from translate.decoding.guide import Rows
from translate.decoding.scores import Scores
from translate.errors import InputError, ModelError
from translate.fitting.observation import Observation
from translate.formats import read_lines
from translate.models.checkpoint import Checkpoint
from translate.networks.interface import Tokens
from translate.progress import Progress

_WINDOW = 512  # Tokens in one model pass, of which the first quarter is context from before.


class Line(NamedTuple):
    text: str
    before: str  # The text that precedes it: all that subset retrieval may see.
    tokens: Tokens


class Window(NamedTuple):
    context: Tokens
    lines: list[Line]

    @property
    def tokens(self) -> Tokens:
        return [token for line in self.lines for token in line.tokens]

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum([0] + [len(line.tokens) for line in self.lines[:-1]])


class Passages:
    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.seq2seq:
            raise ModelError(f"{checkpoint.fingerprint.name} is not a causal language model; try distilgpt2.")
        self.tokenizer, self.device = checkpoint.tokenizer, checkpoint.device
        self.network, self._tokenizing = checkpoint.generic(self.device, checkpoint.dtype), checkpoint.tokenizing
        self.start = next(t for t in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id) if t is not None)
        self.longest, self._dim = checkpoint.context, checkpoint.dim
        self._context = min(_WINDOW, self.longest) // 4

    def tokenize(self, text: str) -> Tokens:
        with self._tokenizing:
            return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids

    def windows(self, lines: Iterable[str]) -> Iterator[Window]:
        if isinstance(lines, str):
            raise InputError("Pass a list of lines, not one string.")
        window = None
        for has_text, document in itertools.groupby((line.strip() for line in lines), bool):
            if has_text:
                window = Window([self.start], [])
                for line in self._lines(document):
                    if len(window.tokens) + len(line.tokens) > 3 * self._context:
                        yield window
                        window = Window((window.context + window.tokens)[-self._context :], [])
                    window.lines.append(line)
                yield window
        if window is None:
            raise InputError("The text is empty.")

    def _lines(self, document: Iterable[str]) -> Iterator[Line]:
        """Lines run on with spaces between them. One that is longer than a window is cut into several."""
        before: collections.deque[str] = collections.deque(maxlen=2)
        for line in document:
            tokens = self.tokenize(" " * bool(before) + line)
            for part in chunks(tokens, 3 * self._context):
                text = line if len(part) == len(tokens) else self.tokenizer.decode(part)
                yield Line(text, " ".join(before), part)
                before.append(text)

    def survey(self, text: Path, quantizer: str | None, progress: Progress) -> tuple[kvstore.Quantizer | None, int]:
        """Train the quantizer on a sample of the whole text, and count its windows."""
        wanted = sampling.quantizer_spec(quantizer, self._dim)
        sample: sampling.Reservoir[Window] = sampling.Reservoir(sampling.SAMPLE_KEYS // (4 * self._context))
        for window in self.windows(read_lines(text)):
            sample.offer(window)
        keys = [np.empty((0, self._dim), np.float32)]
        for done, window in enumerate(sample.items if wanted else [], 1):
            keys.append(self.keys(window).float().cpu().numpy())
            progress("Sampling keys", done, len(sample.items))
        return sampling.train_quantizer(np.concatenate(keys), quantizer), sample.seen

    def keys(self, window: Window) -> torch.Tensor:
        return self._run(window, logits=False)[0]

    def observe(self, window: Window) -> Observation:
        """A line's vector is the state before its first token, so that retrieval sees nothing of the line."""
        queries, logits = self._run(window, logits=True)
        texts, vectors = [line.before for line in window.lines], queries[window.starts].float().cpu().numpy()
        rows = Rows.forced([line.tokens for line in window.lines], queries, Scores.of(logits[0].float()))
        return Observation(texts, vectors, rows, np.array(window.tokens))

    @torch.inference_mode()
    def _run(self, window: Window, logits: bool) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = window.tokens
        inputs = torch.tensor([window.context + tokens[:-1]], device=self.device)
        keys, scores = self.network.forward(logits, input_ids=inputs, logits_to_keep=len(tokens))
        return keys[0, -len(tokens) :], scores
