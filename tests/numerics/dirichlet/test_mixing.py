import numpy as np
import pytest
from scipy.signal import lfilter

from steelyard.numerics.dirichlet.mixing import mixing


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_autoregressive_chains(correlation):
    draws = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(8000, 200)), axis=0)
    found = mixing(1e-200 * draws)
    assert np.median(found.ess) == pytest.approx(8000 * (1 - correlation) / (1 + correlation), rel=0.1)
    assert np.std(1e-200 * draws.mean(axis=0) / found.mc_error) == pytest.approx(1, abs=0.15)
    assert found.rhat.max() < 1.05


def test_chains_that_disagree():
    found = mixing(np.random.default_rng(0).normal(size=(1000, 1)) + np.repeat([0, 0, 0, 3], 250)[:, None])
    assert found.rhat > 1.5 and found.ess < 20


def test_a_constant_component():
    found = mixing(np.full((100, 1), 0.1))
    assert (found.ess, found.rhat, found.mc_error) == (100, 1, 0)
