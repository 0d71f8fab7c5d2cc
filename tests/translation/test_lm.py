import json
import math
import runpy
import sys

import numpy as np
import pytest
import torch

import translate
from translate.lm.passages import Passages
from translate.models.checkpoint import Checkpoint
from translate.retrieval.memory import Memory

from .tiny import EXAMPLES, UNSEEN, lines

TEXT = lines("memory.en")


@pytest.fixture(scope="module")
def lm(checkpoints, tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "store"
    with translate.LanguageModel.build(path, EXAMPLES / "memory.en", model=checkpoints("gpt2"), device="cpu") as built:
        yield built


def test_base_perplexity_is_the_models_own_loss(lm, checkpoints):
    checkpoint = Checkpoint.load(checkpoints("gpt2"), "cpu")
    tokens = torch.tensor([checkpoint.tokenizer(checkpoint.tokenizer.bos_token + " ".join(UNSEEN[:4])).input_ids])
    report = lm.perplexity(UNSEEN[:4], weight=0)
    assert (
        report["base"]
        == report["knn"]
        == pytest.approx(math.exp(checkpoint.module(tokens, labels=tokens).loss), rel=1e-3)
    )


def test_stored_text_becomes_likely_and_is_continued(lm):
    report = lm.perplexity(TEXT)
    assert report["knn"] < 1.5 < 100 < report["base"]
    assert lm.generate(TEXT[0], 30).startswith(f" {TEXT[1]} {TEXT[2]}")
    assert (
        lm.generate("Add", 8, seed=1, weight=0)
        == lm.generate("Add", 8, seed=1, weight=0)
        != lm.generate("Add", 8, seed=2, weight=0)
    )


def test_a_subset_of_every_line_equals_full_search(lm):
    assert lm.perplexity(UNSEEN, retrieval="vectors", n=100) == pytest.approx(lm.perplexity(UNSEEN), rel=1e-3)


def test_subset_retrieval_sees_nothing_of_the_line_that_it_serves(lm, monkeypatch):
    asked, retrieve = [], Memory.retrieve
    monkeypatch.setattr(Memory, "retrieve", lambda self, *query: asked.append(query) or retrieve(self, *query))
    for last in UNSEEN[2:4]:
        lm.perplexity([*UNSEEN[:2], last], retrieval="hybrid", n=4)
    assert asked[0][0] == asked[1][0] == ["", UNSEEN[0], " ".join(UNSEEN[:2])]
    np.testing.assert_allclose(asked[0][1], asked[1][1], atol=1e-4)


def test_windows_cover_every_token_once(checkpoints):
    reader = Passages(Checkpoint.load(checkpoints("gpt2"), "cpu"))
    windows = list(reader.windows([" ".join(TEXT), *TEXT, "", "", "Next."]))
    assert [token for window in windows[:-1] for token in window.tokens] == reader.tokenize(" ".join(TEXT * 2))
    assert max(len(window.context + window.tokens) for window in windows) <= 256
    assert windows[-1].context == [reader.start]


def test_commands(knnmt, checkpoints, tmp_path, store):
    path, text = tmp_path / "lm", ("--text", EXAMPLES / "unseen.en")
    knnmt("lm", "build", path, "--model", checkpoints("t5"), *text, fails="not a causal")
    knnmt("lm", "build", path, "--model", checkpoints("llama"), "--text", EXAMPLES / "memory.en", "--quantizer", "PQ12")
    knnmt("lm", "tune", path, *text, "--retrieval", "hybrid", "-n", 16)
    report = json.loads(knnmt("lm", "perplexity", path, *text, "--json").stdout)
    assert report["knn"] < report["base"]
    assert knnmt("lm", "generate", path, "Add a", "--tokens", 3).stdout.startswith("Add a")
    knnmt("lm", "perplexity", store, *text, fails="not a language model")
    knnmt("translate", path, "-i", EXAMPLES / "unseen.en", fails="not a translation memory")


def test_the_documented_knn_lm_lowers_a_real_models_perplexity(tmp_path, monkeypatch, capsys):
    script = EXAMPLES / "knn_lm.py"
    monkeypatch.setattr(
        sys, "argv", ["", str(tmp_path / "s"), str(EXAMPLES / "memory.en"), str(EXAMPLES / "unseen.en")]
    )
    runpy.run_path(str(script))
    figures = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert float(figures["knn"]) < float(figures["base"]) / 2
    code = script.read_text("utf-8")
    assert len(code.splitlines()) < 40 and code in (EXAMPLES.parent / "docs/lm.md").read_text("utf-8")
