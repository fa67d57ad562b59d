"""The ratio estimators against R survey 4.5 (tests/data/r/business.R), Cochran's formulas and finite differences."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steelyard as sy

FOLDER = Path(__file__).parents[2] / "data" / "r"
FIRMS = pl.read_csv(FOLDER / "business.csv")
R = json.loads((FOLDER / "business.json").read_text())
BY_STRATUM = {"a": 900, "b": 2100, "c": 4000, "d": FIRMS.filter(h="d")["x"].sum()}
COMBINED, SEPARATE = sy.Targets(totals={"x": 9000}), sy.Targets(totals_by={("x", "h"): BY_STRATUM})
TEXTBOOK = {"variance": "linearization"}


def stratified(frame=FIRMS, **more):
    return sy.Sample(frame, strata="h", fpc="N", **more)


def ratio(sample, targets, **options):
    return sample.calibrate(targets, method="ratio", **options)


def test_equal_to_r():
    poisson = sy.Sample(FIRMS, weight="w", poisson=True)
    found = {
        "poisson_total": poisson.total("y", **TEXTBOOK),
        "poisson_mean": poisson.mean("y", **TEXTBOOK),
        "poisson_ratio": poisson.ratio("y", "x", **TEXTBOOK),
        "poisson_domains": poisson.total("y", by="h", **TEXTBOOK),
        "poisson_combined": ratio(poisson, COMBINED).total("y", **TEXTBOOK),
        "combined": ratio(stratified(), COMBINED).total("y", **TEXTBOOK),
        "separate": ratio(stratified(), SEPARATE).total("y", **TEXTBOOK),
        "kept": ratio(stratified(), COMBINED, keep_certain=True).total("y", **TEXTBOOK),
    }
    assert found.keys() == R.keys()
    for name, answer in R.items():
        for column, expected in answer.items():
            assert found[name][column] == pytest.approx(expected, rel=1e-10), name


def test_the_standard_error_is_cochrans_times_g():
    frame = FIRMS.filter(h="a")  # in which two firms have no x
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    cochran = 200 * ((1 - 8 / 200) * (y - x * y.sum() / x.sum()).var(ddof=1) / 8) ** 0.5
    g = 900 / (200 * x.mean())
    fit = ratio(stratified(frame), sy.Targets(totals={"x": 900}))
    assert fit.weights == pytest.approx(np.full(8, 25 * g))
    assert fit.total("y", **TEXTBOOK).se == pytest.approx(g * cochran)


@pytest.mark.parametrize("targets", [COMBINED, SEPARATE])
@pytest.mark.parametrize("keep", [False, True])
def test_the_covariance_of_domains_is_that_of_finite_differences(targets, keep):
    frame = FIRMS.with_columns(g=pl.int_range(pl.len()) % 3)
    w, x, y, g, h = (frame[name].to_numpy() for name in "wxygh")
    group = h if targets is SEPARATE else np.full(len(h), "all")

    def totals(weights):
        weights = weights.copy()
        for level, total in (BY_STRATUM | {"all": 9000}).items():
            rows = group == level
            moves = rows & ~(keep & (w == 1)) if (w[rows] > 1).any() else rows
            if rows.any():
                weights[moves] *= (total - weights @ (x * (rows & ~moves))) / (weights @ (x * moves))
        return np.bincount(g, weights * y)

    scores = (
        np.array([totals(w * (1 + step)) - totals(w * (1 - step)) for step in 1e-5 * np.eye(len(w))]) / 2e-5
    )
    expected = scores.T * (1 - 1 / w) @ scores
    fit = ratio(sy.Sample(frame, weight="w", poisson=True), targets, keep_certain=keep)
    found = fit.total("y", by="g", **TEXTBOOK)
    assert found["estimate"] == pytest.approx(totals(w))
    assert found["se"] ** 2 == pytest.approx(expected.diagonal())
    assert found.covariance == pytest.approx(expected)


@pytest.mark.parametrize("targets", [COMBINED, SEPARATE])
@pytest.mark.parametrize("method", ["jackknife", "bootstrap"])
def test_every_replicate_meets_the_total(targets, method):
    fit = pickle.loads(pickle.dumps(ratio(stratified(), targets)))
    weights = np.array(list(fit.replicate_weights(method).columns.values()))
    assert weights @ FIRMS["x"].to_numpy() == pytest.approx(fit.total("x").estimate)


def test_the_robust_variance_does_not_jump_where_x_reaches_zero():
    nearly = FIRMS.with_columns(pl.col("x").clip(1e-7))
    for targets in (COMBINED, SEPARATE):
        at, near = (ratio(stratified(frame), targets).total("y") for frame in (FIRMS, nearly))
        assert (at.se, at.lower, at.upper) == pytest.approx((near.se, near.lower, near.upper), rel=1e-4)


def test_the_size_is_left_out_and_said_to_be():
    fit = ratio(stratified(), COMBINED.replace(size=303))
    assert fit.weights == pytest.approx(ratio(stratified(), COMBINED).weights)
    assert "does not use the population size (303)" in fit.notes[0]
    assert list(fit.balance()["kind"]) == ["total"]
    assert "The combined ratio estimator was used" in fit.report(estimates=fit.total("y"))


def test_a_group_without_x_in_the_population_keeps_its_weights():
    frame = FIRMS.with_columns(x=pl.when(h="a").then(0).otherwise("x"))
    fit = ratio(stratified(frame), sy.Targets(totals_by={("x", "h"): BY_STRATUM | {"a": 0}}))
    assert "h = a, there is no ratio" in fit.notes[0]
    plain, found = (each.total("y", by="h", **TEXTBOOK) for each in (stratified(frame), fit))
    assert (found["estimate"][0], found["se"][0]) == pytest.approx((plain["estimate"][0], plain["se"][0]))
    assert fit.total("y").se > 0
    with pytest.raises(sy.SteelyardError, match="is 0 for every respondent"):
        ratio(stratified(frame), SEPARATE)


def test_trimming_keeps_the_total_and_the_certainty_units():
    fit = ratio(sy.Sample(FIRMS, weight="w", poisson=True), COMBINED, keep_certain=True).trim(upper=40)
    assert fit.weights.max() == pytest.approx(40) and fit.weights[-3:] == pytest.approx(1)
    assert fit.total("x").estimate == pytest.approx(9000)


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (sy.Targets(size=300), {}, "no total"),
        (sy.Targets(totals={"x": 1, "y": 2}), {}, "needs one column's total"),
        (COMBINED.replace(counts={"h": dict.fromkeys("abcd", 9)}), {}, "also have counts"),
        (COMBINED.replace(standard_errors={"x": 5}), {}, "a standard error"),
        (SEPARATE.replace(totals={"x": 9000}), {}, "Correct them"),
        (sy.Targets(totals={"x": 0}), {}, "total above 0"),
        (sy.Targets(totals={"x": 100}), {"keep_certain": True}, "certainty units alone"),
        (sy.Targets(totals={"loss": 100}), {}, "negative"),
        (COMBINED, {"bounds": (0.5, 2)}, "cannot honour `bounds`"),
        (COMBINED, {"weight_bounds": (1, None)}, "Trim"),
        (COMBINED, {"shape": "x"}, "shape"),
        (COMBINED, {"household": "h"}, "household"),
        (COMBINED, {"penalty": "x"}, "penalty"),
    ],
)
def test_what_a_ratio_cannot_meet_is_refused(targets, options, message):
    with pytest.raises(sy.SteelyardError, match=message):
        ratio(stratified(FIRMS.with_columns(loss=pl.col("x") - 3)), targets, **options)


def test_a_group_with_one_respondent_is_compared_with_the_pooled_ratio():
    frame = FIRMS.with_columns(responded=(pl.col("h") != "c") | (pl.int_range(pl.len()) == 15))
    fits = [  # that respondent's y leaves no residual, however far it is from the others' line
        ratio(
            stratified(frame.with_columns(y=pl.when(h="c").then(y).otherwise("y")), respondent="responded"),
            SEPARATE,
        )
        for y in (pl.col("x") * 1.3, pl.col("x") * 4)
    ]
    near, far = (fit.total("y", **TEXTBOOK).se for fit in fits)
    assert near == pytest.approx(far)
    assert "rests on one respondent" in fits[0].notes[-1]
    near, far = (fit.total("y").se for fit in fits)
    assert far > 1.2 * near
