import numpy as np
import pandas as pd
import polars as pl
import pytest
from made_up import survey
from numpy.testing import assert_allclose

import steelyard as sy


@pytest.fixture
def df():
    return survey().with_columns(tied=pl.col("y").round(), gaps=pl.when(pl.col("z") > 4).then("y"))


@pytest.fixture
def sample(df):
    return sy.Sample(df, weight="d", strata="h", cluster="psu")


@pytest.mark.parametrize("name", ["y", "tied"])
def test_quantiles_and_gini_by_domain_match_their_definitions(df, sample, name):
    shares = [0, 0.1, 0.5, 0.93, 1]
    quantiles, ginis = (
        sample.quantile(name, shares, by="g").estimate.reshape(5, 3),
        sample.gini(name, by="g").estimate,
    )
    for index, level in enumerate("abc"):
        y, w = df.filter(g=level).select(name, "d").to_numpy().T
        assert_allclose(quantiles[:, index], np.quantile(y, shares, weights=w, method="inverted_cdf"))
        assert ginis[index] == pytest.approx(w @ abs(y[:, None] - y) @ w / (2 * w.sum() * (w @ y)))


def test_a_quantile_is_the_first_value_to_reach_the_share():
    sample = sy.Sample(pl.DataFrame({"y": range(1, 11), "w": 0.1}), weight="w")
    assert sample.quantile("y", [0.3, 0.5, 0.8, 0.81]).estimate.tolist() == [3, 5, 8, 9]


def test_missing_values_are_a_domain_and_are_counted(df, sample):
    (row,) = sample.mean("gaps", variance="linearization").rows()
    assert (row["n"], row["missing"]) == (df["gaps"].count(), df["gaps"].null_count())
    flagged = sy.Sample(df.with_columns(has=pl.col("z") > 4), weight="d", strata="h", cluster="psu")
    domain = flagged.mean("y", by="has", variance="linearization")
    assert (row["estimate"], row["se"]) == pytest.approx((domain.estimate[1], domain.se[1]))


def test_domains_add_up_when_some_are_missing(df):
    sample = sy.Sample(df.with_columns(pl.when(pl.col("z") > 4).then("g")), weight="d")
    table = sample.total("y", by=["g", "k"])
    assert table["g"][-1] is None and table.estimate.sum() == pytest.approx(sample.total("y").estimate)


@pytest.mark.parametrize("variance", ["linearization", "jackknife"])
def test_a_difference_allows_for_covariance(df, variance):
    signed = df.with_columns(signed=pl.col("y") * (pl.col("g") == "a") - pl.col("y") * (pl.col("g") == "c"))
    sample = sy.Sample(signed, weight="d", strata="h", cluster="psu")
    ours, direct = (
        sample.total("y", by="g", variance=variance).difference("a", "c"),
        sample.total("signed", variance=variance),
    )
    assert (ours.estimate, ours.se) == pytest.approx((direct.estimate, direct.se))
    with pytest.raises(sy.SteelyardError, match="Unknown domain"):
        sample.total("y", by="g").difference("a", "q")


@pytest.mark.parametrize("variance", ["robust", "linearization", "bootstrap", "posterior"])
def test_a_difference_of_independent_medians(variance):
    medians = sy.Sample(survey(3000)).quantile("z", 0.5, by="k", variance=variance)
    # The median of n standard normals has the variance pi / 2n.
    assert medians.difference(1, 2).se == pytest.approx(np.sqrt(2 * np.pi / 3000), rel=0.25)


def test_the_design_effect_of_a_simple_random_sample_is_one(df):
    sample = sy.Sample(df.with_columns(N=1000), fpc="N")
    for table in (sample.mean("y", variance="linearization"), sample.total("y", variance="linearization")):
        assert table["deff"] == pytest.approx(1)


