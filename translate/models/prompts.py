"""Telling each family of models which languages to translate between."""

import copy
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from translate import languages
from translate.errors import InputError, ModelError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from .checkpoint import Checkpoint

SLOT = "{source}"
_TARGET_TOKEN = re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)*)>")  # MADLAD's.


def prompt_for(checkpoint: "Checkpoint", source_lang: str, target_lang: str, given: str | None) -> str:
    """Return the text around each source, after checking that the model has the language pair."""
    tokenizer, name, style = checkpoint.tokenizer, checkpoint.fingerprint.name, checkpoint.family.languages
    pair = source_lang, target_lang
    for tag in pair:
        languages.require(tag)
    if given is not None:
        if given.count(SLOT) != 1:
            raise InputError(f"The prompt must contain {SLOT} exactly once.")
        return given
    if style == "instruction":
        return _instruction(tokenizer, name, *pair)
    if style == "task":
        return _task(checkpoint, *pair) + SLOT
    if style == "pair":
        _require_pair(name, (tokenizer.src_lang, tokenizer.tgt_lang), pair)
    if style == "pair or code":
        codes = [code.strip("<>") for code in tokenizer.supported_language_codes]
        _require_pair(name, (tokenizer.source_lang, target_lang if codes else tokenizer.target_lang), pair)
        if codes:
            return f">>{_pick(target_lang, codes, name)}<< {SLOT}"
    return SLOT


def tokenizer_for(
    checkpoint: "Checkpoint", source_lang: str, target_lang: str
) -> tuple["PreTrainedTokenizerBase", int | None]:
    """A tokenizer for the pair, and the target language's token. One that holds languages is copied first."""
    tokenizer, name = checkpoint.tokenizer, checkpoint.fingerprint.name
    if checkpoint.family.languages != "tokens" or not hasattr(tokenizer, "src_lang"):
        return tokenizer, None
    tokenizer = copy.deepcopy(tokenizer)
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.get_added_vocab()
    tokenizer.src_lang, tokenizer.tgt_lang = _pick(source_lang, codes, name), _pick(target_lang, codes, name)
    return tokenizer, codes[tokenizer.tgt_lang]


def _task(checkpoint: "Checkpoint", source_lang: str, target_lang: str) -> str:
    """A T5 has a token for each target language, or its configuration lists prefixes, or it needs none."""
    name, tasks = checkpoint.fingerprint.name, getattr(checkpoint.config, "task_specific_params", None) or {}
    if codes := [found[1] for found in map(_TARGET_TOKEN.fullmatch, checkpoint.tokenizer.get_vocab()) if found]:
        return f"<2{_pick(target_lang, sorted(codes), name)}> "
    pairs = [task.removeprefix("translation_") for task in tasks if task.startswith("translation_")]
    pair = f"{languages.primary(source_lang)}_to_{languages.primary(target_lang)}"
    if pairs and pair not in pairs:
        raise ModelError(
            f"{name} lists {', '.join(pairs).replace('_', ' ')}, not {source_lang} to {target_lang}. If it has learned "
            f"that too, as flan-t5 has many, give a --prompt such as 'translate German to English: {SLOT}'. "
            "Otherwise choose another model."
        )
    return tasks[f"translation_{pair}"]["prefix"] if pairs else ""


def _pick(tag: str, codes: Iterable[str], name: str) -> str:
    """The model's own code for a language tag: `de_DE` or `deu_Latn` for `de`, and `pob` for `pt-BR`."""
    if tag in codes:
        return tag
    wanted, script = languages.require(tag), languages.script(tag)
    known = {code: found for code in codes if re.match("[a-z]", code) and (found := languages.parse(code))}
    alike = [code for code, found in known.items() if found.language == wanted.language]
    if script != languages.script(languages.primary(tag)):  # Such as zh-TW or sr-Latn.
        alike = [code for code in alike if languages.script(code) == script]
    if not alike:
        raise ModelError(f"{name} does not have the language {tag}. Name one of its own: {', '.join(known)}.")

    def misfit(code: str) -> tuple[bool, ...]:
        region = known[code].territory
        return languages.script(code) != script, region != wanted.territory, region is not None

    return min(alike, key=misfit)


def _require_pair(name: str, known: tuple[str | None, str | None], wanted: tuple[str, str]) -> None:
    for code, tag in zip(known, wanted, strict=True):
        # A code with no two-letter form may name a group of languages, which cannot be checked.
        if code and languages.parse(code) and len(languages.primary(code)) == 2 and not languages.same(code, tag):
            raise ModelError(
                f"{name} translates {' to '.join(map(str, known))}, not {' to '.join(wanted)}. Choose another model."
            )


def _instruction(tokenizer: "PreTrainedTokenizerBase", name: str, *pair: str) -> str:
    template = str(tokenizer.chat_template or "")
    if "target_lang_code" in template:  # TranslateGemma's writes the request itself, for the languages that it lists.
        listed = sorted(set(re.findall(r"""["']([a-z]{2,3}(?:-\w+)*)["']\s*:""", template)))
        source, target = (_pick(tag, listed, name) for tag in pair)
        return _chat(
            tokenizer, [{"type": "text", "text": SLOT, "source_lang_code": source, "target_lang_code": target}]
        )
    english = languages.locale("en")
    assert english
    if unknown := [tag for tag in pair if languages.primary(tag) not in english.languages]:
        raise InputError(f"The language {unknown[0]} has no known name; check the tag, or give a prompt.")
    source, target = (english.languages[languages.primary(tag)] for tag in pair)
    if not template:
        return f"{source}: {SLOT}\n{target}:"
    return _chat(tokenizer, f"Translate this {source} text into {target}. Reply with the translation only.\n\n{SLOT}")


def _chat(tokenizer: "PreTrainedTokenizerBase", request: Any) -> str:
    messages = [{"role": "user", "content": request}]
    fixed = {"enable_thinking": False, "date_string": "26 Jul 2024"}  # Today's date would keep a job from resuming.
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **fixed)
