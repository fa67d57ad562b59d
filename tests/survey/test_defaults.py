"""Inputs on which a default could give a wrong figure, with the right ones."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from made_up import STATUS, near_targets, survey
from numpy.testing import assert_allclose

import steelyard as sy

METHODS = ["dirichlet", "linear", "raking"]
GIANT = pl.DataFrame(
    {
        "h": [1, 1, 1, 1, 2, 2],
        "N": [40, 40, 40, 40, 2, 2],
        "x": [1, 2, 3, 4, 5, 5],
        "y": [1, 2, 3, 4, 500, None],
        "r": [1, 1, 1, 1, 1, 0],
    }
)


@pytest.mark.parametrize("method", METHODS)
def test_a_giant_stands_for_the_giant_that_did_not_respond(method):
    sample, targets = (
        sy.Sample(GIANT, strata="h", fpc="N", respondent="r"),
        sy.Targets(size=42, totals={"x": 110}),
    )
    fit = sample.calibrate(targets, method=method)
    assert fit.total("y").estimate == pytest.approx(1100)
    assert "within each stratum" in fit.notes[0]
    assert_allclose(fit.weights, sample.adjust_nonresponse(by="h").calibrate(targets, method=method).weights)


def test_one_step_calibration_is_there_on_request():
    sample, targets = (
        sy.Sample(GIANT, strata="h", fpc="N", respondent="r"),
        sy.Targets(size=42, totals={"x": 110}),
    )
    fit = sample.calibrate(targets, method="linear", one_step=True)
    alone = sy.Sample(GIANT[:5].with_columns(w=pl.Series([10, 10, 10, 10, 1])), weight="w")
    assert_allclose(fit.weights[:5], alone.calibrate(targets, method="linear").weights)
    assert [step.name for step in fit.steps] == ["calibration"]
    with pytest.raises(sy.SteelyardError, match="already adjusted"):
        sample.adjust_nonresponse().calibrate(targets, one_step=True)


def test_with_no_step_at_all_the_nonrespondents_weight_is_kept():
    df = pl.DataFrame({"w": 10, "y": [4, 6, None, None], "r": [1, 1, 0, 0]})
    sample = sy.Sample(df, weight="w", respondent="r")
    assert sample.total("y").estimate == 200
    assert sample.to_frame()["final_weight"].to_list() == [20, 20, 0, 0]
    assert sample.trim(upper=25).weights.sum() == pytest.approx(40)
    assert sample.total("y").se == sample.adjust_nonresponse().total("y").se
    assert [step.name for step in sample.adjust_nonresponse().steps] == ["nonresponse"]


def test_certainty_units_are_a_class_of_their_own():
    df = GIANT.with_columns(w=pl.Series([10, 10, 10, 10, 1, 1]), big=pl.col("h") == 2)
    sample = sy.Sample(df, weight="w", certainty="big", respondent="r")
    assert sample.total("y").estimate == 1100
    silent = sy.Sample(df.with_columns(r=~pl.col("big")), weight="w", certainty="big", respondent="r")
    assert silent.weights.sum() == 42 and "no certainty unit responded" in silent.notes[0]


def test_a_stratum_with_no_respondents_needs_a_choice():
    sample = sy.Sample(GIANT.with_columns(r=pl.col("h") == 1), strata="h", fpc="N", respondent="r")
    with pytest.raises(sy.SteelyardError, match="no respondents: h 2"):
        sample.total("y")
    assert sample.response_rates()["rr1"][0] == pytest.approx(4 / 6) and "h 2" in repr(sample)
    assert sample.adjust_nonresponse(by="h", min_respondents=1).weights.sum() == pytest.approx(42)


def test_a_total_with_blanks_is_refused():
    sample = sy.Sample(pl.DataFrame({"w": 10, "y": [4, 6, None, None], "x": [1, None, 3, 4]}), weight="w")
    for by in (None, "w"):
        with pytest.raises(sy.SteelyardError, match=r"'y' is blank for 2 .*rows 3, 4.*50% of the weight"):
            sample.total("y", by=by)
    assert sample.total("y", missing="skip").estimate == 100
    assert sample.ratio("y", "x").estimate == 4
    with pytest.raises(sy.SteelyardError, match="blank"):
        sample.mean("y", missing="refuse")


@pytest.mark.parametrize("scale", [1, 1e5])
def test_the_design_effect_takes_no_sampling_fraction_from_the_weights(scale):
    df = pl.DataFrame({"w": scale * np.array([0.5, 0.5, 1, 2, 1.01]), "y": [1, 2, 3, 4, 9]})
    assert sy.Sample(df, weight="w").mean("y", variance="linearization").deff == pytest.approx(
        0.885, abs=5e-4
    )


@pytest.mark.parametrize("weight", [0.5, 1, 1.1, 4])
def test_a_simple_random_sample_has_the_design_effect_1(weight):
    sample = sy.Sample(survey().with_columns(w=weight, N=960), weight="w", fpc="N")
    assert sample.mean("y", variance="linearization").deff == pytest.approx(1)


def test_margins_that_sum_to_100_are_counts_only_if_the_weights_agree():
    df, counts = pl.DataFrame({"g": list("abcc"), "w": 250, "few": 30}), {"g": {"a": 50, "b": 30, "c": 20}}
    for targets in (sy.Targets(counts=counts), sy.Targets(counts=counts).replace(covers="frame")):
        with pytest.raises(sy.SteelyardError, match="`size`"):
            sy.Sample(df, weight="w").calibrate(targets)
    for weight, size, total in (("few", None, 100), ("w", 100, 100), ("w", 1000, 1000)):
        fit = sy.Sample(df, weight=weight).calibrate(sy.Targets(size=size, counts=counts))
        assert_allclose(fit.weights, np.array([0.5, 0.3, 0.1, 0.1]) * total)
    with pytest.raises(sy.SteelyardError, match="`size`"):
        sy.Sample(df, weight="w").calibrate(sy.Targets(counts={"g": {"a": 33.3, "b": 33.3, "c": 33.3}}))


def test_a_list_includes_the_ineligible_units_only_if_its_size_says_so():
    sample = sy.Sample(pl.DataFrame({"w": 10, "s": list("RRRI")}), weight="w", respondent="s", status=STATUS)
    whole, cleaned = (pl.DataFrame({"id": range(size)}) for size in (40, 30))
    assert_allclose(sample.calibrate(sy.Targets.from_frame(whole)).weights, [10, 10, 10, 0])
    with pytest.raises(sy.SteelyardError, match=r"covers=.*30 units.*sum to 40"):
        sample.calibrate(sy.Targets.from_frame(cleaned))
    assert_allclose(
        sample.calibrate(sy.Targets.from_frame(cleaned, covers="eligible")).weights, [10, 10, 10, 0]
    )


def test_a_class_counts_unknown_eligibility_as_the_response_rates_do():
    sample = sy.Sample(pl.DataFrame({"s": list("RRUU")}), respondent="s", status=STATUS).adjust_nonresponse()
    assert sample.classes()["response_rate"][0] == sample.response_rates()["rr1"][1] == 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("origin", [20240100, -3e9])
def test_a_column_far_from_zero_is_calibrated_like_one_near_it(method, origin):
    def fit(origin, mean=11.5):
        df = pl.DataFrame({"x": origin + np.arange(1.0, 21), "w": 5, "y": np.arange(20.0) ** 2})
        return sy.Sample(df, weight="w").calibrate(
            sy.Targets(size=100, totals={"x": 100 * (origin + mean)}), method=method
        )

    far, near = fit(origin), fit(0)
    assert_allclose(far.weights, near.weights, rtol=1e-6)
    assert_allclose(far.trim(upper=6).weights, near.trim(upper=6).weights, rtol=1e-6)
    assert far.total("y").se == pytest.approx(near.total("y").se, rel=1e-6)
    sizes, totals = np.array([far.balance()["before"], far.balance()["after"]]).T
    assert_allclose(totals / sizes - origin, [10.5, 11.5], rtol=1e-6)
    with pytest.raises(sy.SteelyardError, match="infeasible"):
        fit(origin, mean=21)


def test_a_rough_dirichlet_mean_comes_with_its_error():
    rough = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        df = pl.DataFrame({name: rng.lognormal(0, 1, 7) for name in ("d", "a", "b", "c")})
        moved = df["d"].to_numpy() * rng.lognormal(0, 0.3, 7)
        targets = sy.Targets(size=moved.sum(), totals={name: moved @ df[name].to_numpy() for name in "abc"})
        fit = sy.Sample(df, weight="d").calibrate(targets)
        told = any("exact Dirichlet mean" in note for note in fit.notes)
        assert told == (fit.steps[0].result.error > 0.01)
        rough += told
    assert rough


@pytest.mark.parametrize("frame", [pl.DataFrame, lambda df: pd.DataFrame(df.to_dict(as_series=False))])
def test_samples_and_results_can_be_pickled_after_use(frame):
    df = survey()
    sample = sy.Sample(frame(df), weight="d", strata="h", cluster="psu", respondent="s", status=STATUS)
    fit = sample.adjust_nonresponse(by="g").calibrate(near_targets(df)).trim(upper=18)
    with ThreadPoolExecutor(1) as pool:
        methods = ["robust", sy.Replication("bootstrap", count=5, executor=pool)]
        for table in [fit.mean("y", by="dom", variance=method) for method in methods]:
            copy = pickle.loads(pickle.dumps(table))
            assert repr(copy) == repr(table)
            assert copy.difference("v", "w").se == table.difference("v", "w").se
    assert pickle.loads(pickle.dumps(fit)).total("y").se == fit.total("y").se


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(
    "frame",
    [
        lambda a: pd.DataFrame(a.T, columns=["w", "y", "g", "r1", "r2"], copy=False),
        lambda a: pd.DataFrame(dict(zip(["w", "y", "g", "r1", "r2"], a)), copy=False),
        lambda a: pl.DataFrame(dict(zip(["w", "y", "g", "r1", "r2"], a))),
    ],
)
def test_editing_the_array_under_a_frame_changes_nothing(frame, rows):
    array = np.array([[2.0, 2, 2, 2], [1, 2, 3, 4], [1, 1, 2, 2], [3, 1, 3, 1], [1, 3, 1, 3]])[
        :, :rows
    ].copy()

    def sample(df):
        return sy.Sample(df, weight="w", replicates=sy.ReplicateWeights.from_frame(df, "r", method="brr"))

    expected, made = repr(sample(frame(array.copy())).total("y", by="g")), sample(frame(array))
    array += 7
    assert repr(made.total("y", by="g")) == expected


def test_every_column_of_figures_is_an_attribute():
    sample = sy.Sample(survey(), weight="d")
    one, several = sample.quantile("y", 0.5), sample.mean("y", by="dom")
    for name in ("estimate", "se", "lower", "upper", "cv", "df", "deff", "n", "missing"):
        assert getattr(one, name) == one[name][0] and getattr(several, name) is several[name]
    assert one.share == 0.5 and one.cv == one.se / one.estimate
    assert sample.weight_summary().effective_n[0] > 0 and not hasattr(one, "variance_ratio")


@pytest.mark.parametrize("dtype", ["Float32", "float32", pd.CategoricalDtype(np.float32([0.1, 0.2]))])
def test_a_single_precision_level_matches(dtype):
    df = pd.DataFrame({"g": pd.Series(np.float32([0.1, 0.1, 0.2])).astype(dtype)})
    assert_allclose(sy.Sample(df).calibrate(sy.Targets(counts={"g": {0.1: 6, 0.2: 5}})).weights, [3, 3, 5])


def test_rows_with_a_blank_weight_can_be_given_none():
    df = pl.DataFrame({"w": [10, None, 10, 10], "y": [1, 2, 3, 5]})
    with pytest.raises(sy.SteelyardError, match=r'row 2.*missing_weight="skip"'):
        sy.Sample(df, weight="w")
    assert sy.Sample(df, weight="w", missing_weight="skip").mean("y").estimate == 3


@pytest.mark.parametrize(
    "design",
    [
        {"strata": "h"},
        {"strata": "h", "cluster": "psu"},
        {"strata": "h", "cluster": "psu", "fpc": ["N1", "N2"]},
    ],
)
@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife"])
def test_rows_outside_the_subsample_may_have_a_blank_design(design, variance):
    df = survey()
    longer = pl.concat([df, df.select("y", "r").head(3)], how="diagonal")
    samples = [
        sy.Sample(part, weight="d", missing_weight="skip", respondent="r", **design) for part in (df, longer)
    ]
    expected, found = (sample.mean("y", variance=variance) for sample in samples)
    assert_allclose([found.estimate, found.se, found.upper], [expected.estimate, expected.se, expected.upper])
