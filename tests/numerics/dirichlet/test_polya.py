import numpy as np
import pytest
from scipy import stats

from steelyard.errors import SteelyardError
from steelyard.numerics.dirichlet.polya import polya_mean, polya_urn


@pytest.mark.parametrize("masses", [[1, 1, 1], [0.2, 3, 1.5]])
def test_the_urn_follows_its_definition(masses):
    chances = {(0, 0, 0): 1.0}
    for drawn in range(4):
        before, chances = chances, {}
        for copies, chance in before.items():
            for unit in range(3):
                after = tuple(count + (i == unit) for i, count in enumerate(copies))
                share = (masses[unit] + copies[unit]) / (sum(masses) + drawn)
                chances[after] = chances.get(after, 0) + chance * share
    populations = polya_urn(masses, 7, size=20_000, rng=1)
    seen = [(populations - 1 == copies).all(axis=1).sum() for copies in chances]
    assert stats.chisquare(seen, 20_000 * np.array(list(chances.values()))).pvalue > 1e-3


def test_a_unit_without_mass_stands_for_itself():
    assert polya_urn([0, 2, 0], 10**9, rng=1).tolist() == [[1, 10**9 - 2, 1]]
    assert polya_urn([0, 0], 2).tolist() == [[1, 1]]


def test_the_posterior_of_a_proportion_is_a_beta():
    found = polya_mean([1] * 3 + [0] * 9, level=0.9, size=20_000, rng=1)
    assert found.estimate == pytest.approx(0.25)
    np.testing.assert_allclose(stats.beta(3, 9).cdf([found.lower, found.upper]), [0.05, 0.95], atol=0.006)


def test_constraints_give_the_strief_meeden_weights():
    # With equal alphas the law is uniform on the segment from (1/2, 1/2, 0) to (3/4, 0, 1/4).
    found = polya_mean([10, 20, 50], A_eq=[1, 2, 3], b_eq=1.5, rng=1)
    np.testing.assert_allclose(found.weights, [5 / 8, 1 / 4, 1 / 8])
    assert found.estimate == pytest.approx(17.5)
    assert stats.kstest(found.draws, stats.uniform(15, 5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: polya_urn([1, 1, 1], 2), "cannot hold"),
        (lambda: polya_urn([1, -1], 5), "negative at 1"),
        (lambda: polya_urn([0, 0], 5), "Every mass is 0"),
        (lambda: polya_urn([1, 1], 5.5), "whole number"),
        (lambda: polya_mean([1, np.nan]), "`y` is missing"),
        (lambda: polya_mean([1, 2], alpha=[1, 2, 3]), "`alpha` must be one number"),
        (lambda: polya_mean([1, 2], level=95), "`level`"),
        (lambda: polya_mean([1, 2], size=10), "too few"),
        (lambda: polya_mean([1, 2], uper=0.7), "Did you mean 'upper'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(SteelyardError, match=message):
        call()
