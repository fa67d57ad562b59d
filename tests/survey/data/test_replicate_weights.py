"""Replicate weights that come with the data, and the scales of those that are made."""

import io

import numpy as np
import polars as pl
import pytest
from made_up import survey
from numpy.testing import assert_allclose

import steelyard as sy

MULTIPLIERS = "y,w,r1,r2,r3,r4 5,10,2,2,0,0 9,30,0,0,2,2 4,20,2,0,2,0 12,60,0,2,0,2 6,15,2,0,0,2 7,45,0,2,2,0"


def table(text):
    return pl.read_csv(io.StringIO(text.replace(" ", "\n")))


def supplied(df, weight="w", prefix="r", **declared):
    return sy.Sample(df, weight=weight, replicates=sy.ReplicateWeights.from_frame(df, prefix, **declared))


def test_multipliers_are_refused_as_weights_and_taken_on_request():
    df = table(MULTIPLIERS)
    for scale in (1, 30):  # weights that average 1 have the same sum as the multipliers
        with pytest.raises(sy.SteelyardError, match='kind="multipliers"'):
            supplied(df.with_columns(pl.col("w") / scale), method="brr")
    assert supplied(df, method="brr", kind="multipliers").total("y").se == pytest.approx(713.18, abs=0.005)
    assert supplied(df, method="brr", kind="weights").total("y").se == 9


@pytest.mark.parametrize("declared", [{"method": "brr"}, {"scales": 0.25}, {"scales": [0.25] * 4}])
@pytest.mark.parametrize("weight", ["wt0", "copy"])
def test_the_weight_is_not_a_replicate(declared, weight):
    df = table("y,wt0,wt1,wt2,wt3,wt4 3,10,20,0,20,0 8,10,0,20,0,20").with_columns(copy="wt0")
    total = supplied(df, weight, "wt", **declared).total("y")
    assert (total.se, total.df) == (50, 3)


def test_a_row_with_no_weight_counts_in_its_replicates():
    sample = supplied(table("y,w,r1,r2 3,10,20,0 8,10,0,10 5,0,0,10"), method="brr")
    assert (sample.total("y").estimate, sample.total("y").se) == (110, 35)
    assert sample.mean("y").se == pytest.approx((6.5 - 3) / 2)
    for method in ("linear", "dirichlet"):
        assert sample.calibrate(sy.Targets(size=40), method=method).total("y").se == pytest.approx(70)


def test_a_replicate_may_be_blank_only_where_there_is_no_weight():
    df = table("y,w,r1,r2 3,10,20,0 8,10,0,20 5,,,")
    replicates = sy.ReplicateWeights.from_frame(df, "r", method="brr")
    assert sy.Sample(df, weight="w", missing_weight="skip", replicates=replicates).total("y").se == 50
    with pytest.raises(sy.SteelyardError, match=r"'r1' is missing .* row 3"):
        supplied(df.with_columns(w=10), method="brr")


def test_successive_differences(shared):
    df = pl.read_csv(shared / "data/samples/acs_louisville.csv", infer_schema_length=None)
    mean = supplied(df, "PWGTP", "PWGTP", method="sdr").mean("AGE")
    assert (mean.estimate, mean.se) == pytest.approx((51.3017, 3.23674), abs=5e-5)


@pytest.mark.parametrize(
    ("method", "centre", "variance"),
    [
        ("sdr", None, 4 / 3 * 21),
        ("jk2", None, 21),
        ("bootstrap", None, 14 / 3 / 2),
        ("bootstrap", "estimate", 21 / 3),
    ],
)
def test_the_usual_scales(method, centre, variance):
    sample = supplied(table("y,w,r1,r2,r3 1,10,11,12,14 0,10,9,8,6"), method=method, centre=centre)
    assert sample.total("y", variance=method).se ** 2 == pytest.approx(variance)


def test_a_bootstrap_around_its_own_mean_loses_a_degree_of_freedom():
    sample, plan = sy.Sample(survey(), weight="d"), sy.Replication("bootstrap", count=5)
    made, total = sample.replicate_weights(plan), sample.total("y", variance=plan)
    totals = [column @ survey()["y"].to_numpy() for column in made.columns.values()]
    assert total.se == pytest.approx(np.std(totals, ddof=1))
    assert total.df == made.df == 4
    assert_allclose(made.scales, 1 / 4)
    assert_allclose(
        sample.replicate_weights(sy.Replication("bootstrap", count=5, centre="estimate")).scales, 1 / 5
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_jackknife_after_an_equal_split(seed):
    df = survey(2400, seed).with_columns(psu=pl.int_range(2400) // 40, h=pl.int_range(2400) // 80)
    fit = sy.Sample(df, weight="d", strata="h", cluster="psu", respondent="r").adjust_nonresponse(
        by="g", split="equal"
    )
    jackknife = fit.total("y", variance="jackknife")
    assert jackknife.se == pytest.approx(fit.total("y", variance="linearization").se, rel=0.07)
    assert jackknife["note"] == [None]