def test_proportions_list_levels_and_sum_to_one(sample):
    table = sample.proportion("g", by="k").to_polars()
    assert table["level"].to_list() == list("aabbcc") and table["estimate"].sum() == pytest.approx(2)
    assert len(sample.proportion("r")) == len(sample.proportion("g", level="B")) == 1
    with pytest.raises(sy.SteelyardError, match="Unknown level"):
        sample.proportion("g", level="q")


def test_tables_print_and_keep_text_as_text(df):
    table = sy.Sample(df.with_columns(n=pl.lit("<script>"))).mean(["y", "x"], by="n")
    assert "<script>" in repr(table) and "<script>" not in table._repr_html_()
    assert table.to_pandas().columns[:6].tolist() == ["variable", "by_n", "estimate", "se", "lower", "upper"]


def test_pandas_types_give_the_same_results(df):
    other = pd.DataFrame(df.to_dict(as_series=False), index=np.arange(240)[::-1] % 100)
    other = other.astype({"g": "category", "k": "Int64", "gaps": "Float64", "r": "boolean", "dom": object})

    def run(frame):
        fit = sy.Sample(frame, weight="d", strata=["g", "k"], respondent="r").adjust_nonresponse(by="dom")
        return fit, fit.mean(
            "gaps", by=["g", "k"], variance=sy.Replication("bootstrap", count=20)
        ).to_polars()

    assert run(other)[1].equals(run(df)[1])
    assert run(other)[0].to_frame().index.equals(other.index)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda df: sy.Sample(df, weight="dd"), "Did you mean 'd'"),
        (lambda df: sy.Sample(df.with_columns(pl.col("d") - 5), weight="d"), "negative in rows"),
        (lambda df: sy.Sample(df, weight="gaps"), "'gaps' is missing"),
        (lambda df: sy.Sample(df, strata="gaps"), "'gaps' is missing"),
        (lambda df: sy.Sample(df, fpc="x"), "varies within one stratum"),
        (lambda df: sy.Sample(df, fpc="N1"), "240 units were sampled"),
        (lambda df: sy.Sample(df, respondent="k"), "no meaning: 2"),
        (lambda df: sy.Sample(df[:0]), "no rows"),
        (lambda df: sy.Sample(df.to_dict()), "pandas or polars"),
        (lambda df: sy.Sample(df).total("g"), "must hold numbers"),
        (lambda df: sy.Sample(df.with_columns(y=1 / (pl.col("k") - 1))).total("y"), "infinite"),
        (lambda df: sy.Sample(df).total("y", variance="linearisation"), "Did you mean 'linearization'"),
        (lambda df: sy.Sample(df).total("y", variance="brr"), "two clusters"),
        (lambda df: sy.Sample(df).quantile("y", 50), "between 0 and 1"),
        (lambda df: sy.Sample(df).adjust_nonresponse().adjust_nonresponse(), "once"),
    ],
)
def test_bad_input_is_named(df, call, message):
    with pytest.raises(sy.SteelyardError, match=message):
        call(df)


def test_a_calibrated_quantile_lies_between_two_respondents(df):
    fit = sy.Sample(df, weight="d").calibrate(sy.Targets(size=2000, quantiles={"z": {0.5: 5.1}}))
    median = fit.quantile("z", 0.5)
    assert median.lower <= 5.1 < median.upper == df.filter(pl.col("z") > 5.1)["z"].min()


def test_a_quantile_beyond_the_respondents_has_no_interval(df):
    inside, beyond = sy.Sample(df[:50]).quantile("y", [0.9, 0.99]).rows()
    assert inside["lower"] < inside["upper"] and np.isnan(beyond["upper"]) and "too few" in beyond["note"]


def test_a_domain_of_huge_values_does_not_drown_the_next():
    df = pl.DataFrame({"g": list("aabbb"), "y": [1e15, 3e15, 0.1, 0.2, 0.4]})
    assert_allclose(sy.Sample(df).gini("y", by="g").estimate, [0.25, 2 / 7])
