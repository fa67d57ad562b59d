"""`shape` in a business design. Its error is measured by benchmarks/shape.py."""

import numpy as np
import polars as pl
import pytest

import steelyard as sy

rng = np.random.default_rng(0)
POPULATION = pl.DataFrame({"x": np.sort(rng.lognormal(0, 1, 1000)), "h": np.repeat([0, 1, 2], [960, 30, 10])})
TARGETS = sy.Targets.from_frame(POPULATION, shape="x")


@pytest.mark.parametrize(
    ("options", "moves"), [({}, True), ({"shape": False}, False), ({"tight_shape": True}, False)]
)
def test_a_take_all_stratum_is_balanced_only_if_it_has_nonrespondents(options, moves):
    rows = np.r_[4:960:16, 960:1000]
    df = POPULATION[rows].with_columns(
        w=np.where(rows < 960, 16.0, 1), whole=rows >= 960, r=~np.isin(rows, [965, 975, 985])
    )
    sample = sy.Sample(df, weight="w", strata="h", certainty="whole", respondent="r").adjust_nonresponse(
        by="h"
    )
    fit = sample.calibrate(TARGETS, **options)
    kept = np.isclose(fit.weights, sample.weights)
    assert kept[-10:].all() and kept[-40:-10].all() != moves
    assert ("in strata with full response kept" in fit.report()) == moves
    assert fit.weights @ df["x"].to_numpy() == pytest.approx(POPULATION["x"].sum())
