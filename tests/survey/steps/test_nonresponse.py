import numpy as np
import polars as pl
import pytest
from made_up import survey
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import steelyard as sy


def test_classes_are_cut_to_equal_counts_with_ties_together():
    df = survey(100).with_columns(tied=(pl.col("x") > 1.5) * pl.col("x"))
    sample = sy.Sample(df, weight="d", respondent="r")
    assert sample.adjust_nonresponse(by="x", classes=5).classes()["sampled"].tolist() == [20] * 5
    assert sample.adjust_nonresponse(by="tied", classes=5).classes()["sampled"].tolist() == [
        (df["tied"] == 0).sum(),
        12,
        20,
    ]


def test_the_two_splits():
    sample = sy.Sample(pl.DataFrame({"d": [1, 3, 4], "r": [True, True, False]}), weight="d", respondent="r")
    assert sample.adjust_nonresponse().weights.tolist() == [2, 6, 0]
    assert sample.adjust_nonresponse(split="equal").weights.tolist() == [4, 4, 0]


def test_thin_classes_merge_within_the_outer_column_first():
    df = pl.DataFrame(
        {"a": list("AAAABBBBCC"), "b": [1, 1, 2, 2, 1, 1, 2, 2, 1, 2], "r": [1, 1, 1, 0, 0, 0, 1, 1, 0, 0]}
    )
    sample = sy.Sample(df, respondent="r")
    fit = sample.adjust_nonresponse(by=["a", "b"])
    assert fit.weights.tolist() == [1, 1, 2, 0, 0, 0, 3, 3, 0, 0] and "a B, b 1 + a B, b 2" in fit.notes[0]
    assert sample.adjust_nonresponse(by=["a", "b"], min_respondents=2).classes()["respondents"].tolist() == [
        3,
        2,
    ]


def test_propensities_are_those_of_weighted_maximum_likelihood():
    df = survey()
    d, r = df["d"].to_numpy(), df["r"].to_numpy()
    x = np.column_stack([df["x"], df["k"] == 2, *(df["g"] == level for level in "abc")])

    def loss(beta):
        return d @ (np.logaddexp(0, x @ beta) - r * (x @ beta)), x.T @ (d * (1 / (1 + np.exp(-x @ beta)) - r))

    chance = 1 / (1 + np.exp(-x @ minimize(loss, np.zeros(5), jac=True, tol=1e-10).x))
    fit = sy.Sample(df, weight="d", respondent="r").adjust_nonresponse(
        propensity=["x", "k", "g"], categorical="k"
    )
    assert_allclose(fit.weights, d * r / chance, rtol=1e-6)
    assert fit.response_rates()["r_indicator"][0] == pytest.approx(1 - 2 * chance.std(), rel=1e-6)


def test_a_kind_of_unit_that_never_responds_is_refused_and_one_that_always_does_is_not():
    df = survey().with_columns(
        never=pl.col("r") & (pl.col("g") != "a"), always=pl.col("r") | (pl.col("g") == "a")
    )
    with pytest.raises(sy.SteelyardError, match="would vanish"):
        sy.Sample(df, respondent="never").adjust_nonresponse(propensity=["g", "x"])
    weights = sy.Sample(df, respondent="always").adjust_nonresponse(propensity=["g", "x"]).weights
    assert_allclose(weights[(df["g"] == "a").to_numpy()], 1, rtol=1e-6)


def test_the_summary_follows_the_steps():
    sample = sy.Sample(pl.DataFrame({"d": [1, 3, 4], "r": [1, 1, 0]}), weight="d", respondent="r")
    table = sample.adjust_nonresponse(split="equal").weight_summary()
    assert table["step"] == ["design", "nonresponse"]
    assert_allclose([table["kish_effect"], table["effective_n"]], [[1.25, 1], [1.6, 2]])
