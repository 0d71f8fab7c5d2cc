import numpy as np
import pytest

import kvstore


@pytest.fixture(scope="session")
def keys():
    """Correlated keys, as a model's are."""
    rng = np.random.default_rng(0)
    return (
        rng.standard_normal((2000, 6)) @ rng.standard_normal((6, 24)) + 0.1 * rng.standard_normal((2000, 24))
    ).astype(np.float32)


@pytest.fixture(scope="session")
def quantizer(keys):
    return kvstore.Quantizer.train(keys, "PCA12,PQ6")
