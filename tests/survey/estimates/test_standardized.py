import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steelyard as sy

FOLDER = Path(__file__).parents[2] / "data/r"
R = json.loads((FOLDER / "standardized.json").read_text())
DATA = pl.read_csv(FOLDER / "stages.csv").with_columns(high=pl.col("y") > 15)
AGES = {"age": {"young": 50, "middle": 30, "old": 20}}


def sample(design):
    declared = sy.Sample(DATA, weight="d", strata="h", cluster=None if design == "stratified" else "psu")
    targets = sy.Targets(size=R["targets"]["(Intercept)"], totals={"x": R["targets"]["x"]})
    return declared.calibrate(targets, method="linear") if design == "calibrated" else declared


@pytest.mark.parametrize("design", ["stratified", "clustered", "calibrated"])
def test_it_equals_r(design):
    fit, options = sample(design), {"standardize": AGES, "variance": "linearization"}
    for key, by in (("whole", None), ("by_sex", "sex")):
        table = fit.mean(["y", "high"], by=by, **options)
        assert table.estimate == pytest.approx(R[design][key]["estimate"], rel=1e-9)
        # After a calibration svystandardize takes its residuals in the wrong order. R's contrast does not.
        if design != "calibrated":
            assert table.se == pytest.approx(R[design][key]["se"], rel=1e-9)
    assert fit.mean("y", **options).se == pytest.approx(np.ravel(R[design]["contrast"]["se"])[0], rel=1e-7)
    for limits in (None, "korn-graubard"):
        assert fit.proportion("high", limits=limits, **options).se == pytest.approx(
            fit.mean("high", **options).se
        )


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_it_is_a_sum_of_the_groups_means_after_imputation(variance):
    fit = sample("stratified").impute("gaps", method="donor")
    fit = fit.assign(kind="IF(gaps > 15, 'high', 'low')")
    for method, y, options in (("mean", "gaps", {}), ("proportion", "kind", {"level": "high"})):
        estimate = getattr(fit, method)
        summed = estimate(y, by="age", variance=variance, **options).transform(lambda t: t @ [0.3, 0.2, 0.5])
        table = estimate(y, standardize=AGES, variance=variance, **options)
        assert table.estimate == pytest.approx(summed.estimate)
        assert table.se == pytest.approx(summed.se, rel=1e-6 if variance == "linearization" else 0.05)


def test_the_posterior_is_that_of_the_groups_means():
    fit = sample("stratified")
    summed = fit.mean("y", by="age", variance="posterior").transform(lambda t: t @ [0.3, 0.2, 0.5])
    four_errors = 4 / np.sqrt(2 * 4000)
    assert fit.mean("y", standardize=AGES, variance="posterior").se == pytest.approx(
        summed.se, rel=four_errors
    )


def test_the_default_has_the_unbiased_variance_of_small_groups():
    df = pl.DataFrame({"g": ["a"] * 2 + ["b"] * 3, "y": [1.0, 3, 2, 6, 10]})
    table = sy.Sample(df).mean("y", standardize={"g": {"a": 1, "b": 1}})
    unbiased = (2 / 2 + 16 / 3) / 4
    assert table.estimate == 4
    assert unbiased <= table.se**2 <= unbiased * 5 / 4 + 1e-9


def test_blanks_thin_groups_and_bad_shares():
    df = pl.DataFrame(
        {"d": [1, 1, 1, 1, 2, 2], "g": ["a", "a", "b", None, "a", "a"], "y": [1.0, 3, 4, 9, 5, 7]}
    )
    fit = sy.Sample(df)
    table = fit.mean("y", by="d", standardize={"g": {"a": 0.5, "b": 0.5}})
    assert (table.estimate[0], table.missing.tolist()) == (3, [1, 0])
    assert "one respondent" in table["note"][0]
    assert np.isnan(table.estimate[1])
    assert "no respondent" in table["note"][1]
    assert fit.mean("y", standardize={"g": {"a": 1, "b": 0}}).estimate == 4
    for shares, message in (
        ({"a": 1}, "no share for the level 'b'"),
        ({"a": 1, "b": 1, "c": 1}, "Unknown level"),
        ({"a": 1, "b": -1}, "0 or more"),
        ({"a": 1, "A": 1, "b": 1}, "twice"),
        ([0.5, 0.5], "shares by level"),
    ):
        with pytest.raises(sy.SteelyardError, match=message):
            fit.mean("y", standardize={"g": shares})


def test_several_columns_in_the_library_and_a_recipe(tmp_path, estimated):
    sexes = {"f": 0.4, "m": 0.6}
    joint = {(age, sex): a * s for age, a in AGES["age"].items() for sex, s in sexes.items()}
    expected = sy.Sample(DATA).mean("y", standardize={("age", "sex"): joint}).estimate
    assert sy.Sample(DATA).mean("y", standardize=AGES | {"sex": sexes}).estimate == pytest.approx(expected)
    DATA.write_csv(tmp_path / "people.csv")
    for items in (
        ["age", "young=50", "middle=30", "old=20", "sex", "f=0.4", "m=0.6"],
        ["age*sex", *(f"{age}*{sex}={share}" for (age, sex), share in joint.items())],
    ):
        assert estimated(tmp_path / "people.csv", f'mean = ["y"]\nstandardize = {items}') == pytest.approx(
            [expected]
        )
