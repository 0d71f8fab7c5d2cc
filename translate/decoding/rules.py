"""The checkpoint's own generation settings, applied to a step's logits as `generate` applies them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import transformers

from translate.models.alphabet import Alphabet
from translate.models.codec import Source
from translate.networks.interface import Tokens
from translate.networks.logits import Logits, dense, without

from .scores import Found, Scores


class History(NamedTuple):
    """One sentence's beams, for the rules that depend on what they have written."""

    rows: slice
    tokens: np.ndarray  # (beams, T), as `generate` would hold them
    processors: Sequence[transformers.LogitsProcessor]


class Rules:
    def __init__(
        self,
        settings: transformers.GenerationConfig,
        *,
        ends: Tokens,
        alphabet: Alphabet,
        seq2seq: bool,
        device: torch.device,
    ) -> None:
        self.ends, self.alphabet = np.array(ends, np.int64), alphabet
        forced = settings.forced_eos_token_id
        self.forced_end: int = -1 if forced is None else int(np.ravel(forced)[0])
        self._settings, self._seq2seq, self._device = settings, seq2seq, device
        words = [word for word in settings.bad_words_ids or [] if len(word) > 1 or word[0] not in ends]
        self._banned = [word[0] for word in words if len(word) == 1] + list(settings.suppress_tokens or [])
        self._placed = torch.tensor(self._banned, dtype=torch.int64).to(device)
        self._phrases = [word for word in words if len(word) > 1]

    def processors(self, source: Source) -> list[transformers.LogitsProcessor]:
        """The rules that depend on what a beam has written."""
        s, lib = self._settings, transformers
        made = []
        if s.sequence_bias:
            made.append(lib.SequenceBiasLogitsProcessor(s.sequence_bias))
        if s.encoder_repetition_penalty not in (None, 1):
            made.append(lib.EncoderRepetitionPenaltyLogitsProcessor(s.encoder_repetition_penalty, self._ids(source)))
        if s.repetition_penalty not in (None, 1):
            made.append(lib.RepetitionPenaltyLogitsProcessor(s.repetition_penalty))
        if s.no_repeat_ngram_size:
            made.append(lib.NoRepeatNGramLogitsProcessor(s.no_repeat_ngram_size))
        if s.encoder_no_repeat_ngram_size:
            made.append(lib.EncoderNoRepeatNGramLogitsProcessor(s.encoder_no_repeat_ngram_size, self._ids(source)))
        if self._phrases:
            made.append(lib.NoBadWordsLogitsProcessor(self._phrases))
        start = len(self.context(source))
        if shortest := (start + s.min_new_tokens if s.min_new_tokens else s.min_length):
            made.append(lib.MinLengthLogitsProcessor(shortest, self.ends.tolist(), device=self._device))
        if s.exponential_decay_length_penalty:
            made.append(
                lib.ExponentialDecayLengthPenalty(s.exponential_decay_length_penalty, self.ends.tolist(), start)
            )
        if s.begin_suppress_tokens:
            first = start + len(source.prefix) - 1
            made.append(lib.SuppressTokensAtBeginLogitsProcessor(s.begin_suppress_tokens, first, device=self._device))
        return made

    def context(self, source: Source) -> Tokens:
        """What `generate` would hold before its first step."""
        return source.prefix[:1] if self._seq2seq else source.tokens + source.prefix

    def score(self, logits: Logits, count: int, greedy: bool, beams: Sequence[History], found: Found | None) -> Scores:
        """Apply the rules, and find each row's `count` best tokens. `beams` is empty if no rule needs them."""
        # Greedy search applies rules to raw logits. Beam search applies them after the softmax, and by
        # default does not share out the probability that they remove.
        afresh = greedy or bool(self._settings.renormalize_logits)
        if beams:
            logits = dense(logits) if greedy else dense(logits).log_softmax(1)
            for rows, history, processors in beams:
                written = torch.from_numpy(self.alphabet.fed(history)).to(self._device)
                for processor in processors:
                    logits[rows] = processor(written, logits[rows])
        removed = None
        if self._banned:
            logits, gone = without(logits, self._banned, self._placed)
            removed = None if afresh else gone
        return Scores.of(
            logits, count, unknown=self.alphabet.unknown, normalize=afresh or not beams, removed=removed, found=found
        )

    def _ids(self, source: Source) -> torch.Tensor:
        return torch.tensor([source.tokens if self._seq2seq else self.context(source)], device=self._device)
