"""Text to tokens and back, the way each family expects it."""

import copy
import functools
import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from transformers import GenerationConfig, PreTrainedTokenizerBase

from translate.errors import ModelError
from translate.metadata import Recipe
from translate.networks.interface import Tokens

from . import prompts
from .alphabet import Alphabet
from .capitals import GAP, Capitals
from .checkpoint import Checkpoint, output_limit
from .spelling import Spelling

_DIGITS = re.compile(r"\d+")


class Source(NamedTuple):
    tokens: Tokens  # What the model reads first.
    prefix: Tokens  # The decoder's forced inputs: its start token, and perhaps a language. Never stored.
    limit: int  # The most tokens to generate, the forced ones after the start token included.
    size: int = 0  # How many tokens the text has without the prompt, with one for its end.


class Codec:
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe) -> None:
        family = checkpoint.family
        self.tokenizer, language = prompts.tokenizer_for(checkpoint, recipe.source_lang, recipe.target_lang)
        self._before, _, self._after = recipe.prompt.partition(prompts.SLOT)
        self._seq2seq, self._target_limit = checkpoint.seq2seq, checkpoint.target_limit
        self._target_tokenizer = _reversed(self.tokenizer, recipe.raw) if family.moses else self.tokenizer
        self.special = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        self._lock = checkpoint.tokenizing
        settings = checkpoint.generation
        ends = settings.eos_token_id if settings.eos_token_id is not None else self.tokenizer.eos_token_id
        self.ends: Tokens = [ends] if isinstance(ends, int) else list(ends or [])
        self._end = self.tokenizer.eos_token_id if self.tokenizer.eos_token_id in self.ends else None
        # Outside raw mode, decoding must not pull " .txt" onto the word before it.
        self._decoding = {} if recipe.raw else {"clean_up_tokenization_spaces": False}
        self._raw, self._target_lang = recipe.raw, recipe.target_lang
        self._lacks, self._parts = functools.cache(self._is_unknown), functools.cache(self._unfolded)
        self.alphabet = Alphabet(checkpoint.vocabulary, self._target_tokenizer.unk_token_id, ends_words=family.moses)
        self.spelling = None if recipe.raw else Spelling(self._through, loses_spaces=family.moses)
        self._lead: Tokens = []
        self._space = ""
        self._by_line = False
        if self._seq2seq:
            self._prefix = self._decoder_prefix(settings, language)
        else:
            self._end_at_line_break(recipe.prompt)
        self._prompt_size = len(self._source_rows([""])[0])
        if not self.ends:
            raise ModelError(f"{checkpoint.fingerprint.name} has no end token; set eos_token_id in its configuration.")

    def _decoder_prefix(self, settings: GenerationConfig, language: int | None) -> Tokens:
        starts = settings.decoder_start_token_id, settings.bos_token_id, self.tokenizer.pad_token_id
        start = next(token for token in starts if token is not None)
        if language is not None:
            # mBART-25 and legacy NLLB put the language last in their labels, which the shift moves to the front.
            return [language] if self._encode(self.tokenizer, text_target="")[-1] == language else [start, language]
        if settings.forced_bos_token_id is not None:
            return [start, settings.forced_bos_token_id]
        self._lead = self._encode(self._target_tokenizer, text_target="")[:-1]  # BART's <s>.
        return [start]

    def _end_at_line_break(self, prompt: str) -> None:
        """Outside a chat, a translation continues the prompt's line and ends with it."""
        if any(token in self._after for token in self.special):  # A turn may have an end of its own, as Gemma's has.
            self._end = next((token for token in self._plain(self._after) if token in self.ends), self._end)
            return
        self._space = "" if prompt[-1].isspace() else " "
        ends = [self._plain(text)[-1] for text in ("a\n", "a\n\n")]
        if breaks := [token for token in ends if self.tokenizer.decode([token]).isspace()]:
            piece = self.tokenizer.convert_ids_to_tokens(breaks[0])  # Some vocabularies join it to punctuation.
            joined = sorted(token for text, token in self.tokenizer.get_vocab().items() if piece in text)
            self.ends, self._end, self._by_line = list(dict.fromkeys(breaks + self.ends + joined)), breaks[0], True

    def sources(self, texts: Sequence[str]) -> list[Source]:
        if not texts:
            return []
        rows = self._source_rows(texts)
        made = [(row, self._prefix) if self._seq2seq else (row[:-1], row[-1:]) for row in rows]
        return [
            Source(*parts, self._limit(row), len(row) - self._prompt_size + 1)
            for parts, row in zip(made, rows, strict=True)
        ]

    def targets(self, texts: Sequence[str]) -> list[Tokens]:
        """The values to store: each text's tokens and one end token."""
        if not texts:
            return []
        rows = self._target_rows([self._space + text for text in texts])
        rows = [self._spell_out(row, text) for row, text in zip(rows, texts, strict=True)]
        return [[*self._lead, *row, self.ends[0] if self._end is None else self._end] for row in rows]

    def decode(self, values: Tokens, attested: Iterable[str] | None = None) -> str:
        """With the `attested` texts that the memory drew on, a letter that it spelled into another word is checked."""
        end = next((at for at, value in enumerate(values) if value in self.ends), len(values))
        own = getattr(self.tokenizer, "target_encoder", None)  # Marian may have two vocabularies.
        letters = [own["e"], own["t"]] if own else self._target_tokenizer.convert_tokens_to_ids(["e", "t"])
        write = functools.partial(self.tokenizer.decode, skip_special_tokens=True, **self._decoding)
        values = values[: end + self._by_line]
        spelled = not self._raw and max(values, default=0) >= self.alphabet.size
        if gaps := not self._raw and self.alphabet.unknown in values:
            values = [self.alphabet.size + ord(GAP) if value == self.alphabet.unknown else value for value in values]
        text = self.alphabet.write(values, write, letters)
        if spelled and self.alphabet.ends_words:  # Moses's mark for a hyphen, which a spelled-out space hid from it.
            text = text.replace(" @-@ ", "-")
        if spelled and attested is not None:
            text = self._capitals.correct(text, " ".join(attested))
        text = self._capitals.fill(text) if gaps else text
        return (text.partition("\n")[0] if self._by_line else text).strip()

    @functools.cached_property
    def digit_runs(self) -> dict[int, list[str]]:
        """For each target token that writes digits, their runs."""
        vocabulary = getattr(self.tokenizer, "target_encoder", None) or self._target_tokenizer.get_vocab()
        named = (token for name, token in vocabulary.items() if _DIGITS.search(name) and token < self.alphabet.size)
        return {token: runs for token in named if (runs := _DIGITS.findall(self.decode([token])))}

    @functools.cached_property
    def digits(self) -> np.ndarray:
        """(V + 1,) which values write digits. The last entry stands for all that are spelled out."""
        return np.isin(np.arange(self.alphabet.size + 1), list(self.digit_runs))

    def writable(self, char: str) -> bool:
        """False for a character that the vocabulary lacks, or a symbol that it turns into something else."""
        tokens = self._plain(f"a{char}a")
        if tokens.count(self.tokenizer.unk_token_id) > self._plain("aa").count(self.tokenizer.unk_token_id):
            return False
        if unicodedata.category(char)[0] in "LMPZ" or char.isdecimal():
            return True
        return char in self.decode(self._target_rows([f"a{char}a"])[0])

    def _source_rows(self, texts: Sequence[str]) -> list[Tokens]:
        if self._seq2seq:
            return self._encode(self.tokenizer, text=[self._before + text + self._after for text in texts])
        return list(map(self._prompted, texts))

    def _target_rows(self, texts: list[str]) -> list[Tokens]:
        return self._encode(self._target_tokenizer, text_target=texts, add_special_tokens=False)

    def _encode(self, tokenizer: PreTrainedTokenizerBase, **arguments: Any) -> Any:
        with self._lock:
            return tokenizer(verbose=False, **arguments).input_ids

    @functools.cached_property
    def _capitals(self) -> Capitals:
        return Capitals(self._target_lang, self._target_tokenizer.get_vocab(), self._lacks)

    def _through(self, text: str) -> str:
        return self.decode(self.targets([text])[0])

    def _is_unknown(self, char: str) -> bool:
        among, without = map(Counter, self._target_rows([f"a{char}a", "aa"]))
        return self.alphabet.unknown in among - without

    def _spell_out(self, row: Tokens, text: str) -> Tokens:
        return (
            self.alphabet.spell_out(row, "".join(map(self._parts, text)), self._lacks)
            if self.alphabet.unknown in row
            else row
        )

    def _unfolded(self, char: str) -> str:
        """The tokenizer may take "½" apart, and lack only the stroke."""
        parts = unicodedata.normalize("NFKC", char)
        return parts if len(parts) > 1 and operator.eq(*self._target_rows([char, parts])) else char

    def _limit(self, source: Tokens) -> int:
        return min(output_limit(len(source)), self._target_limit)

    def _plain(self, text: str, **options: Any) -> Tokens:
        return self._encode(self.tokenizer, text=text, add_special_tokens=False, **options)

    def _prompted(self, text: str) -> Tokens:
        if any(token in text for token in self.special):  # A user's text never acts as a chat marker.
            tokens = self._plain(self._before) + self._plain(text, split_special_tokens=True) + self._plain(self._after)
        else:
            tokens = self._plain(self._before + text + self._after)
        start = self._encode(self.tokenizer, text="")[:1]  # Llama's BOS, unless the template has one.
        return tokens if tokens[:1] == start else start + tokens


def _reversed(tokenizer: PreTrainedTokenizerBase, raw: bool) -> PreTrainedTokenizerBase:
    """FSMT's tokenizer has no target mode: it always applies the source's Moses rules and vocabulary."""
    other = copy.copy(tokenizer)
    other.src_lang, other.encoder = tokenizer.tgt_lang, {token: i for i, token in tokenizer.decoder.items()}
    if not raw:  # Moses would move a comma or a stop across a quotation mark.
        normalizer = other.sm.MosesPunctNormalizer(other.src_lang, norm_quote_commas=False)
        other.cache_moses_punct_normalizer = {other.src_lang: normalizer}
    return other
