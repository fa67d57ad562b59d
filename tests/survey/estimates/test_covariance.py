"""Covariances and functions of estimates, against R and against estimates of the same thing."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_up import STATUS, near_targets, survey
from numpy.testing import assert_allclose

import steelyard as sy
from steelyard.numerics.estimands.estimand import Influence

DATA = Path(__file__).parents[2] / "data/r"
ANSWERS = json.loads((DATA / "covariance.json").read_text())
METHODS = ["robust", "linearization", "posterior", "jackknife", sy.Replication("bootstrap", count=30), "brr"]


@pytest.mark.parametrize("case", ["total", "mean", "total_by", "mean_by"])
@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_r_survey_agrees(variance, case):
    df, (size, men, x) = pl.read_csv(DATA / "stages.csv"), ANSWERS["targets"].values()
    sample = sy.Sample(df.with_columns(z=pl.col("y").sqrt()), weight="d", strata="h", cluster="psu")
    fit = sample.calibrate(
        sy.Targets(counts={"sex": {"f": size - men, "m": men}}, totals={"x": x}), method="linear"
    )
    kind, _, by = case.partition("_")
    table, expected = (
        getattr(fit, kind)(["y", "z"], by="region" if by else None, variance=variance),
        ANSWERS[variance][case],
    )
    functions = table.transform(lambda t: {"ratio": t[0] / t[1], "log": np.log(t[0]) - np.sqrt(t[-1])})
    for ours, theirs in ((table, expected), (functions, expected["functions"])):
        assert_allclose(ours.estimate, theirs["estimate"], rtol=1e-9)
        assert_allclose(ours.covariance, theirs["covariance"], rtol=1e-6)
        assert_allclose(ours.se**2, np.diag(theirs["covariance"]), rtol=1e-6)
    assert functions["variable"] == ["ratio", "log"]


def frame():
    return survey().with_columns(pair=pl.col("psu") // 2, N1=5, v=pl.col("y") * (pl.col("dom") == "v"))


def fitted(pipeline="calibrated", **design):
    df = frame()
    sample = sy.Sample(
        df, weight="d", respondent="s", status=STATUS, **{"strata": "pair", "cluster": "psu"} | design
    )
    return {
        "calibrated": lambda: sample.adjust_nonresponse(by="g").calibrate(near_targets(df), method="raking"),
        "chain": lambda: (
            sample.adjust_nonresponse(propensity="x").calibrate(near_targets(df), shape="x").trim(upper=18)
        ),
        "estimated": lambda: sample.calibrate(near_targets(df, standard_errors={"x": 60}), one_step=True),
        "household": lambda: sample.calibrate(near_targets(df), method="linear", household="home"),
    }[pipeline]()


@pytest.mark.parametrize("pipeline", ["calibrated", "chain", "estimated", "household"])
@pytest.mark.parametrize(
    "design",
    [
        {},
        {"cluster": None},
        {"fpc": ["N1", "N2"]},
        {"strata": ["h", "pair"], "cluster": "h", "lone_cluster": "adjust"},
    ],
)
def test_each_covariance_follows_from_the_variance_of_a_sum(pipeline, design):
    df = frame()
    fit = fitted(pipeline, **design)
    table = fit.total(["y", "k"], by="dom", variance="linearization")
    combination = np.zeros(10)
    combination[[0, 7]] = 1, -3
    combined = df["v"].to_numpy() - 3 * df["k"].to_numpy() * (df["dom"] == "x").to_numpy()
    linearization = fit._pipeline.linearization
    (expected,) = linearization.whole(Influence(combined * df["r"].to_numpy())).variance
    assert combination @ table.covariance @ combination == pytest.approx(expected, rel=1e-9)
    assert table.covariance[:5, :5].sum() == pytest.approx(
        fit.total("y", variance="linearization").se ** 2, rel=1e-9
    )


@pytest.mark.parametrize("variance", METHODS)
@pytest.mark.parametrize("kind", ["total", "mean", "proportion", "quantile", "gini"])
def test_every_method_has_a_covariance_that_its_functions_follow(variance, kind):
    table = getattr(fitted(), kind)(
        ["g", "k"] if kind == "proportion" else ["y", "x"], by="dom", variance=variance
    )
    matrix, coefficients = table.covariance, np.random.default_rng(0).normal(size=len(table))
    assert_allclose(np.diag(matrix), table.se**2)
    assert np.linalg.eigvalsh(matrix).min() > -1e-9 * matrix.max() and np.count_nonzero(matrix) > 2 * len(
        table
    )
    assert table.transform(lambda t: coefficients @ t).se ** 2 == pytest.approx(
        coefficients @ matrix @ coefficients
    )
    same, negated = table.transform(lambda t: t[3]), table.transform(lambda t: -t[3])
    assert (same.se, negated.lower) == pytest.approx((table.se[3], -same.upper))
    if variance == "robust":
        assert (same.lower, same.upper) == pytest.approx((table.lower[3], table.upper[3]))
    difference = table.difference("v", "x")
    assert difference["se"][0] ** 2 == pytest.approx(matrix[0, 0] + matrix[2, 2] - 2 * matrix[0, 2])


@pytest.mark.parametrize("variance", ["linearization", "posterior", "jackknife", "brr"])
def test_domains_add_up_to_the_whole(variance):
    fit = fitted()
    summed, whole = (
        fit.total("y", by="dom", variance=variance).transform(np.sum),
        fit.total("y", variance=variance),
    )
    for name in ("estimate", "se", "lower", "upper", "n", "deff"):
        assert getattr(summed, name) == pytest.approx(getattr(whole, name), rel=1e-6)


def test_a_ratio_of_totals_is_the_ratio_and_functions_compose():
    fit = fitted()
    totals, ratio = (
        fit.total(["y", "k"], variance="linearization"),
        fit.ratio("y", "k", variance="linearization"),
    )
    for function in (
        totals.transform(lambda t: t[0] / t[1]),
        totals.transform(np.log).transform(lambda t: np.exp(t[0] - t[1])),
    ):
        for name in ("estimate", "se", "lower", "df", "n", "deff"):
            assert getattr(function, name) == pytest.approx(getattr(ratio, name), rel=1e-7)
    assert pickle.loads(pickle.dumps(function)).covariance == pytest.approx(ratio.se**2)


def test_the_posterior_covariance_is_that_of_its_draws():
    fit, columns = fitted(), frame().select("y", "k").to_numpy()
    draws = fit.posterior(lambda weights: weights @ columns, draws=4000)
    products = np.prod(draws - draws.mean(axis=0), axis=1)
    found = fit.total(["y", "k"], variance="posterior").covariance[0, 1]
    assert abs(found - products.mean()) < 4 * products.std() / 4000**0.5


def test_two_quantiles_rise_together():
    y = np.random.default_rng(0).random(20_000)
    matrix = (
        sy.Sample(pl.DataFrame({"y": y})).quantile("y", [0.25, 0.75], variance="linearization").covariance
    )
    assert matrix[0, 1] / np.sqrt(matrix[0, 0] * matrix[1, 1]) == pytest.approx(1 / 3, abs=0.01)


def test_a_difference_from_a_share_of_0_keeps_the_doubt_about_that_share():
    df = pl.DataFrame({"g": ["a"] * 5 + ["b"] * 400, "yes": [0] * 5 + [0, 1] * 200})
    table = sy.Sample(df).proportion("yes", by="g")
    difference = table.difference("a", "b")
    assert (
        difference.upper == pytest.approx(-0.5 + table.upper[0], abs=0.04) and -0.6 < difference.lower < -0.5
    )


def test_a_row_without_an_error_spoils_only_the_functions_that_use_it():
    table = sy.Sample(pl.DataFrame({"g": list("aaabbbc"), "y": [1, 2, 4, 3, 5, 9, 7]})).mean("y", by="g")
    assert np.isnan(table.covariance[2]).all() and np.isfinite(table.covariance[:2, :2]).all()
    assert table.transform(lambda t: t[0] - t[1]).se > 0
    spoiled = table.transform(lambda t: t[0] - t[2])
    assert np.isnan(spoiled.se) and "one respondent" in spoiled["note"][0]
    assert "no value" in table.transform(lambda t: np.log(-t[0]))["note"][0]
    with pytest.raises(sy.SteelyardError, match="must give a number"):
        table.transform(lambda t: "high")


def test_many_domains_need_no_matrix():
    rng, count = np.random.default_rng(0), 30_000
    df = pl.DataFrame({"g": np.arange(3 * count) // 3, "y": rng.normal(size=3 * count)})
    table = sy.Sample(df).mean("y", by="g", variance="linearization")
    assert table.transform(lambda t: t[5] - t[9]).se == pytest.approx(np.hypot(*table.se[[5, 9]]))
    with pytest.raises(sy.SteelyardError, match="limit"):
        _ = table.covariance


def test_results_keep_each_units_contribution_or_each_replicate():
    df = frame()
    fit = sy.Sample(df, weight="d").calibrate(near_targets(df), method="linear")
    linearised, replicated = (
        fit.mean("y", by="k", variance=method) for method in ("linearization", "jackknife")
    )
    assert_allclose(240 * np.cov(linearised.contributions().T), linearised.covariance)
    assert_allclose(239**2 / 240 * np.cov(replicated.replicates().T), replicated.covariance)
    assert linearised.replicates() is None and replicated.contributions() is None
