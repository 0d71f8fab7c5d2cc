"""The memory as a logits processor, for callers who keep their own `generate`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import torch
import transformers

from translate.checking.rivals import rivals_among
from translate.errors import InputError
from translate.models.checkpoint import fingerprint
from translate.models.model import Piece
from translate.networks.generic import GenericNetwork, KeyHook
from translate.networks.interface import Network
from translate.retrieval.contrast import Caution, Contrast, Pressure
from translate.retrieval.matches import Choice
from translate.translator import Translator

from .guide import Guide, Rows, Twins, paired
from .scores import Scores

# `generate` allows no second attempt, so every sentence is held against its nearest stored variant from the start.
_PRESSURE = Pressure(contrast=1.0, distrust=0.3, owed_digits=3.0)
_CANDIDATES = 16  # Of the network's best tokens, so many can earn a bonus.


class _Rivals:
    """Steps the network on the rivals. `generate` does not say how it reorders its beams, so their tokens must."""

    def __init__(self, network: Network, cautions: Sequence[Caution]) -> None:
        rivals = [rival for caution in cautions for rival in caution.rivals]
        self._sentences = np.repeat(np.arange(len(cautions)), [len(caution.rivals) for caution in cautions])
        self._starts, self._stepper = np.array([rival.prefix[-1] for rival in rivals]), network.stepper()
        self._twins = {(at, b""): at for at in range(len(rivals))}  # The stepper's rows, by rival and tokens written.
        if rivals:
            self._stepper.admit(network.read([rival.tokens for rival in rivals]))
            for forced in np.array([rival.prefix[:-1] for rival in rivals]).T:
                self._stepper.step(forced.copy())

    def step(self, sentences: np.ndarray, written: np.ndarray) -> Twins | None:
        rivals, rows = paired(self._sentences, sentences)
        if not len(rivals):
            return None
        twins = list(zip(rivals.tolist(), written[rows], strict=True))
        self._stepper.keep(np.array([self._twins[rival, past[:-1].tobytes()] for rival, past in twins]))
        self._twins = {(rival, past.tobytes()): at for at, (rival, past) in enumerate(twins)}
        return Twins(rows, self._stepper.step(written[rows, -1] if written.size else self._starts[rivals])[1])


class LogitsProcessor(transformers.LogitsProcessor):
    """Mixes the memory into `model.generate` for one batch of `sources`. Use it in a `with` block.

    `model` must have the store's weights, and is by default the translator's own. `inputs` holds the tokenized
    batch, and `decode` turns generate's output into text, with the store's prompt and masking applied.
    """

    def __init__(
        self,
        translator: Translator,
        sources: Sequence[str],
        model: transformers.PreTrainedModel | None = None,
        **settings: Any,
    ) -> None:
        own = self._model = translator.model
        self._module = own.checkpoint.module if model is None else model
        if self._module is not own.checkpoint.module:
            marks = fingerprint(self._module, own.checkpoint.tokenizer, self._module.name_or_path)
            marks.require(own.recipe.fingerprint)
        self._pieces = [own.require_fit(own.piece(source)) for source in sources]
        self._sources = [piece.source for piece in self._pieces]
        prompt = 0 if own.checkpoint.seq2seq else max(len(source.tokens) for source in self._sources)
        self._skip = prompt + len(self._sources[0].prefix)  # Where a translation begins in `generate`'s sequences.
        with translator.store.snapshot() as view, torch.inference_mode():
            memory = translator.memory(view, **settings)
            if memory.settings.retrieval == "full":
                raise InputError("A logits processor searches subsets; choose another retrieval than full.")
            self._network = memory.network
            reading = self._network.read([source.tokens for source in self._sources])
            subsets = memory.retrieve(sources, own.vectors(reading, sources))
        self._subsets, self._guide = subsets, cast(Guide, subsets)
        self._cautions = list(map(self._caution, self._pieces, subsets.choices)) if memory.adaptive else None
        self._hook: KeyHook | None = None
        self._rivals: _Rivals | None = None

    def _caution(self, piece: Piece, choice: Choice) -> Caution:
        return Caution(
            _PRESSURE,
            [rival.piece.source for rival in rivals_among(self._model, piece, choice.matches, Counter())],
            piece.text,
        )

    @property
    def inputs(self) -> dict[str, Any]:
        """Keyword arguments for `generate`."""
        network = GenericNetwork(self._module, "")
        settings: dict[str, Any] = {"eos_token_id": self._model.codec.ends}
        if self._module.config.is_encoder_decoder:
            tokens, mask = network.pad([source.tokens for source in self._sources])
            start, *forced = self._sources[0].prefix
            settings |= {"decoder_start_token_id": start, "forced_bos_token_id": next(iter(forced), None)}
        else:
            tokens, mask = network.pad([source.tokens + source.prefix for source in self._sources], "left")
        limit = max(source.limit for source in self._sources)
        return {"input_ids": tokens, "attention_mask": mask.long(), "max_new_tokens": limit, **settings}

    def decode(self, sequences: torch.Tensor) -> list[str]:
        each = len(sequences) // len(self._pieces)
        rows = enumerate(sequences[:, self._skip :].tolist())
        return [self._pieces[i // each].restore(self._model.codec.decode(row)) for i, row in rows]

    def __enter__(self) -> Self:
        self._hook = KeyHook(self._module, self._model.recipe.fingerprint.key_layer)
        return self

    def __exit__(self, *error: object) -> None:
        if self._hook:
            self._hook.close()
        self._hook = None

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._hook is None or len(scores) % len(self._sources):
            raise InputError("Use the processor inside its `with` block, on the batch of sources that it was made for.")
        if input_ids.shape[1] < self._skip:  # This token is forced.
            return scores
        queries = self._hook.keys[:, -1]  # Before the rivals run, since they may pass the same hook.
        if input_ids.shape[1] == self._skip and self._cautions:
            self._guide = Contrast(self._subsets, self._model, self._cautions)
            self._rivals = _Rivals(self._network, self._cautions)
        base = Scores.of(scores, _CANDIDATES)
        sentences = np.arange(len(scores)) // (len(scores) // len(self._sources))
        written = input_ids[:, self._skip :].cpu().numpy()
        twins = self._rivals.step(sentences, written) if self._rivals else None
        mixture = self._guide.consult(Rows.stepped(sentences, queries, base, written, twins))
        return mixture.dense(base) + torch.from_numpy(base.norms).to(scores.device)[:, None]  # Keeps the total.
