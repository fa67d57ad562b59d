"""R survey 4.5's answers on published samples."""

import json

import numpy as np
import polars as pl
import pytest
from r_cases import RTOL, check_results, estimate, weighted

import steelyard as sy

# R's standard error is an artefact here: docs/from-r-survey.md says why. The last test covers these.
OTHER_ERRORS = {"rake_strat", "cal_paper_slack_bounds", "cal_paper_capped"}
OTHER_ERRORS |= {"classes_paper_nhis"}  # its jackknife ignores how a kept cluster's weight grows


@pytest.fixture(scope="module")
def cases(shared):
    return {
        case["id"]: case for case in json.loads((shared / "data/r-survey/survey.json").read_text())["cases"]
    }


def sample_of(shared, case):
    df = pl.read_csv(shared / "data/r-survey" / case["sample"], infer_schema_length=None)
    if "drop_rows" in case["design"]:
        df = df.filter(~(pl.col("SDMVSTRA").is_in([77, 83]) & (pl.col("SDMVPSU") == 2)))
    return df


@pytest.mark.parametrize("index", range(39))
def test_case(shared, cases, index):
    case = list(cases.values())[index]
    df = sample_of(shared, case)
    if case["id"].startswith("trim"):
        # R spreads the excess in equal amounts. Here it goes in proportion, with the same sum and bounds.
        weights = weighted(df, case | {"adjustments": []}).trim(lower=10, upper=50).weights
        assert weights.sum() == pytest.approx(df["pw"].sum(), rel=1e-10)
        assert weights.min() >= 10 and weights.max() <= 50
        assert np.ptp((weights / df["pw"].to_numpy())[weights < 50]) < 1e-10
        return
    fit = weighted(df, case)
    if "weights" in case:
        expected = pl.read_csv(shared / "data/r-survey" / case["weights"]["file"], infer_schema_length=None)
        np.testing.assert_allclose(fit.weights, expected[case["weights"]["column"]], rtol=RTOL)
    check_results(fit, case, errors=case["id"] not in OTHER_ERRORS)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("rake_strat", "cal_raking_margins"), ("cal_paper_slack_bounds", "cal_paper")]
)
def test_the_same_weights_have_the_same_error(shared, cases, ours, theirs):
    fit = weighted(sample_of(shared, cases[ours]), cases[ours])
    for result in cases[theirs]["results"]:
        assert estimate(fit, cases[ours], result["estimand"])["se"] == pytest.approx(result["se"], rel=RTOL)


def test_the_papers_procedure(shared):
    df = pl.read_csv(shared / "reference/paper_pipeline.csv", infer_schema_length=None)
    targets = sy.Targets(size=589, totals={"x": 10_372_469})
    adjusted = sy.Sample(df, weight="weight", respondent="responded").adjust_nonresponse(
        by="size_class", split="equal"
    )
    cht = adjusted.calibrate(targets, method="linear", penalty="x")
    wd = adjusted.calibrate(targets, variant="paper")
    for fit, column in ((adjusted, "class_weight"), (cht, "cht_weight"), (wd, "wd_weight")):
        np.testing.assert_allclose(fit.weights, df[column], rtol=1e-6)
    total = wd.total("y", variance="posterior")
    assert total.estimate == pytest.approx(116_728_207_423.26, rel=1e-6)
    assert total.se == pytest.approx(13_502_311_851.84, rel=1e-6)
    assert cht.total("y").estimate == pytest.approx(116_927_275_814.69, rel=1e-6)
