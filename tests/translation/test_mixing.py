import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from translate.decoding.guide import Neighbours
from translate.decoding.scores import Scores
from translate.fitting.calibration import Trial
from translate.fitting.training import Sample, train
from translate.metadata import Terms
from translate.retrieval.combiner import Combiner
from translate.retrieval.features import FEATURES
from translate.retrieval.mixing import Ballot, Evidence, Mixer

ROWS, VOCABULARY, K = 6, 20, 7


def case(seed):
    """Token 0 is banned, row 0 has no neighbours and row 1 has two."""
    rng = np.random.default_rng(seed)
    logits = torch.tensor(3 * rng.standard_normal((ROWS, VOCABULARY), np.float32))
    logits[:, 0] = -torch.inf
    scores = Scores.of(logits, 4)
    distances, values = np.sort(rng.random((ROWS, K), np.float32)), rng.integers(0, 6, (ROWS, K))
    distances[0], distances[1, 2:], values[0], values[1, 2:] = np.inf, np.inf, -1, -1
    return scores, Evidence(
        Neighbours(distances, values, values, scores.at(values)), scores.top[:, 0].copy(), rng.random(ROWS, np.float32)
    )


seeds = given(st.integers(0, 10_000))
quick = settings(max_examples=25, deadline=None, derandomize=True)


@quick
@seeds
def test_a_fixed_mixer_is_the_papers_formula(seed):
    scores, evidence = case(seed)
    model, memory = scores.logits.softmax(1).numpy(), np.zeros((ROWS, VOCABULARY))
    for r, i in np.argwhere(evidence.neighbours.values > 0):
        memory[r, evidence.neighbours.values[r, i]] += np.exp(-evidence.neighbours.distances[r, i] / 0.3)
    mass = memory.sum(1, keepdims=True)
    expected = np.where(mass > 0, 0.4 * memory / mass.clip(1e-30) + 0.6 * model, model)
    np.testing.assert_allclose(
        Mixer(weight=0.4, temperature=0.3)(evidence).mixture().dense(scores).exp(), expected, atol=1e-5
    )


@quick
@seeds
@pytest.mark.parametrize("weight", [None, 0.5, 1.0])
def test_the_mixture_is_a_distribution_whose_best_tokens_are_candidates(weight, seed):
    scores, evidence = case(seed)
    mixture = Mixer(weight=weight)(evidence).mixture()
    dense = mixture.dense(scores)
    np.testing.assert_allclose(dense.exp().sum(1), 1, atol=1e-5)
    assert dense[:, 0].isneginf().all()
    tokens, gains = mixture.candidates(scores)
    listed = torch.full_like(dense, -torch.inf).scatter_reduce(
        1, torch.tensor(tokens.clip(0)), torch.tensor(gains), "amax"
    )
    torch.testing.assert_close(listed.topk(4).values, dense.topk(4).values)
    asked = np.arange(ROWS) + 1
    model = scores.at(asked[:, None])[:, 0]
    np.testing.assert_allclose(mixture.log_probability(asked, model), dense[np.arange(ROWS), asked], atol=1e-5)


def test_the_combiner_learns_which_neighbour_to_trust_and_its_loss_is_the_mixtures():
    rng, rows = np.random.default_rng(0), 2048
    features = torch.zeros(rows, 4, len(FEATURES))
    right = torch.tensor(rng.integers(4, size=rows))[:, None] == torch.arange(4)
    features[..., FEATURES.index("run")] = right.float()
    sample = Sample(features, torch.full((rows, 4), -2.0), right, torch.full((rows,), -4.0))
    prior = Combiner.of(None)
    fitted = Combiner.of(train(prior, sample, epochs=20, rate=1e-2).layers())
    assert sample.loss(fitted) < 0.1 < sample.loss(prior)

    values, base = np.tile(np.arange(4), (rows, 1)), np.full((rows, 4), -4, np.float32)
    odds = (sample.odds + prior(features)).exp().double().numpy()
    mixture = Ballot(Neighbours(base, values, values, base), odds, odds[:, 0]).with_odds(odds).mixture()
    assert -mixture.mixed[right].mean() == pytest.approx(sample.loss(prior).item(), abs=5e-3)


def test_calibration_trusts_the_memory_as_far_as_it_is_right():
    rng, rows = np.random.default_rng(0), 1500
    distances, values = np.sort(rng.random((rows, 4), np.float32)) / 4, rng.integers(0, 50, (rows, 4))
    flat = np.full((rows, 4), np.log(1 / 50), np.float32)
    evidence = Evidence(Neighbours(distances, values, values, flat), flat[:, 0].copy(), np.full(rows, 0.5, np.float32))
    weights = []
    for right in (0.1, 0.9):
        trial = Trial(evidence, np.where(rng.random(rows) < right, values[:, 0], 50), flat[:, 0], 1.0)
        mixer = trial.fit()
        assert trial.loss(mixer) < trial.loss(Mixer(1.0, Terms()))
        weights.append(mixer(evidence).weight.mean())
    assert weights[0] < 0.3 and weights[1] > 0.7
