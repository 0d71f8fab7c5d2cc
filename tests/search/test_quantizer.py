import numpy as np
import pytest
import torch

import kvstore
from kvstore.search import adc_torch


def error(quantizer, keys):
    return np.square(quantizer.decode(quantizer.encode(keys)) - keys).sum() / np.square(keys - keys.mean(0)).sum()


@pytest.mark.parametrize("spec", ["PQ6", "PCA12,PQ6", "OPQ6,PQ6", "OPQ6_12,PQ6", "pca12, pq6np"])
def test_codes_stand_for_unseen_keys_and_survive_saving(keys, spec):
    quantizer = kvstore.Quantizer.train(keys[:1500], spec)
    assert (quantizer.dim, quantizer.code_size) == (24, 6)
    assert error(quantizer, keys[1500:]) < 0.1
    loaded = kvstore.Quantizer.from_bytes(quantizer.to_bytes())
    assert loaded.fingerprint == quantizer.fingerprint
    np.testing.assert_array_equal(loaded.encode(keys), quantizer.encode(torch.tensor(keys)))


def test_a_transform_helps_on_correlated_keys(keys):
    assert (
        error(kvstore.Quantizer.train(keys, "OPQ6,PQ6"), keys) < error(kvstore.Quantizer.train(keys, "PQ6"), keys) / 2
    )


def test_training_is_seeded_and_leaves_the_sample_alone(keys, quantizer):
    sample = keys.copy()
    assert kvstore.Quantizer.train(sample, "PCA12,PQ6").fingerprint == quantizer.fingerprint
    assert kvstore.Quantizer.train(sample, "PCA12,PQ6", seed=1).fingerprint != quantizer.fingerprint
    np.testing.assert_array_equal(sample, keys)


@pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())
def test_device_encoding_agrees_with_faiss(keys, quantizer, device):
    projected = quantizer.project_tensor(torch.tensor(keys, device=device))
    codes = adc_torch.encode(projected, quantizer.tensors(projected.device)["centroids"])
    assert (codes.cpu().numpy() == quantizer.encode(keys)).mean() > 0.995


@pytest.mark.parametrize(
    ("spec", "rows", "message"),
    [
        ("IVF4,Flat", 300, "Unknown"),
        ("PQ5", 300, "divisor"),
        ("PCA48,PQ6", 300, "1 to 24"),
        ("OPQ4,PQ6", 300, "same number"),
        ("PQ6", 255, "at least 256"),
    ],
)
def test_bad_training_is_refused(keys, spec, rows, message):
    with pytest.raises(kvstore.InvalidArgument, match=message):
        kvstore.Quantizer.train(keys[:rows], spec)
