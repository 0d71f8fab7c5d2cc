"""The CPU kernels against the plain torch operators."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from translate.networks.operators import CpuOperators, Sight, TorchOperators, summarize

PLAIN = TorchOperators(torch.device("cpu"), torch.float32)
quick = settings(max_examples=40, deadline=None, derandomize=True)


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@quick
@given(st.integers(1, 140), st.integers(1, 700), st.integers(1, 300), st.booleans(), st.booleans(), st.booleans())
def test_linear(rows, inputs, outputs, relu, extras, int8):
    weight, x = randn(outputs, inputs) / inputs**0.5, randn(rows, inputs) + 0.1
    bias, residual = (randn(outputs), randn(rows, outputs)) if extras else (None, None)
    ours = CpuOperators(8, int8).linear(weight, bias)(x, relu, residual)
    torch.testing.assert_close(ours, PLAIN.linear(weight, bias)(x, relu, residual), atol=0.06 if int8 else 1e-4, rtol=0)


@pytest.mark.parametrize("int8", [False, True])
def test_a_row_does_not_depend_on_its_batch(int8):
    linear, x = CpuOperators(8, int8).linear(randn(300, 64), None), randn(23, 64)
    assert torch.equal(linear(x), torch.cat([linear(row[None]) for row in x]))


def test_int8_sums_cannot_overflow():
    ours = CpuOperators(8, True).linear(torch.ones(32, 8192), None)(torch.full((1, 8192), -3.0))
    torch.testing.assert_close(ours, torch.full((1, 32), -3.0 * 8192))


@pytest.mark.parametrize("bias", [None, randn(37)])
def test_norm(bias):
    x = 50 * randn(5, 37) + 7
    torch.testing.assert_close(
        CpuOperators(8, False).norm(randn(37), bias, 1e-6)(x), PLAIN.norm(randn(37), bias, 1e-6)(x)
    )


@quick
@given(st.integers(1, 30), st.integers(1, 5), st.sampled_from([4, 8, 24, 64]), st.integers(1, 20), st.booleans())
def test_attention(rows, heads, size, longest, biased):
    rng = np.random.default_rng(rows)
    groups, counts = np.sort(rng.integers(0, 4, rows)), rng.integers(1, longest + 1, rows)
    sight = Sight(rng.integers(0, 50, (4, longest)), groups, counts, rng.integers(0, longest, rows))
    bias = randn(2 * longest - 1, heads) if biased else None
    inputs = 3 * randn(rows, heads * size), randn(50, 2 * heads * size)
    ours = CpuOperators(size, False).attention(sight, heads, bias)(*inputs)
    torch.testing.assert_close(ours, PLAIN.attention(sight, heads, bias)(*inputs), atol=1e-4, rtol=0)


@quick
@given(st.integers(1, 7), st.integers(12, 3000), st.integers(1, 10))
def test_summarize(rows, size, count):
    logits = 20 * randn(rows, size)
    logits[:, 3] = -torch.inf
    norms, top, tokens = summarize(logits, count)
    np.testing.assert_allclose(norms, logits.logsumexp(1), rtol=1e-6, atol=1e-5)
    np.testing.assert_array_equal(top, logits.topk(count).values)
    np.testing.assert_array_equal(tokens, logits.topk(count).indices)
