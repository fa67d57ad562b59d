"""Formulas that agreement between two variance methods would not catch, each against a closed form."""

import numpy as np
import polars as pl
import pytest
from made_up import near_targets, survey
from numpy.testing import assert_allclose
from scipy import stats

import steelyard as sy
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.intervals import Spread, binomial_limits, binomial_sizes
from steelyard.numerics.estimands.quantile import Quantile


@pytest.mark.parametrize("df", [3, 12, 200])
def test_korn_and_graubard_shrink_the_effective_size_for_few_degrees_of_freedom(df):
    share, se = np.array([0.2]), 0.05
    size = 0.2 * 0.8 / se**2 * (stats.norm.ppf(0.975) / stats.t.ppf(0.975, df)) ** 2
    hits, misses = 0.2 * size, 0.8 * size
    expected = [stats.beta.ppf(0.025, hits, misses + 1), stats.beta.ppf(0.975, hits + 1, misses)]
    spread = Spread.symmetric(np.array([se**2]), np.array([df]), 0.95)
    assert_allclose(np.ravel(binomial_limits(share, binomial_sizes(share, spread, 0.95), 0.95)), expected)


@pytest.mark.parametrize("share", [0.25, 0.5, 0.9])
def test_the_influence_of_a_quantile_is_that_of_the_share_above_over_the_density(share):
    count, length = 10_000, 7
    y, weights = np.linspace(0, length, count), np.full(count, 3.0)
    quantile = Quantile(Domains(np.ones(count, bool), None, 1), y, share)
    value = quantile.value(weights)
    expected = (share - (y <= value)) * length / weights.sum()
    assert_allclose(quantile.influence(weights, value), expected, rtol=0.01)


def test_a_replicate_that_empties_a_denominator_counts_twice_its_halfway_deviation():
    y, x = np.array([5.0, 1, 2, 4]), np.array([2.0, 0, 0, 0])
    weights = (1 - np.eye(4)) * 4 / 3
    weights[0] = (weights[0] + 1) / 2
    ratios, centre = (weights @ y) / (weights @ x), y.sum() / x.sum()
    ratios[0] = centre + 2 * (ratios[0] - centre)
    found = sy.Sample(pl.DataFrame({"y": y, "x": x})).ratio("y", "x", variance="jackknife")
    assert found.se == pytest.approx(np.sqrt(3 / 4 * ((ratios - ratios.mean()) ** 2).sum()))


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_trimming_that_moves_no_weight_changes_no_standard_error(calibrated):
    df = survey()
    sample = sy.Sample(df, weight="d", strata="h", cluster="psu")
    sample = sample.calibrate(near_targets(df), method="raking") if calibrated else sample
    before, after = (
        each.total("y", variance="linearization").se for each in (sample, sample.trim(upper=1e6))
    )
    assert after == pytest.approx(before)


@pytest.mark.parametrize("level", [0, 100])
@pytest.mark.parametrize("adjustment", [{}, {"by": "group"}, {"propensity": "group"}])
def test_in_a_census_units_of_unknown_eligibility_add_the_variance_of_nonrespondents(adjustment, level):
    rng, size = np.random.default_rng(0), 400
    outcome, y = np.resize(list("rrrnu"), size), level + rng.normal(size=size)
    df = pl.DataFrame({"outcome": outcome, "y": y, "N": size, "group": np.resize(["a", "b"], size)})
    status = {"r": "respondent", "n": "nonrespondent", "u": "unknown"}
    sample = sy.Sample(df, fpc="N", respondent="outcome", status=status).adjust_nonresponse(**adjustment)
    seen = y[outcome == "r"]
    subsampling = size * np.sqrt((1 - len(seen) / size) * seen.var() / len(seen))
    for variance in ("linearization", "jackknife"):
        assert sample.total("y", variance=variance).se == pytest.approx(subsampling, rel=0.01)


def test_the_posterior_of_a_total_and_a_mean_has_the_variance_of_the_dirichlet():
    weights, y = np.array([10.0, 20, 30, 40]), np.array([1.0, 7, 2, 4])
    shares = stats.dirichlet(len(y) * weights / weights.sum())
    se, sample = np.sqrt(y @ shares.cov() @ y), sy.Sample(pl.DataFrame({"w": weights, "y": y}), weight="w")
    assert sample.mean("y", variance="posterior").se == pytest.approx(se)
    assert sample.total("y", variance="posterior").se == pytest.approx(weights.sum() * se)
