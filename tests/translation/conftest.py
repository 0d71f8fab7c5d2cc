import functools
import logging
import shutil

import pytest
import torch
from click.testing import CliRunner
from kvstore_tools.knnmt import main

import translate
from translate.decoding import engine
from translate.decoding.beam import Search
from translate.decoding.decoder import Decoder
from translate.decoding.scheduling import Order

from . import tiny

LANGUAGES = {"source_lang": "en", "target_lang": "de"}


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """The folder of a family's tiny checkpoint, made once."""
    return functools.cache(lambda family, seed=0: tiny.save(family, tmp_path_factory.mktemp(family), seed))


@pytest.fixture(scope="session")
def original(checkpoints, tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "store"
    translate.build(path, tiny.PAIRS, model=checkpoints("t5"), device="cpu", **LANGUAGES)
    return path


@pytest.fixture
def store(original, tmp_path):
    """A store of the example memory on a tiny T5, which the test may change."""
    return shutil.copytree(original, tmp_path / "store")


@pytest.fixture
def translator(store):
    with translate.Translator.open(store, device="cpu") as opened:
        yield opened


@pytest.fixture
def knnmt():
    """Run the command. Any exception that it lets out fails the test."""

    def run(*arguments, input=None, fails=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert (result.exit_code != 0) == bool(fails), result.output
        assert not fails or fails in result.stderr
        return result

    return run


def search(model, texts, width, network=None, **options):
    """The best tokens for each text, without a memory."""
    network, sources = network or model.network(), model.codec.sources(texts)
    decoder, reading = Decoder(network), network.read([source.tokens for source in sources])
    tickets = decoder.admit(reading, sources, rules=model.rules, search=Search(width, **options))
    ended = decoder.finish()
    return [ended[ticket][0].tokens for ticket in tickets]


def decoded(memory, pieces, **options):
    """Each piece's first attempt."""

    def task(piece):
        return (yield Order(piece, memory))

    return engine.run(list(map(task, pieces)), memory.device, **options)


def generate(model, source, beam, **settings):
    """What `transformers.generate` writes after one source's prefix, under our decoding defaults."""
    network = model.checkpoint.module
    if network.config.is_encoder_decoder:
        tokens, skip = source.tokens, len(source.prefix)
        settings |= {"decoder_start_token_id": source.prefix[0], "forced_bos_token_id": [*source.prefix, None][1]}
    else:
        tokens = source.tokens + source.prefix
        skip = len(tokens)
    inputs = torch.tensor([tokens], device=network.device)
    defaults = {"length_penalty": 1.0, "early_stopping": False, "do_sample": False, "eos_token_id": model.codec.ends}
    output = network.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        num_beams=beam,
        max_new_tokens=source.limit,
        **defaults | settings,
    )
    return output[0, skip:].tolist()


@pytest.fixture(autouse=True)
def _log_to_pytest(monkeypatch):
    """The command takes over our logger; undo that between tests."""
    log = logging.getLogger("translate")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
