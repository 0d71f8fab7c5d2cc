"""Tiny random checkpoints of every family, each with its real tokenizer class."""

import io
import json
from pathlib import Path

import safetensors.torch
import sentencepiece
import tokenizers
import torch
import transformers as hf

EXAMPLES = Path(__file__).parents[2] / "examples"


def lines(name):
    return (EXAMPLES / name).read_text("utf-8").splitlines()


PAIRS = list(zip(lines("memory.en"), lines("memory.de"), strict=True))
UNSEEN = lines("unseen.en")
TEXT = [text for pair in PAIRS for text in pair] + ["Z1 Z2 Z3 English: German: 0456789"]
FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>"]
CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
TURNS = "<bos><start_of_turn>user\n{{ messages[0].content }}<end_of_turn>\n<start_of_turn>model\n"
# As TranslateGemma's, it has a table of languages, and takes their codes with the text.
TRANSLATING = (
    '{% set names = {"en": "English", "de": "German", "de-CH": "Swiss", "zh-Hant": "Chinese"} %}'
    + "{% set c = messages[0].content[0] %}"
    + TURNS.replace(
        "messages[0].content", "names[c.source_lang_code] ~ ' to ' ~ names[c.target_lang_code] ~ ': ' ~ c.text"
    )
)


def unigram(folder):
    """A SentencePiece model's file and its scored pieces."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=model,
        vocab_size=330,
        character_coverage=1,
        minloglevel=2,
        num_threads=1,
    )
    (folder / "pieces.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return str(folder / "pieces.model"), [(pieces.id_to_piece(i), pieces.get_score(i)) for i in range(3, 330)]


def bpe(special, byte_level=True):
    tokenizer, split = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    tokenizer.pre_tokenizer = split.ByteLevel(add_prefix_space=False) if byte_level else split.Metaspace()
    alphabet = split.ByteLevel.alphabet() if byte_level else []
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=600, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXT, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    fallback = [f"<0x{byte:02X}>" for byte in range(256)] if special[0] == "<unk>" else []  # Llama's.
    return {
        "vocab": {token: i for i, token in enumerate([*model["vocab"], *fallback])},
        "merges": [tuple(merge) for merge in model["merges"]],
    }


def vocabulary(path, tokens):
    path.write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return str(path)


def fsmt_tokenizer(folder):
    """Its two vocabularies differ, so that using the wrong one shows."""
    letters = [char + end for char in sorted(set("".join(TEXT) + "&;@#-1239apos")) for end in ("", "</w>")]
    letters += ["th", "the</w>", "@-@</w>"]
    (folder / "merges").write_text("t h\nth e</w>\n@ -\n@- @</w>\n")
    source, target = (vocabulary(folder / "en", FAIRSEQ + letters), vocabulary(folder / "de", FAIRSEQ + letters[::-1]))
    return hf.FSMTTokenizer(["en", "de"], source, target, str(folder / "merges"))


def make_tokenizer(family, folder):
    if family == "fsmt":
        return fsmt_tokenizer(folder)
    by_merges = {
        "bart": lambda: hf.BartTokenizer(**bpe([*FAIRSEQ, "<mask>"])),
        "nllb": lambda: hf.NllbTokenizer(**bpe(FAIRSEQ, byte_level=False)),
        **dict.fromkeys(
            ["llama", "mistral"],
            lambda: hf.LlamaTokenizer(**bpe(["<unk>", "<s>", "</s>"], byte_level=False), add_bos_token=True),
        ),
        "gpt2": lambda: hf.GPT2Tokenizer(**bpe(["<|endoftext|>"])),
        **dict.fromkeys(
            ["qwen2", "qwen3"],
            lambda: hf.Qwen2Tokenizer(
                **bpe(["<|endoftext|>"]),
                eos_token="<|im_end|>",
                extra_special_tokens=["<|im_start|>"],
                chat_template=CHAT,
            ),
        ),
    }
    if family.startswith(("gemma", "translategemma")):
        tokenizer = hf.GemmaTokenizer(**bpe(["<unk>", "<pad>", "<eos>", "<bos>", "<mask>"], byte_level=False))
        tokenizer.add_special_tokens({"extra_special_tokens": ["<start_of_turn>", "<end_of_turn>"]})
        tokenizer.chat_template = TRANSLATING if family == "translategemma" else TURNS
        return tokenizer
    if family in by_merges:
        return by_merges[family]()
    model, pieces = unigram(folder)
    names = [piece for piece, _ in pieces]
    if family == "marian":
        vocab = vocabulary(
            folder / "vocab", ["</s>", "<unk>", ">>deu<<", ">>nld<<", ">>por<<", ">>pob<<", *names, "<pad>"]
        )
        return hf.MarianTokenizer(model, model, vocab, source_lang="en", target_lang="gmw")
    if family == "m2m100":
        return hf.M2M100Tokenizer(vocabulary(folder / "vocab", FAIRSEQ + names), model)
    if family == "madlad":
        first = "<unk>", "<s>", "</s>", "<2de>", "<2zh>", "<2zh_Hant>", "<2translate>"
        return hf.T5Tokenizer([(token, 0.0) for token in first] + pieces, pad_token="<s>", extra_ids=0)
    if family in ("t5", "mt5"):
        return hf.T5Tokenizer([(token, 0.0) for token in ("<pad>", "</s>", "<unk>")] + pieces, extra_ids=0)
    kind = hf.MBartTokenizer if family == "mbart" else hf.MBart50Tokenizer
    special = FAIRSEQ if family == "mbart" else ["<unk>", "<s>", "</s>"]  # mBART-50 converts SentencePiece's order.
    return kind(vocab=[(token, 0.0) for token in special] + pieces)


def make_config(family, tokenizer):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    size = max([*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_code_to_id", {}).values()]) + 1
    if family == "fsmt":
        ids["eos_token_id"] = tokenizer.sep_token_id
    if family in ("t5", "mt5", "madlad"):
        shape = {"d_model": 48, "d_kv": 8, "num_heads": 4, "d_ff": 72, "num_layers": 2, "num_decoder_layers": 2}
        if family == "madlad":
            family, shape = "t5", shape | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        return hf.AutoConfig.for_model(family, vocab_size=size, decoder_start_token_id=0, **shape, **ids)
    if family == "gpt2":
        return hf.GPT2Config(vocab_size=size, n_embd=48, n_layer=2, n_head=3, n_positions=256, **ids)
    if family == "translategemma":
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        text = make_config("gemma3_text", tokenizer)
        return hf.Gemma3Config(text_config=text, vision_config=vision, image_token_index=tokenizer.mask_token_id)
    if family in ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"):
        shape = {"hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2, "head_dim": 12}
        if family in ("gemma2", "gemma3_text"):  # A window that the prompt alone outgrows.
            shape |= {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
        if family == "mistral":
            shape["rope_parameters"] = {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}
        return hf.AutoConfig.for_model(
            family, vocab_size=size, num_attention_heads=4, num_key_value_heads=2, **shape, **ids
        )
    shape = {"d_model": 48, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 40, "decoder_ffn_dim": 72}
    shape |= {"encoder_attention_heads": 2, "decoder_attention_heads": 3, "max_position_embeddings": 256, **ids}
    start = ids["pad_token_id" if family == "marian" else "eos_token_id"]
    shape |= {"scale_embedding": family != "bart", "decoder_start_token_id": start}
    if family == "fsmt":
        return hf.FSMTConfig(langs=["en", "de"], src_vocab_size=size, tgt_vocab_size=size, **shape)
    kind = {"mbart50": "mbart", "m2m100": "m2m_100", "nllb": "m2m_100"}.get(family, family)
    extra = {"activation_function": "swish", "decoder_vocab_size": size} if family == "marian" else {}
    return hf.AutoConfig.for_model(kind, vocab_size=size, **shape, **extra)


def save(family, folder, seed=0, **generation):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = make_tokenizer(family, folder)
    config = make_config(family, tokenizer)
    torch.manual_seed(seed)
    model = (hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM).from_config(config)
    with torch.no_grad():  # The default weights are so small that every input gives the same output.
        for name, weight in model.named_parameters():
            if "embed_positions" not in name:
                weight.normal_(float(weight.ndim == 1 and name.endswith("weight")), 0.2)
    if family == "marian":
        model.final_logits_bias.normal_(0, 0.5)[0, tokenizer.eos_token_id] = 2
        generation = {"bad_words_ids": [[tokenizer.pad_token_id]], "renormalize_logits": True} | generation
    if "gemma" in family:
        generation = {"eos_token_id": tokenizer.convert_tokens_to_ids(["<eos>", "<end_of_turn>"])} | generation
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    if family == "madlad":  # Its file has the embedding under the decoder's name, and another output projection.
        tensors = safetensors.torch.load_file(folder / "model.safetensors")
        embedding = tensors.pop("shared.weight").clone()
        tensors |= {"decoder.embed_tokens.weight": embedding, "lm_head.weight": 0.2 * torch.randn_like(embedding)}
        safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    tokenizer.save_pretrained(folder)
    return str(folder)


FAMILIES = [
    "t5",
    "mt5",
    "madlad",
    "marian",
    "fsmt",
    "bart",
    "mbart",
    "mbart50",
    "m2m100",
    "nllb",
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "translategemma",
    "gpt2",
]
