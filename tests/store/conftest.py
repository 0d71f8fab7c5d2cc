from unittest import mock

import numpy as np
import pytest

import kvstore
from tests.support import workload

from .contents import DIM


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk():
    """Durability has its own test, which watches these calls."""
    with mock.patch("os.fsync"):
        yield


@pytest.fixture
def scaled_down():
    with workload.scaled_down():
        yield


@pytest.fixture(scope="session")
def quantizer():
    return kvstore.Quantizer.train(np.random.default_rng(0).normal(size=(600, DIM)), "PQ4")


@pytest.fixture
def store(tmp_path):
    with kvstore.Store.create(tmp_path / "store", dim=DIM) as store:
        yield store
