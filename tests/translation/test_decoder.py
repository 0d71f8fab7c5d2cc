"""Sentences that join and leave a running decoder."""

import numpy as np
import pytest

import translate
from translate.decoding.beam import Search
from translate.decoding.decoder import Decoder

from .conftest import LANGUAGES
from .tiny import PAIRS, UNSEEN


@pytest.fixture(scope="module", params=["t5", "nllb", "qwen2", "marian generic"])
def opened(request, checkpoints, tmp_path_factory):
    family, *generic = request.param.split()
    path = tmp_path_factory.mktemp("decoder") / "store"
    translate.build(path, PAIRS[:20], model=checkpoints(family), device="cpu", **LANGUAGES)
    with translate.Translator.open(path, device="cpu", generic=bool(generic)) as translator:
        yield translator


def admit(decoder, translator, texts, width=3, weight=0.5):
    model = translator.model
    pieces = list(map(model.piece, texts))
    sources = [piece.source for piece in pieces]
    reading = model.network().read([source.tokens for source in sources])
    with translator.store.snapshot() as view:
        guide = translator.memory(view, weight=weight, n=4).retrieve(texts, model.vectors(reading, texts))
    return decoder.admit(reading, sources, rules=model.rules, search=Search(width), guide=guide)


def alone(translator, text, **options):
    decoder = Decoder(translator.model.network())
    admit(decoder, translator, [text], **options)
    return decoder.finish()[0]


def test_a_sentence_admitted_into_a_running_batch_gets_what_it_gets_alone(opened):
    arrivals = {0: (UNSEEN[:2], {}), 1: (["Hives"], {"width": 1}), 7: (UNSEEN[2:4], {"width": 4, "weight": 0.9})}
    arrivals[25] = [PAIRS[3][0]], {}
    decoder, expected, ended = Decoder(opened.model.network()), {}, {}
    for step in range(26):
        if step in arrivals:
            texts, options = arrivals[step]
            tickets = admit(decoder, opened, texts, **options)
            expected |= {ticket: alone(opened, text, **options) for ticket, text in zip(tickets, texts, strict=True)}
        ended |= decoder.step()
    ended |= decoder.finish()
    assert len({tuple(own[0].tokens) for own in expected.values()}) > 3
    for ticket, own in expected.items():
        assert [found.tokens for found in ended[ticket]] == [found.tokens for found in own]
        assert ended[ticket][0].score == pytest.approx(own[0].score, abs=1e-3)


def test_a_sentence_that_is_retired_early_disturbs_no_other(opened):
    decoder = Decoder(opened.model.network())
    first, second, third = (*admit(decoder, opened, UNSEEN[:2], weight=0.01), *admit(decoder, opened, UNSEEN[2:3]))
    assert not decoder.step() and decoder.retire(first) == [] and len(decoder) == 2
    ended = decoder.finish()
    assert ended.keys() == {second, third} and decoder.retire(first) == []
    assert ended[second][0].tokens == alone(opened, UNSEEN[1], weight=0.01)[0].tokens
    assert ended[third][0].tokens == alone(opened, UNSEEN[2])[0].tokens


def test_hypotheses_are_ranked_by_the_evidence_that_they_carry(opened):
    hypotheses = alone(opened, PAIRS[5][0], weight=0.9)
    forced = len(opened.model.piece("a").source.prefix) - 1
    assert [found.score for found in hypotheses] == sorted((found.score for found in hypotheses), reverse=True)
    for found in hypotheses:
        assert found.score == pytest.approx(found.mixed.sum() / (len(found.tokens) + forced), rel=1e-4)
        mixed = found.weight * found.memory + (1 - found.weight) * np.exp(found.base)
        np.testing.assert_allclose(np.exp(found.mixed), mixed, rtol=1e-4)
        for token, id, position in zip(found.tokens, found.pairs, found.positions, strict=True):
            assert id is None or opened.store.get(id).values[position] == token
    assert any(hypotheses[0].pairs)


def test_cache_rows_are_freed_when_their_sentence_ends(translator):
    decoder, capacities = Decoder(translator.model.network()), []
    caches = decoder.stepper.past, decoder.stepper.sources
    for _ in range(3):
        short, _ = admit(decoder, translator, ["Hives", UNSEEN[0]], weight=1e-6)
        while short not in decoder.step():
            pass
        assert decoder.stepper.sources.used().sum() == len(translator.model.piece(UNSEEN[0]).source.tokens)
        decoder.finish()
        assert not any(cache.used().any() for cache in caches)
        capacities.append([len(cache.used()) for cache in caches])
    assert capacities[0] == capacities[2]


def test_language_pairs_share_one_checkpoint_and_keep_their_own_languages(checkpoints, tmp_path):
    for source, target in [("en", "de"), ("de", "fr")]:
        translate.build(tmp_path / target, PAIRS[:2], model=checkpoints("nllb"), source_lang=source, target_lang=target)
    with translate.Translator.open(tmp_path / "de") as german:
        before = german.model.piece("A hive").source
        with translate.Translator.open(tmp_path / "fr") as french:
            assert french.model.network() is german.model.network()
            other = french.model.piece("A hive").source
            assert german.model.piece("A hive").source == before
            assert other.tokens != before.tokens and other.prefix != before.prefix
