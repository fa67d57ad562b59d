"""Limits for proportions that are chosen by name. tests/data/r/proportions.R stores R's answers."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import steelyard as sy

DATA = Path(__file__).parents[2] / "data/r"
ANSWERS = json.loads((DATA / "proportions.json").read_text())
IN_R = {"korn-graubard": "beta", "wilson": "wilson", "logit": "xlogit", "wald": "mean"}


def declared(design):
    if design == "supplied":
        df = pl.read_csv(DATA / "exported_fay.csv")
        df = df.with_columns(age=pl.when(pl.col("y") > 30).then(pl.lit("old")).otherwise(pl.lit("other")))
        replicates = sy.ReplicateWeights.from_frame(df, "rep_", method="fay", fay=0.5, degrees=6)
        return sy.Sample(df, weight="final_weight", replicates=replicates)
    clusters = None if design == "elements" else "psu"
    sample = sy.Sample(pl.read_csv(DATA / "stages.csv"), weight="d", strata="h", cluster=clusters)
    if "calibrated" not in design:
        return sample
    size, men, x = ANSWERS["targets"].values()
    targets = sy.Targets(counts={"sex": {"m": men, "f": size - men}}, totals={"x": x})
    return sample.calibrate(targets, method="linear")


def figures(sample, y, by, **options):
    """One row for the whole sample, and one for each domain."""
    tables = [sample.proportion(y, by=columns, **options) for columns in (None, by)]
    names = ("estimate", "se", "lower", "upper", "df")
    return np.array([[row[name] for name in names] for table in tables for row in table.rows()])


@pytest.mark.parametrize("kind", IN_R)
@pytest.mark.parametrize("design", [name for name in ANSWERS if name != "targets"])
def test_each_kind_is_rs(design, kind):
    variance = {"variance": "jackknife"} if "jackknife" in design else {}
    found = figures(declared(design), "age", "region", level="old", limits=kind, confidence=0.9, **variance)
    assert_allclose(found, ANSWERS[design][IN_R[kind]], rtol=1e-8)


def test_korn_and_graubards_are_rs_on_nhanes_by_race(shared):
    df = pl.read_csv(shared / "data/samples/nhanes.csv", null_values="NA")
    sample = sy.Sample(df, weight="WTMEC2YR", strata="SDMVSTRA", cluster="SDMVPSU")
    in_r = [
        (0.100825614432, 0.124257527332, 16),
        (0.088598861315, 0.115565567048, 16),
        (0.107951885638, 0.136414297271, 16),
        (0.0578835429792, 0.103891250045, 15),
        (0.0531342066711, 0.166489650666, 14),
    ]
    assert_allclose(figures(sample, "HI_CHOL", "race", limits="korn-graubard")[:, 2:], in_r, rtol=1e-9)


def exact(hits, size):
    return tuple(stats.binomtest(hits, size).proportion_ci())


def test_the_nchs_caps_the_effective_size_at_the_respondents():
    df = pl.DataFrame({"y": [1] * 9 + [0] + [1] + [0] * 9, "h": [1] * 10 + [2] * 10})
    capped, free = (
        sy.Sample(df, strata="h").proportion("y", limits=kind) for kind in ("nchs", "korn-graubard")
    )
    assert (capped.lower, capped.upper) == pytest.approx(exact(10, 20))
    assert capped.lower < free.lower < free.upper < capped.upper


def test_the_nchs_counts_a_domains_own_respondents_after_calibration():
    table = declared("calibrated").proportion("age", level="old", by="region", limits="nchs")
    share = table.estimate
    allowance = (stats.t.ppf(0.975, table.n - 1) / stats.t.ppf(0.975, table.df)) ** 2
    size = np.minimum(table.n, share * (1 - share) / table.se**2 * allowance)
    assert (size < table.n).any()
    assert_allclose(table.lower, stats.beta.ppf(0.025, size * share, size * (1 - share) + 1))
    assert_allclose(table.upper, stats.beta.ppf(0.975, size * share + 1, size * (1 - share)))


@pytest.mark.parametrize("kind", ["korn-graubard", "nchs", "logit", "wald", "wilson"])
def test_a_proportion_of_0_or_1_rests_on_the_number_of_respondents(kind):
    df = pl.DataFrame({"y": [0] * 12 + [1] * 8, "w": np.arange(1, 21), "psu": np.arange(20) % 4})
    table = sy.Sample(df.with_columns(g="y"), weight="w", cluster="psu").proportion("y", by="g", limits=kind)
    square = stats.t.ppf(0.975, 3) ** 2
    wilson = [(0, square / (12 + square)), (8 / (8 + square), 1)]
    expected = wilson if kind == "wilson" else [exact(0, 12), exact(8, 8)]
    assert_allclose(np.column_stack([table.lower, table.upper]), expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["korn-graubard", "nchs", "logit", "wald", "wilson"])
def test_a_proportion_that_is_known_has_no_width(kind):
    census = sy.Sample(pl.DataFrame({"y": [0, 0, 0], "N": 3}), fpc="N").proportion("y", limits=kind)
    assert (census.lower, census.upper) == (0, 0)
    margin = declared("calibrated").proportion("sex", limits=kind)
    assert_allclose([margin.lower, margin.upper], [margin.estimate] * 2)


def test_the_table_and_the_report_name_what_was_used():
    sample = declared("declared")
    table = sample.proportion("sex", limits="nchs")
    assert list(table["variance"]) == ["linearization"] * 2
    page = sample.report(estimates=table)
    assert "National Center for Health Statistics" in page
    assert "leverage" not in page


def test_an_unknown_kind_and_the_posterior_are_refused():
    with pytest.raises(sy.SteelyardError, match="korn-graubard"):
        declared("declared").proportion("sex", limits="beta")
    with pytest.raises(sy.SteelyardError, match="needs the design's standard error"):
        declared("declared").proportion("sex", limits="nchs", variance="posterior")
