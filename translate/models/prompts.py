"""Telling each family of models which languages to translate between."""

import copy
from collections.abc import Iterable

import langcodes
from transformers import PreTrainedTokenizerBase

from translate.errors import InputError, ModelError

from .checkpoint import Checkpoint

SLOT = "{source}"
_ALIASES: dict[str | None, str] = {"nb": "no", "pbt": "ps", "fil": "tl"}  # Models and memories use either.


def prompt_for(checkpoint: Checkpoint, source_lang: str, target_lang: str, given: str | None) -> str:
    """Return the text around each source, after checking that the model has the language pair."""
    config, tokenizer, name = checkpoint.config, checkpoint.tokenizer, checkpoint.fingerprint.name
    style = checkpoint.family.languages
    source, target = _language(source_lang), _language(target_lang)
    if given is not None:
        if given.count(SLOT) != 1:
            raise InputError(f"The prompt must contain {SLOT} exactly once.")
        return given
    if style == "instruction":
        return _instruction(tokenizer, source, target)
    tasks = getattr(config, "task_specific_params", None) or {}
    pairs = [task.removeprefix("translation_") for task in tasks if task.startswith("translation_")]
    if style == "task" and pairs:
        if (pair := f"{source.language}_to_{target.language}") not in pairs:
            known = ", ".join(pairs).replace("_", " ")
            raise ModelError(f"{name} translates {known}, not {source_lang} to {target_lang}. Choose another model.")
        return tasks[f"translation_{pair}"]["prefix"] + SLOT
    if style == "pair":
        _require_pair(name, (tokenizer.src_lang, tokenizer.tgt_lang), (source_lang, target_lang))
    if style == "pair or code":
        _require_pair(name, (tokenizer.source_lang, tokenizer.target_lang), (source_lang, target_lang))
        if codes := [code.strip("<>") for code in tokenizer.supported_language_codes]:
            return f">>{_pick(target_lang, codes, name)}<< {SLOT}"
    return SLOT


def tokenizer_for(
    checkpoint: Checkpoint, source_lang: str, target_lang: str
) -> tuple[PreTrainedTokenizerBase, int | None]:
    """A tokenizer for the pair, and the target language's token. One that holds languages is copied first."""
    tokenizer, name = checkpoint.tokenizer, checkpoint.fingerprint.name
    if checkpoint.family.languages != "tokens" or not hasattr(tokenizer, "src_lang"):
        return tokenizer, None
    tokenizer = copy.deepcopy(tokenizer)
    codes = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.get_added_vocab()
    tokenizer.src_lang, tokenizer.tgt_lang = _pick(source_lang, codes, name), _pick(target_lang, codes, name)
    return tokenizer, codes[tokenizer.tgt_lang]


def same(tag: str, other: str) -> bool:
    """Whether two tags name one language, whatever their regions."""
    return _spoken(_language(tag)) == _spoken(_language(other))


def _language(tag: str) -> langcodes.Language:
    try:
        return langcodes.Language.get(tag).prefer_macrolanguage()
    except ValueError as error:
        raise InputError(f"{tag!r} is not a language tag; write one like en, de or pt-BR.") from error


def _pick(tag: str, codes: Iterable[str], name: str) -> str:
    """The model's own code for a language tag: `de_DE` or `deu_Latn` for `de`."""
    if tag in codes:
        return tag
    wanted = _language(tag).maximize()
    known = {code: _language(code).maximize() for code in codes if langcodes.tag_is_valid(code)}
    alike = [code for code, language in known.items() if _spoken(language) == _spoken(wanted)]
    if wanted.script != _language(wanted.language or "und").maximize().script:  # Such as zh-TW or sr-Latn.
        alike = [code for code in alike if known[code].script == wanted.script]
    if not alike:
        raise ModelError(f"{name} does not have the language {tag}. Name one of its own: {', '.join(known)}.")
    return min(alike, key=lambda code: (known[code].script != wanted.script, known[code] != wanted))


def _spoken(language: langcodes.Language) -> str | None:
    return _ALIASES.get(language.language, language.language)


def _require_pair(name: str, known: tuple[str | None, str | None], wanted: tuple[str, str]) -> None:
    for code, tag in zip(known, wanted, strict=True):
        # A code with no two-letter form may name a group of languages, which cannot be checked.
        if code and langcodes.tag_is_valid(code) and len(_spoken(_language(code)) or "") == 2 and not same(code, tag):
            raise ModelError(
                f"{name} translates {' to '.join(map(str, known))}, not {' to '.join(wanted)}. Choose another model."
            )


def _instruction(tokenizer: PreTrainedTokenizerBase, *pair: langcodes.Language) -> str:
    import babel

    names = babel.Locale("en").languages
    if unknown := [str(language) for language in pair if language.language not in names]:
        raise InputError(f"The language {unknown[0]} has no known name; check the tag, or give a prompt.")
    source, target = (names[language.language] for language in pair)
    if not tokenizer.chat_template:
        return f"{source}: {SLOT}\n{target}:"
    request = f"Translate this {source} text into {target}. Reply with the translation only.\n\n{SLOT}"
    messages = [{"role": "user", "content": request}]
    fixed = {"enable_thinking": False, "date_string": "26 Jul 2024"}  # Today's date would keep a job from resuming.
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **fixed)
