"""The default Dirichlet method leaves a design alone where the method as published distorts it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import steelyard as sy


def already_met(df):
    return sy.Targets(size=df["d"].sum(), totals={"x": df["d"].dot(df["x"])})


def test_tenfold_weights_are_left_alone():
    rng = np.random.default_rng(0)
    heavy = rng.random(20_000) < 0.2
    df = pl.DataFrame({"d": np.where(heavy, 10.0, 1.0), "heavy": heavy, "x": rng.lognormal(0, 1, 20_000)})
    sample = sy.Sample(df, weight="d")
    share = sample.mean("heavy").estimate
    assert sample.calibrate(already_met(df)).mean("heavy").estimate == pytest.approx(share, rel=1e-3)
    assert sample.calibrate(already_met(df), variant="paper").mean("heavy").estimate < 0.9 * share


def business(seed):
    rng = np.random.default_rng(seed)
    d = np.repeat([500.0, 100, 20, 5, 1], 40)
    return pl.DataFrame({"d": d, "N": 40 * d, "x": 1000 / d * rng.lognormal(0, 0.5, 200), "top": d == 1})


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("design", [{"fpc": "N"}, {"certainty": "top"}])
def test_a_business_sample_hardly_moves(seed, design):
    df = business(seed)
    weights = sy.Sample(df, weight="d", strata="d", **design).calibrate(already_met(df)).weights
    assert_allclose(weights, df["d"], rtol=0.05)
    assert (weights[-40:] == 1).all()


def test_a_weight_of_one_is_not_certainty():
    df = business(0)
    assert (sy.Sample(df, weight="d").calibrate(already_met(df)).weights[-40:] != 1).all()


def test_certainty_units_move_only_when_their_nonrespondents_require_it():
    df = business(0).with_columns(r=pl.int_range(200) % 4 > 0)
    targets = sy.Targets(counts={"d": {d: 40 * d for d in (500, 100, 20, 5, 1)}})
    fit = sy.Sample(df, weight="d", strata="d", fpc="N", respondent="r").calibrate(targets, one_step=True)
    assert_allclose(fit.weights, df["d"] * df["r"] * 4 / 3, rtol=1e-6)
    assert "Certainty units" in fit.notes[0]


@pytest.mark.parametrize("levels", [2, 6])
def test_a_cell_that_needs_ten_times_its_weight_scales_evenly(levels):
    rng = np.random.default_rng(1)
    g, d = rng.integers(0, levels, 6000), rng.lognormal(0, 0.5, 6000)
    counts = np.bincount(g, d) * np.where(np.arange(levels) == 0, 10, 1)
    fit = sy.Sample(pl.DataFrame({"g": g, "d": d}), weight="d").calibrate(
        sy.Targets(counts={"g": dict(enumerate(counts))})
    )
    assert_allclose(fit.weights / d, np.where(g == 0, 10, 1), rtol=0.01)


@pytest.mark.parametrize("variant", [None, "paper"])
def test_only_the_default_cap_widens(variant):
    sample = sy.Sample(pl.DataFrame({"x": [0.0] * 38 + [1, 1], "d": 1.0}), weight="d")
    targets = sy.Targets(size=40, totals={"x": 16})
    fit = sample.calibrate(targets, variant=variant)
    assert_allclose(fit.weights[-2:], 8)
    assert "widened to 12" in fit.notes[0]
    with pytest.raises(sy.SteelyardError, match=r"a cap of 5.*would do: a cap of 8"):
        sample.calibrate(targets, variant=variant, cap=5)


@pytest.mark.parametrize("cap", [1.8, 3, 5])
def test_equal_weights_give_the_papers_weights(cap):
    x = np.random.default_rng(2).lognormal(0, 0.7, 44)
    sample, targets = sy.Sample(pl.DataFrame({"x": x})), sy.Targets(size=1000, totals={"x": 1100 * x.mean()})
    weights = sample.calibrate(targets, cap=cap).weights
    assert_allclose(weights, sample.calibrate(targets, cap=cap, variant="paper").weights, rtol=1e-6)
    assert weights.min() > 0 and weights.max() < cap * 1000 / 44


def test_dirichlet_asks_for_the_size():
    with pytest.raises(sy.SteelyardError, match="size"):
        sy.Sample(pl.DataFrame({"x": [1, 2, 3]})).calibrate(sy.Targets(totals={"x": 60}))


def test_a_giant_that_refuses_is_made_up_for_by_its_own_stratum():
    df = business(0).with_columns(r=pl.int_range(200) % 4 > 0)
    giant = df.with_columns(x=pl.when(pl.int_range(200) == 160).then(pl.col("x") * 25).otherwise("x"))

    def fit(df):
        sample = sy.Sample(df, weight="d", strata="d", fpc="N", respondent="r")
        return sample.adjust_nonresponse(by="d").calibrate(already_met(df))

    assert_allclose(fit(df).weights[-3:], 4 / 3)
    assert "Certainty units" in fit(giant).notes[0] and (fit(giant).weights[-3:] > 4 / 3).all()
