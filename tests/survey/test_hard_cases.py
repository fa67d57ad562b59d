"""Small inputs that have broken other weighting tools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import steelyard as sy
from steelyard import SteelyardError

METHODS = {"dirichlet": {}, "linear": {}, "raking": {}, "logit": {"bounds": (0.01, 100)}}
STATUS = {"R": "respondent", "NR": "nonrespondent", "I": "ineligible", "U": "unknown"}


@pytest.fixture(params=[pl.DataFrame, pd.DataFrame], ids=["polars", "pandas"])
def make(request):
    def make(d=10, options=None, **columns):
        rows = len(next(iter(columns.values())))
        return sy.Sample(
            request.param({"d": np.broadcast_to(d, rows).copy(), **columns}), weight="d", **options or {}
        )

    return make


@pytest.fixture(params=METHODS)
def how(request):
    return {"method": request.param, **METHODS[request.param]}


def x_total(total):
    return sy.Targets(size=30, totals={"x": total})


def close(fit, expected):
    np.testing.assert_allclose(fit.weights, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("counts", [{"A": 60, "B": 40}, {"B": 40, "A": 60}, {" a": 60, "b ": 40, "C": 0}])
def test_targets_match_by_name(make, how, counts):
    close(make(g=["B", "A", "A"]).calibrate(sy.Targets(counts={"g": counts}), **how), [40, 30, 30])


def test_raking_starts_from_the_design_weights(make):
    sample = make([1, 3, 4, 4, 4], g=list("AAABB"), h=list("uuvuv"))
    targets = sy.Targets(counts={"g": {"A": 60, "B": 40}, "h": {"u": 50, "v": 50}})
    close(sample.calibrate(targets, method="raking"), [7.5, 22.5, 30, 20, 20])


def test_rare_levels_are_neither_merged_nor_capped(make, how):
    fit = make(g=["A"] * 98 + ["B", "C"]).calibrate(
        sy.Targets(counts={"g": {"A": 900, "B": 30, "C": 70}}), **how
    )
    close(fit, [900 / 98] * 98 + [30, 70])


@pytest.mark.parametrize(
    ("levels", "counts"), [("AAB", {"A": 50, "B": 30, "C": 20}), ("ABC", {"A": 60, "B": 40})]
)
def test_a_level_on_one_side_only_is_named(make, how, levels, counts):
    with pytest.raises(SteelyardError, match="'C'"):
        make(g=list(levels)).calibrate(sy.Targets(counts={"g": counts}), **how)


def test_margins_that_disagree_are_rescaled_only_on_request():
    counts = {"g": {"A": 120, "B": 80}, "h": {"u": 100, "v": 101}}
    with pytest.raises(SteelyardError, match=r"201.*200"):
        sy.Targets(counts=counts)
    assert sy.Targets(counts=counts, rescale=True).counts["h"]["u"] == pytest.approx(100 * 200 / 201)


@pytest.mark.parametrize("figures", [(0.7, 0.2, 0.1), (70, 20, 10)])
def test_shares_and_percentages(make, how, figures):
    targets = sy.Targets(size=1000, counts={"g": dict(zip("ABC", figures))})
    close(make(g=list("ABC")).calibrate(targets, **how), [700, 200, 100])


def test_shares_must_sum_to_one():
    with pytest.raises(SteelyardError, match=r"1\.1"):
        sy.Targets(size=1000, counts={"g": {"A": 0.7, "B": 0.2, "C": 0.2}})


def test_numbers_match_their_text(make):
    targets = sy.Targets(counts={"sex": {"1": 60, "2": 40}, "area": {"1": 70, "2": 30}})
    close(
        make(sex=[1, 1, 2, 2], area=[1.0, 2.0, 1.0, 2.0]).calibrate(targets, method="raking"),
        [42, 18, 28, 12],
    )


@pytest.mark.parametrize(("value", "word"), [(None, "missing"), (np.inf, "infinite")])
def test_a_bad_value_is_located(make, how, value, word):
    with pytest.raises(SteelyardError, match=f"'x' is {word} in row 2"):
        make(x=[1.0, value, 3.0]).calibrate(x_total(66), **how)


def test_unmapped_status_codes_are_listed(make):
    with pytest.raises(SteelyardError, match="'Refused', blank"):
        make(options={"respondent": "s", "status": STATUS}, s=["R", "R", "NR", "Refused", None])


def test_an_empty_class_never_loses_its_weight(make):
    sample = make(options={"respondent": "r"}, g=list("AABC"), r=[1, 0, 0, 1])
    with pytest.raises(SteelyardError, match="no respondents: g B"):
        sample.adjust_nonresponse(by="g")
    merged = sample.adjust_nonresponse(by="g", min_respondents=1)
    close(merged, [30, 0, 0, 10])
    assert "g A + g B" in merged.notes[0]


def test_linear_calibration_goes_beyond_the_data_only_when_told(make):
    with pytest.warns(sy.SteelyardWarning):
        close(make(x=[1, 2, 3]).calibrate(x_total(120), method="linear", bounds=(-9, None)), [-20, 10, 40])


@pytest.mark.parametrize("method", METHODS)
def test_a_mean_beyond_the_data(make, method):
    with pytest.raises(
        SteelyardError, match=r"mean would be 4, but can only lie between (1 and 3|1.01 and 2.99)"
    ):
        make(x=[1, 2, 3]).calibrate(x_total(120), method=method, **METHODS[method])


@pytest.mark.parametrize("method", METHODS)
def test_ratio_bounds_that_overshoot_the_size(make, method):
    with pytest.raises(SteelyardError, match=r"sum of the weights can only lie between 60 and 150"):
        make(x=[1, 2, 3]).calibrate(x_total(66), method=method, bounds=(2, 5))


@pytest.mark.parametrize("method", ["dirichlet", "linear", "raking"])
def test_a_bound_that_only_just_works(make, method):
    fit = make(x=[1, 2, 3]).calibrate(x_total(66), method=method, weight_bounds=(0, 12))
    close(fit, [6, 12, 12])
    assert fit.weights.max() <= 12


@pytest.mark.parametrize("method", METHODS)
def test_a_bound_that_is_too_tight_says_what_would_do(make, method):
    with pytest.raises(SteelyardError, match=r"would do: weights of at most 12\."):
        make(x=[1, 2, 3]).calibrate(x_total(66), method=method, weight_bounds=(0, 11))


def test_negative_weights_come_with_a_warning(make):
    with pytest.warns(sy.SteelyardWarning, match=r"bounds.*dirichlet"):
        close(make(x=[1, 2, 3]).calibrate(x_total(84), method="linear"), [-2, 10, 22])


def test_steps_change_neither_the_sample_nor_the_frame():
    df = pd.DataFrame({"x": [1, 2, 3], "d": 10.0})
    before, sample = df.copy(), sy.Sample(df, weight="d")
    close(sample.calibrate(x_total(66), method="linear"), [7, 10, 13])
    close(sample.calibrate(x_total(60), method="linear"), [10, 10, 10])
    sample.weights[:] = 0
    close(sample, [10, 10, 10])
    pd.testing.assert_frame_equal(df, before)


def test_ineligible_and_unknown_units(make, how):
    sample = make(
        options={"respondent": "s", "status": STATUS}, s=["R", "R", "R", "NR", "I", "U"], y=[1.0] * 6
    )
    adjusted = sample.adjust_nonresponse()
    close(adjusted, [16, 16, 16, 0, 0, 0])
    rates = next(sample.response_rates().rows())
    assert [rates[name] for name in ("rr1", "rr3", "rr5")] == pytest.approx([0.6, 0.625, 0.75])

    fit = adjusted.calibrate(sy.Targets.from_frame(pl.DataFrame({"id": range(60)})), **how)
    np.testing.assert_allclose(fit.steps[-1].weights, [16, 16, 16, 0, 12, 0], rtol=1e-4)
    assert fit.total("y").estimate == pytest.approx(48, rel=1e-4)
    with pytest.raises(SteelyardError, match="which population"):
        adjusted.calibrate(sy.Targets(size=60), **how)
    close(adjusted.calibrate(sy.Targets(size=60, covers="eligible"), **how), [20, 20, 20, 0, 0, 0])


@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife", "bootstrap", "brr"])
def test_a_census_with_nonrespondents_has_an_error(make, how, variance):
    sample = make(
        1, {"respondent": "r", "fpc": "N"}, y=[1.0, 4, 9, 16, 25, 36], r=[1, 1, 0, 1, 0, 1], N=[6] * 6
    )
    fit = sample.adjust_nonresponse().calibrate(sy.Targets(size=6), **how)
    total = fit.total("y", variance=variance)
    assert total.se > 10 and total.lower < total.estimate < total.upper


def test_a_domain_keeps_the_other_rows_in_the_design(make):
    table = make(y=[10, 20, 5, 5], g=list("AABB")).total("y", by="g", variance="linearization")
    assert (table.estimate[0], table.se[0]) == pytest.approx((300, 191.49), abs=0.005)


@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife"])
def test_a_total_fixed_by_the_targets_has_no_error(make, how, variance):
    fit = make(g=list("AABB"), y=[1, 1, 5, 5]).calibrate(sy.Targets(counts={"g": {"A": 20, "B": 20}}), **how)
    total = fit.total("y", variance=variance)
    assert (total.estimate, total.se) == (pytest.approx(120), 0)


def test_a_lone_cluster_needs_a_rule(make):
    data = {"h": [1, 1, 2], "y": [10, 30, 100]}
    (row,) = make(5, {"strata": "h"}, **data).total("y").rows()
    assert row["estimate"] == 700 and np.isnan(row["se"]) and "lone_cluster" in row["note"]
    ruled = make(5, {"strata": "h", "lone_cluster": "certainty"}, **data)
    assert ruled.total("y", variance="linearization").se == pytest.approx(100)


def test_cluster_labels_restart_in_each_stratum(make):
    sample = make(1, {"strata": "h", "cluster": "c"}, h=[1, 1, 2, 2], c=[1, 2, 1, 2], y=[10, 30, 50, 90])
    (row,) = sample.total("y", variance="linearization").rows()
    assert (row["df"], row["se"]) == (2, pytest.approx(44.72, abs=0.005))


@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife", "bootstrap"])
@pytest.mark.parametrize("estimator", ["mean", "total", "gini"])
def test_a_domain_inside_one_cluster_has_no_interval(make, variance, estimator):
    sample = make(options={"cluster": "c"}, c=[1, 1, 2, 2, 3, 3], g=list("AABBBB"), y=[1, 2, 3, 5, 8, 13])
    inside, across = getattr(sample, estimator)("y", by="g", variance=variance).rows()
    assert np.isnan(inside["lower"]) and "one cluster" in inside["note"] and inside["estimate"] > 0
    assert across["lower"] < across["upper"]


@pytest.mark.parametrize("variance", ["robust", "linearization", "posterior", "bootstrap"])
def test_none_of_five(make, variance):
    table = make(g=["A"] * 5 + ["B"] * 4, y=[0] * 7 + [1, 1]).proportion("y", by="g", variance=variance)
    assert (table.lower[0], table.upper[0]) == (0, pytest.approx(0.52, abs=0.005))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "raking", "penalty": "x"},
        {"penalty": "x"},
        {"method": "linear", "cap": 3},
        {"method": "raking", "variant": "paper"},
        {"method": "logit"},
        {"variant": "papre"},
        {"cap": 1},
        {"bounds": (2, 1)},
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(make, options):
    with pytest.raises(SteelyardError):
        make(x=[1, 2, 3]).calibrate(x_total(66), **options)
