"""The step and the estimand that docs/architecture.md adds work under every variance method."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_up import near_targets, survey
from numpy.testing import assert_allclose

import steelyard as sy
from steelyard.survey import methods

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")


@pytest.fixture
def extended(monkeypatch):
    for name in ("STEPS", "ESTIMATORS"):
        monkeypatch.setattr(methods, name, dict(getattr(methods, name)))
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)), names)
    return names["Sample"]


def with_blanks(rows=240):
    return survey(rows).with_columns(y=pl.when(pl.int_range(rows) % 3 > 0).then("y"))


def weighted(extended, df, targets):
    return extended(df, weight="d", strata="h", cluster="psu").calibrate(targets, method="linear").fill("y")


@pytest.mark.parametrize(
    ("kind", "arguments"), [("total", ["y"]), ("ratio", ["x", "y"]), ("gini", ["y"]), ("mean_square", ["y"])]
)
def test_linearisation_goes_through_a_step_that_changes_values(extended, kind, arguments):
    df, step = with_blanks(), 1e-6
    targets = near_targets(df)

    def estimate(df):
        return getattr(weighted(extended, df, targets), kind)(*arguments, by="g", variance="linearization")

    def moved(cluster, change):
        return estimate(df.with_columns(pl.col("d") * (1 + change * (pl.col("psu") == cluster)))).estimate

    totals = np.array([(moved(cluster, step) - moved(cluster, -step)) / (2 * step) for cluster in range(24)])
    expected = sum(6 * np.cov(stratum.T) for stratum in totals.reshape(4, 6, 3))
    assert_allclose(estimate(df).se ** 2, np.diag(expected), rtol=1e-5)
    assert_allclose(estimate(df).covariance, expected, rtol=1e-5)


def test_replicates_repeat_the_step_and_the_report_describes_it(extended):
    df = with_blanks(2400)
    fit = weighted(extended, df, near_targets(df))
    linearised, jackknife = (fit.total("y", variance=method).se for method in ("linearization", "jackknife"))
    as_if_observed = sy.Sample(
        df.with_columns(pl.col("y").fill_null(strategy="mean")), weight="d", strata="h", cluster="psu"
    )
    assert jackknife == pytest.approx(linearised, rel=0.02)
    assert (
        linearised
        > 1.2
        * as_if_observed.calibrate(near_targets(df), method="linear").total("y", variance="linearization").se
    )
    assert fit.steps[-1].options == {"y": "y"} and "Blanks in y were filled" in fit.report()


def test_changed_values_are_exported_beside_the_originals_but_never_with_replicate_weights(extended):
    df = with_blanks()
    fit = weighted(extended, df, near_targets(df))
    out = fit.to_frame()
    assert out["y"].equals(df["y"])
    assert out["final_weight"] @ out["y_filled"] == pytest.approx(fit.total("y").estimate)
    with pytest.warns(sy.SteelyardWarning, match="only as reported"):
        replicates = fit.replicate_weights("jackknife")
    with pytest.warns(sy.SteelyardWarning, match="'y_filled' wrong standard errors"):
        assert "y_filled" not in fit.to_frame(replicates=replicates).columns
    with pytest.raises(sy.SteelyardError, match="name of a step's column"):
        fit.to_frame("y_filled")


def test_a_report_shows_only_the_public_form_of_a_table_and_only_its_own_estimates(extended):
    sample = extended(with_blanks(), weight="d")
    page = sample.fill("y").report()
    assert "<h3>Filled blanks</h3>" in page and "<td>80</td>" in page and "Blank row" not in page
    with pytest.raises(sy.SteelyardError, match="other values of 'y'"):
        sample.fill("y").report(estimates=sample.mean("y"))


@pytest.mark.parametrize("variance", ["robust", "linearization", "posterior", "jackknife", "bootstrap"])
def test_a_new_estimand_has_every_variance_method(extended, variance):
    sample = extended(survey(2400).with_columns(square=pl.col("z") ** 2), weight="d")
    new, known = sample.mean_square("z", variance=variance), sample.mean("square", variance=variance)
    assert new.estimate == pytest.approx(known.estimate) and new.se == pytest.approx(known.se, rel=0.05)
