"""The CPU kernels against the plain torch operators."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore.kernels.compiling import features
from translate.networks.attention import Sight
from translate.networks.cpu import tiles
from translate.networks.cpu.head import Head, Screen, Sketch
from translate.networks.logits import dense, picked, summarize, without
from translate.networks.operators import CpuOperators, TorchOperators

PLAIN = TorchOperators(torch.device("cpu"), torch.float32)
quick = settings(max_examples=40, deadline=None, derandomize=True)


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@quick
@given(st.integers(1, 140), st.integers(1, 700), st.integers(1, 300), st.booleans(), st.booleans(), st.booleans())
def test_linear(rows, inputs, outputs, relu, extras, int8):
    weight, x = randn(outputs, inputs) / inputs**0.5, randn(rows, inputs) + 0.1
    bias, residual = (randn(outputs), randn(rows, outputs)) if extras else (None, None)
    ours = CpuOperators(int8).linear(weight, bias)(x.numpy(), relu, residual.numpy() if extras else None)
    np.testing.assert_allclose(ours, PLAIN.linear(weight, bias)(x, relu, residual), atol=0.12 if int8 else 1e-4)


@pytest.mark.parametrize("int8", [False, True])
def test_a_row_does_not_depend_on_its_batch(int8):
    linear, x = CpuOperators(int8).linear(randn(300, 64), None), randn(23, 64).numpy()
    assert np.array_equal(linear(x), np.concatenate([linear(row[None]) for row in x]))


def test_int8_sums_cannot_overflow():
    spikes = (torch.arange(16384) % 64 == 0).float()[None]  # Rotated, each entry is its row's largest.
    ours = CpuOperators(True).linear(spikes.repeat(64, 1), None)(torch.cat([3 * spikes, -3 * spikes]).numpy())
    np.testing.assert_allclose(ours, np.repeat([[768], [-768]], 64, 1), rtol=1e-5)


def test_one_large_activation_does_not_drown_the_small_ones():
    weight, x = randn(64, 512), randn(9, 512)
    weight[:, 7], x[:, 7] = 0, 200
    error = CpuOperators(True).linear(weight, None)(x.numpy()) - (x @ weight.T).numpy()
    assert error.std() < 0.5 * 200 / tiles.TARGET.levels / 12**0.5 * 512**0.5  # Half of plain rounding's.


@pytest.mark.parametrize("has", ["+avx2,+fma,+f16c", ""])
def test_the_product_is_right_on_a_lesser_processor(has):
    if has and "avx2" not in features():
        pytest.skip("needs AVX2")
    script = """if True:
        import numpy as np
        from translate.networks.cpu import matmul, tiles
        weight, x = np.random.default_rng(0).standard_normal((2, 77, 130), np.float32)
        print(tiles.TARGET.lanes, np.abs(matmul.PackedLinear(matmul.Bytes.of(weight), None)(x) - x @ weight.T).max())
    """
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": has, "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | target, capture_output=True, check=True)
    lanes, error = map(float, done.stdout.split())
    assert lanes == (8 if has else 4) and 0 < error < 1


@pytest.mark.parametrize("size", [37, 150])
@pytest.mark.parametrize("biased", [False, True])
def test_norm(size, biased):
    x, weights = 50 * randn(5, size) + 7, (randn(size), randn(1, size)[0] if biased else None, 1e-6)
    np.testing.assert_allclose(CpuOperators(False).norm(*weights)(x.numpy()), PLAIN.norm(*weights)(x), atol=1e-5)


@quick
@given(st.integers(1, 30), st.integers(1, 3), st.integers(1, 2), st.sampled_from([4, 24, 64, 136]), st.integers(1, 20))
def test_attention(rows, key_heads, sharing, size, longest):
    rng, heads, ops = np.random.default_rng(rows), key_heads * sharing, CpuOperators(int8=longest % 2)
    groups, counts = np.sort(rng.integers(0, 4, rows)), rng.integers(1, longest + 1, rows)
    sight = Sight(rng.integers(0, 50, (4, longest)), groups, counts, rng.integers(0, longest, rows))
    bias = randn(2 * longest - 1, heads) if rows % 2 else None
    queries, pool = 3 * randn(rows, heads * size), randn(50, 2 * key_heads * size).half().float()
    ours = ops.attention(sight, heads, bias if bias is None else ops.bias(bias), ops.upload())
    expected = PLAIN.attention(sight, heads, bias, PLAIN.upload())(queries, pool)
    np.testing.assert_allclose(ours(queries.numpy(), ops.pooled(pool.numpy())), expected, atol=2e-4)


@quick
@given(st.integers(1, 7), st.integers(12, 3000), st.integers(1, 10))
def test_summarize(rows, size, count):
    logits = 20 * randn(rows, size)
    logits[:, 3] = -torch.inf
    norms, top, tokens = summarize(logits, count)
    np.testing.assert_allclose(norms, logits.logsumexp(1), rtol=1e-6, atol=1e-5)
    np.testing.assert_array_equal(top, logits.topk(count).values)
    np.testing.assert_array_equal(tokens, logits.topk(count).indices)


@pytest.mark.parametrize("rows", [3, 400])
def test_screened_logits_have_the_true_best_tokens_and_norm(rows):
    axes, mean = torch.linalg.qr(randn(130, 64))[0], randn(130)
    states = mean + randn(rows, 64) @ axes.T + 0.03 * randn(rows, 130)
    weight, bias = 0.6 * randn(5003, 130), randn(5003)
    screen = Screen(Head(weight.numpy(), bias.numpy()), Sketch(mean.numpy(), axes.numpy(), axes.numpy()))
    true, logits = states @ weight.T + bias, screen(states.numpy())
    norms, top, tokens = summarize(logits, 4)
    np.testing.assert_allclose(norms, true.logsumexp(1), atol=0.3)
    np.testing.assert_allclose(top, true.topk(4).values, atol=0.3)
    np.testing.assert_allclose(picked(logits, tokens + 1 & 4095, 0), picked(true, tokens + 1 & 4095, 0), atol=0.3)
    assert np.array_equal(picked(logits, tokens, 0), top)
    assert np.array_equal(summarize(screen(states[2:3].numpy()), 4)[0], norms[2:3])
    rest, removed = without(logits[:1], tokens[0, :1].tolist(), None)
    assert summarize(rest, 3)[2].tolist() == tokens[:1, 1:].tolist() and removed == top[0, 0]
    assert picked(rest, tokens[:1], 0)[0, 0] == dense(rest)[0, tokens[0, 0]] == -np.inf
