"""A banner's figures and letters, against one estimate at a time and against R."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_up import STATUS, near_targets, survey
from scipy import stats

import steelyard as sy

DATA = Path(__file__).parents[2] / "data/r"
EVERY_BASE = {"least_base": 0, "hide_below": 0}


@pytest.fixture(scope="module")
def df():
    rng, df = np.random.default_rng(5), survey(480)
    leaning = rng.random(480) < 0.5
    answer = np.where(
        leaning & (df["k"] == 1).to_numpy(), 1, rng.choice([1, 2, 3, 4], 480, p=[0.4, 0.3, 0.28, 0.02])
    )
    blank = pl.Series(rng.random(480) < 0.15)
    return df.with_columns(
        q=pl.Series(answer).set(blank, None),
        gaps=df["y"].set(blank, None),
        alone=pl.int_range(480).eq(df["r"].arg_max()),
        whole=pl.int_range(480) < 40,
    )


def margins(df, **more):
    return near_targets(df, totals={}, **more)


def clustered(df, **more):
    return sy.Sample(df, weight="d", strata="h", cluster="psu", **more)


def responding(df):
    return clustered(df, respondent="s", status=STATUS, fpc="N1")


FITS = {
    "weights": lambda df: sy.Sample(df, weight="d"),
    "clusters": clustered,
    "two stages": lambda df: sy.Sample(df, weight="d", strata="h", cluster=["psu", "home"], fpc=["N1", "N2"]),
    "poisson": lambda df: sy.Sample(df, weight="d", poisson=True).calibrate(margins(df)),
    "certainty": lambda df: sy.Sample(df, weight="d", certainty="whole"),
    "lone cluster": lambda df: sy.Sample(
        df.with_columns(h=pl.when(psu=0).then(9).otherwise("h")),
        weight="d",
        strata="h",
        cluster="psu",
        lone_cluster="adjust",
    ),
    "raked and trimmed": lambda df: clustered(df).calibrate(margins(df), method="raking").trim(upper=13),
    "classes, then raked": lambda df: (
        responding(df).adjust_nonresponse(by="g").calibrate(margins(df), method="raking")
    ),
    "response model": lambda df: responding(df).adjust_nonresponse(propensity=["x", "g"]),
    "numeric target": lambda df: sy.Sample(df, weight="d").calibrate(near_targets(df)),
    "lone cell": lambda df: sy.Sample(df, weight="d").calibrate(
        sy.Targets(counts={"alone": {True: 9, False: 4000}})
    ),
    "imputed": lambda df: (
        clustered(df).impute("q", by="g", method="donor").impute("gaps", using="x").calibrate(margins(df))
    ),
    "winsorized": lambda df: sy.Sample(df, weight="d").calibrate(near_targets(df)).winsorize("gaps"),
    "subpopulation": lambda df: clustered(df).calibrate(margins(df), method="raking").where("z > 4.5"),
    "imputed subpopulation": lambda df: FITS["imputed"](df).where("z > 4.5"),
    "given replicates": lambda df: sy.Sample(
        df, weight="d", replicates=clustered(df).replicate_weights("jackknife")
    ),
}
BOOTSTRAP = sy.Replication("bootstrap", count=20)
CASES = [
    *((name, "robust") for name in FITS),
    *((name, "linearization") for name in FITS if name != "given replicates"),
    *(
        (name, BOOTSTRAP)
        for name in ("classes, then raked", "imputed", "winsorized", "poisson", "subpopulation")
    ),
    ("raked and trimmed", "jackknife"),
    ("weights", "posterior"),
]


@pytest.mark.filterwarnings("ignore::steelyard.SteelyardWarning")
@pytest.mark.parametrize(("name", "variance"), CASES, ids=lambda value: getattr(value, "method", value))
def test_figures_and_letters_are_those_of_one_estimate_at_a_time(df, name, variance):
    fit = FITS[name](df)
    tables = fit.banner(["q", "gaps"], by=["k", "dom"], variance=variance, **EVERY_BASE)
    cells, tests = tables.to_polars(), tables.differences().to_polars()
    for question, estimator in (("q", fit.proportion), ("gaps", fit.mean)):
        own, own_tests = cells.filter(question=question), tests.filter(question=question)
        for by in (None, "k", "dom"):
            expected, found = estimator(question, by=by, variance=variance), own.filter(banner=by or "Total")
            for column in ("estimate", "se", "n"):
                np.testing.assert_allclose(found[column], expected[column], rtol=1e-7, atol=1e-12)
            letter = dict(found.select("column", "letter").iter_rows())
            for first, second in combinations(letter, 2):
                difference = expected.difference(first, second)
                pair = own_tests.filter(first=letter[first], second=letter[second])
                for column in ("estimate", "se", "lower", "upper"):
                    np.testing.assert_allclose(pair[column], difference[column], rtol=1e-6, atol=1e-10)
                by_t = (
                    np.abs(difference["estimate"]) >= stats.t.isf(0.025, difference["df"]) * difference["se"]
                )
                for high, low, wanted in (
                    (first, second, by_t & (difference["lower"] > 0)),
                    (second, first, by_t & (difference["upper"] < 0)),
                ):
                    assert [
                        letter[low] in each for each in found.filter(column=high)["higher_than"]
                    ] == wanted.tolist()
    assert "B" in cells.filter(question="q", answer="1", letter="A")["higher_than"].item()


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
@pytest.mark.parametrize("name", ["classes, then raked", "imputed", "poisson"])
def test_overlapping_columns_have_the_covariance_of_their_totals(df, name, variance):
    df = df.with_columns(tv=pl.col("x") > 0.8, web=pl.col("z") > 4.7)
    fit = FITS[name](df)
    tables = fit.banner(
        "q", by=["media", "k"], sets={"media": ["tv", "web"]}, compare="all", variance=variance
    )
    found = tables.differences().to_polars().filter(question="q", answer="2")
    known = {"A": "TRUE", "B": "tv", "C": "web", "D": "k = 1", "E": "k = 2"}
    if name == "imputed":  # only the total and a column have a form in which the imputation is followed
        whole = fit.proportion("q", level=2, by="k", margins=True, variance=variance)
        expected = whole.transform(lambda t: t[2] - t[0])
        assert found.filter(first="A", second="D")["se"].item() == pytest.approx(expected.se, rel=1e-6)
        return
    parts = {
        f"{part}{letter}": f"CASE WHEN {test} AND {inside} THEN 1 ELSE 0 END"
        for part, test in (("y", "q = 2"), ("n", "q IS NOT NULL"))
        for letter, inside in known.items()
    }
    totals = fit.assign(**parts).total(list(parts), variance=variance)
    expected = totals.transform(
        lambda t: [t[a] / t[a + 5] - t[b] / t[b + 5] for a, b in combinations(range(5), 2)]
    )
    np.testing.assert_allclose(found["estimate"], expected["estimate"], atol=1e-12)
    # The jackknife of a ratio is not quite that of its linearisation.
    np.testing.assert_allclose(
        found["se"], expected["se"], rtol=1e-6 if variance == "linearization" else 0.02
    )


def test_agrees_with_r_survey():
    stored, df = json.loads((DATA / "banner.json").read_text()), pl.read_csv(DATA / "stages.csv")
    sample = sy.Sample(df.with_columns(big=pl.col("x") > 7), weight="d", strata="h", cluster="psu")
    size = stored["size"]
    counts = {"sex": {"f": 0.52 * size, "m": 0.48 * size}, "big": {False: 0.55 * size, True: 0.45 * size}}
    options = {"by": ["region", "sex"], "variance": "linearization"} | EVERY_BASE
    tables = sample.calibrate(sy.Targets(counts=counts), method="raking").banner(
        "age", compare="all", **options
    )
    unraked = sample.banner("age", **options).differences().to_polars()
    for level, expected in stored["answers"].items():
        cells, tests = (each.to_polars().filter(answer=level) for each in (tables, tables.differences()))
        assert cells["column"].to_list() == stored["columns"]
        for found, key in (
            (cells["estimate"], "estimate"),
            (cells["se"], "se"),
            (tests["estimate"], "difference"),
            (tests["se"], "difference_se"),
        ):
            np.testing.assert_allclose(found, expected[key], rtol=1e-6)
        by_sex = unraked.filter(answer=level).row(-1, named=True)
        assert -by_sex["estimate"] / by_sex["se"] == pytest.approx(expected["t_by_sex"], rel=1e-6)


@pytest.mark.parametrize("variance", ["robust", "linearization"])
def test_letters_appear_about_once_in_twenty_under_a_true_null(variance):
    rng, rows, questions = np.random.default_rng(8), 1500, 600
    answers = {f"q{number}": rng.integers(1, 3, rows) for number in range(questions)}
    df = pl.DataFrame(
        answers
        | {"w": rng.lognormal(0, 0.6, rows), "g": rng.integers(0, 2, rows), "k": rng.integers(0, 2, rows)}
    )
    fit = sy.Sample(df, weight="w").calibrate(sy.Targets(counts={"g": {0: 900, 1: 600}}), method="raking")
    tests = (
        fit.banner("q*", by=["g", "k"], compare="all", variance=variance)
        .differences()
        .to_polars()
        .filter(answer="1")
    )
    rates = tests.group_by("question").agg(rate=pl.col("significant").mean())["rate"]
    assert abs(rates.mean() - 0.05) < 3 * rates.std() / questions**0.5


def test_a_calibrated_question_has_no_error_in_total(df):
    cells = FITS["raked and trimmed"](df).banner("g", by="k").to_polars()
    assert (cells.filter(column="Total")["se"] == 0).all()
    assert (cells.filter(banner="k")["se"] > 0).all()


def test_large_amounts_keep_their_digits(df):
    fit = FITS["raked and trimmed"](df.with_columns(far=pl.col("y") + 1e9))
    near, far = (fit.banner(name, by="dom", variance="linearization") for name in ("y", "far"))
    np.testing.assert_allclose(far.se, near.se, rtol=1e-5)


def test_bases_and_their_flags():
    weights = np.r_[np.ones(100), np.tile([1.0, 3.0], 50), np.ones(29), np.ones(4)]
    group = np.repeat([1, 2, 3, 4], [100, 100, 29, 4])
    df = pl.DataFrame(
        {"w": weights, "g": group, "q": np.where((group == 1) | (np.arange(233) % 9 == 0), 1, 2)}
    )
    cells = sy.Sample(df, weight="w").banner("q", by="g").to_polars().filter(answer="1", banner="g")
    assert cells["n"].to_list() == [100, 100, 29, 4]
    assert cells["weighted_base"].to_list() == [100, 200, 29, 4]
    assert cells["effective_base"].to_list() == pytest.approx([100, 80, 29, 4])
    assert cells["flag"].to_list() == ["", "*", "**", "**"]
    assert cells["higher_than"].to_list() == ["B", "", "", ""]
    assert cells["estimate"].is_null().to_list() == [False, False, False, True]


def test_a_question_is_not_tested_against_its_own_columns(df):
    cells = sy.Sample(df, weight="d").banner("g", by="g").to_polars()
    assert set(cells["higher_than"]) == {""}
    assert set(cells.filter(banner="g")["estimate"].round(9)) == {0, 1}


def test_without_a_standard_error_there_are_shares_and_a_reason(df):
    lone = df.with_columns(h=pl.when(psu=0).then(9).otherwise("h"))
    tables = clustered(lone).banner("q", by="k")
    assert np.isfinite(tables.estimate).all() and np.isnan(tables.se).all()
    assert set(tables["higher_than"]) == {""}
    assert "lone_cluster" in tables.notes[0]


def test_two_respondents_earn_no_letter():
    df = pl.DataFrame({"g": np.arange(900) % 2, "q": np.isin(np.arange(900), [0, 2]) + 1})
    assert set(sy.Sample(df).banner("q", by="g", compare="total")["higher_than"]) == {""}


def test_letters_past_z_stay_apart():
    group = np.arange(3000) % 30
    df = pl.DataFrame({"g": group, "q": np.where(group < 28, 1, 2)})
    cells = sy.Sample(df).banner("q", by="g").to_polars().filter(answer="1", letter="A")
    assert cells["higher_than"].item() == "AC AD"
