"""Poisson sampling, against closed forms and enumeration."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2

import steelyard as sy


def firms(seed, n=40):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(2, 1, n)
    return pl.DataFrame(
        {
            "x": x,
            "y": x * rng.lognormal(0, 0.3, n),
            "w": np.maximum(np.quantile(x, 0.85) / x, 1),
            "h": np.append(np.arange(n - 1) % 3, 9),  # the last stratum has one unit
            "g": rng.choice(list("abc"), n),
            "responded": (rng.random(n) < 0.7) | (np.arange(n) == n - 1),
        }
    )


def variance(w, values):
    return ((1 - 1 / w) * (w * values) ** 2).sum()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", ["robust", "linearization", "jackknife"])
def test_totals_have_the_uncentred_variance_whatever_the_strata(seed, method):
    df = firms(seed)
    w, y, g = (df[name].to_numpy() for name in "wyg")
    sample = sy.Sample(df, weight="w", strata="h", poisson=True)
    assert sample.total("y", variance=method).se ** 2 == pytest.approx(variance(w, y))
    by_domain = sample.total("y", by="g", variance=method).covariance
    assert by_domain == pytest.approx(np.diag([variance(w, y * (g == k)) for k in "abc"]), abs=1e-6)


def test_the_variance_is_unbiased_over_all_samples():
    p, y = np.array([1, 0.8, 0.5, 0.25, 0.1]), np.array([50.0, 9, -4, 3, 2])
    mean = 0
    for drawn in map(np.array, product([True], *[[True, False]] * 4)):
        sample = sy.Sample(pl.DataFrame({"w": 1 / p[drawn], "y": y[drawn]}), weight="w", poisson=True)
        chance = np.where(drawn, p, 1 - p).prod()
        mean += chance * sample.total("y", variance="linearization").se ** 2
    assert mean == pytest.approx(((1 / p - 1) * y**2).sum())


def test_the_bootstrap_has_that_variance_and_leaves_certainty_units_alone():
    df, count = firms(1), 4000
    w, y = df["w"].to_numpy(), df["y"].to_numpy()
    replicates = sy.Sample(df, weight="w", poisson=True).replicate_weights(
        sy.Replication("bootstrap", count=count)
    )
    weights = np.array(list(replicates.columns.values()))
    assert weights.min() > 0 and (weights[:, w == 1] == 1).all()
    assert (weights @ y).var() == pytest.approx(variance(w, y), rel=3 * (2 / count) ** 0.5)


def test_exported_jackknife_weights_keep_the_variance():
    df = firms(2)
    replicates = sy.Sample(df, weight="w", poisson=True).replicate_weights("jackknife")
    again = sy.Sample(df, weight="w", replicates=replicates).total("y")
    assert again.se**2 == pytest.approx(variance(df["w"].to_numpy(), df["y"].to_numpy()))


def test_calibration_leaves_the_variance_of_the_g_weighted_residuals():
    df = firms(3)
    w, x, y = (df[name].to_numpy() for name in "wxy")
    targets = sy.Targets(size=1.1 * w.sum(), totals={"x": 1.05 * w @ x})
    fit = sy.Sample(df, weight="w", poisson=True).calibrate(targets, method="linear")
    residuals = y - np.polyval(np.polyfit(x, y, 1, w=w**0.5), x)
    expected = variance(w, fit.weights / w * residuals)
    assert fit.total("y", variance="linearization").se ** 2 == pytest.approx(expected)
    assert fit.total("y", variance="posterior").se > 0


def test_the_robust_variance_of_a_mean_gets_back_its_degree_of_freedom():
    y = np.array([1.0, 4, 2, 8, 5])
    sample = sy.Sample(pl.DataFrame({"y": y, "w": 4.0}), weight="w", poisson=True)
    textbook = 0.75 * y.var(ddof=1) / 5
    assert sample.mean("y").se ** 2 == pytest.approx(textbook)
    calibrated = sample.calibrate(sy.Targets(size=20), method="linear")
    assert calibrated.total("y").se ** 2 == pytest.approx(20**2 * textbook)


def test_nonresponse_keeps_its_variance_among_certainty_units():
    df = firms(4).with_columns(w=1.0, N=40)
    poisson = sy.Sample(df, weight="w", poisson=True, respondent="responded")
    census = sy.Sample(df, fpc="N", respondent="responded")
    for method in ("linearization", "jackknife"):
        se = poisson.total("y", variance=method).se
        assert se > 0 and se == pytest.approx(census.total("y", variance=method).se)


def test_clusters_are_drawn_whole_and_rows_without_a_weight_add_nothing():
    df = pl.DataFrame({"c": [1, 1, 2, 2, 3, 4], "w": [4.0, 4, 2, 0, 1, 0], "y": [1.0, 2, 5, 7, 9, 3]})
    sample = sy.Sample(df, weight="w", cluster="c", poisson=True)
    for method in ("linearization", "jackknife"):
        assert sample.total("y", variance=method).se ** 2 == pytest.approx(0.75 * 12**2 + 0.5 * 10**2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": None}, "needs `weight`"),
        ({"poisson": "p"}, "true or false"),
        ({"weight": "p"}, "under 1"),
        ({"fpc": "x"}, "leave out `fpc`"),
        ({"lone_cluster": "adjust"}, "needs no rule"),
        ({"cluster": ["h", "g"]}, "one stage"),
        ({"cluster": "g"}, "varies within a cluster"),
        ({"certainty": "responded"}, "says otherwise"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(sy.SteelyardError, match=message):
        sy.Sample(firms(0).with_columns(p=1 / pl.col("w")), **{"weight": "w", "poisson": True} | options)


@pytest.mark.parametrize("method", ["brr", "fay", "posterior"])
def test_methods_that_fix_the_size_are_refused(method):
    with pytest.raises(sy.SteelyardError, match="`poisson`"):
        sy.Sample(firms(0), weight="w", poisson=True).total("y", variance=method)


def test_the_limits_of_a_count_lean_as_the_poisson_distributions_do():
    count = 30
    frame = pl.DataFrame({"one": np.ones(count), "w": 1000.0})
    total = sy.Sample(frame, weight="w", poisson=True).total("one")
    exact = chi2.ppf(0.975, 2 * count + 2) / 2  # Garwood's upper limit
    assert total.upper / 1000 == pytest.approx(exact, rel=0.01)
