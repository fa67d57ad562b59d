"""The treatment of influential units. Its gain on real populations is in benchmarks/winsorize.py."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import steelyard as sy
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.weighting import influential
from steelyard.numerics.weighting.huber import POWER, huber


def firms(count=60, seed=0, **values):
    """Each stands for 20. Sales follow size, but for any {row: value} given under a column's name."""
    rng = np.random.default_rng(seed)
    x = rng.gamma(4, 25, count)
    y = 2 * x + np.sqrt(x) * rng.uniform(-2, 2, count)
    for row, value in values.get("y", {}).items():
        y[row] = value
    return pl.DataFrame(
        {"x": x, "y": y, "w": 20.0, "g": np.arange(count) % 3, "id": [f"F{i}" for i in range(count)]}
    )


def weighted(df, **design):
    targets = sy.Targets(size=df["w"].sum(), totals={"x": 1.02 * (df["w"] * df["x"]).sum()})
    return sy.Sample(df, weight="w", **design).calibrate(targets, method="linear")


def after(fit):
    return fit.to_frame()["y_winsorized"].to_numpy()


JUMPER = firms(y={7: 3000})


def test_a_jumper_is_lowered_and_listed_and_the_original_stays():
    plain = weighted(JUMPER)
    fit = plain.winsorize("y", id="id")
    (unit,) = fit.treated().rows()
    assert (unit["id"], unit["row"], unit["before"], unit["reason"]) == ("F7", 8, 3000, "influential")
    assert unit["prediction"] == pytest.approx(2 * JUMPER["x"][7], rel=0.05)
    # It counts once in full, and for the others as its prediction and 0.4 root n robust standard deviations.
    for_others = (unit["after"] * unit["weight"] - 3000) / (unit["weight"] - 1)
    assert for_others - unit["prediction"] == pytest.approx(0.4 * 60**0.5 * 1.4826 * 10, rel=0.3)
    assert fit.total("y").estimate - plain.total("y").estimate == pytest.approx(unit["effect"])
    assert_allclose(fit.weights, plain.weights)
    assert fit.weight_summary()["step"] == ["design", "calibration"]
    assert fit.to_frame()["y"].equals(JUMPER["y"]) and fit.weights @ after(fit) == pytest.approx(
        fit.total("y").estimate
    )
    assert fit.total("y", by="g").estimate.sum() == pytest.approx(fit.total("y").estimate)
    assert pickle.loads(pickle.dumps(fit)).total("y").se == fit.total("y").se


def test_both_tails_and_negative_values_are_treated_alike():
    df = firms(y={7: 3000, 9: -2500})
    fit, mirror = (weighted(each).winsorize("y") for each in (df, df.with_columns(-pl.col("y"))))
    assert sorted(np.sign(fit.treated()["effect"])) == [-1, 1]
    assert_allclose(after(mirror), -after(fit))
    assert mirror.total("y").lower == pytest.approx(-fit.total("y").upper)


def test_order_and_scale_change_nothing():
    df = firms(y={7: 3000, 9: 900})
    order = np.random.default_rng(1).permutation(60)
    for by in (None, "g"):
        moved = weighted(df[order].with_columns(pl.col("x") * 1e6, pl.col("y") * 1e-3)).winsorize("y", by=by)
        assert_allclose(after(moved), 1e-3 * after(weighted(df).winsorize("y", by=by))[order], rtol=1e-7)


def test_a_large_clean_sample_a_census_and_a_take_all_unit_are_left_alone():
    census = sy.Sample(JUMPER.with_columns(N=60), fpc="N")
    certain = JUMPER.with_columns(w=pl.when(pl.col("y") == 3000).then(1.0).otherwise(20.0))
    for sample in (weighted(firms(2000)), census, sy.Sample(certain, weight="w")):
        fit = sample.winsorize("y")
        assert not len(fit.treated())
        assert fit.total("y").upper == sample.total("y").upper


def test_a_column_that_is_mostly_zero_or_tied_is_not_flattened():
    rare = firms(200).with_columns(y=(pl.int_range(200) % 8 == 0) * pl.col("x"))
    tied = firms(200).with_columns(y=pl.col("x") * (1 + 0.3 * (pl.int_range(200) % 5 == 0)))
    for df in (rare, tied):
        sample = weighted(df)
        plain = sample.total("y")
        assert abs(sample.winsorize("y").total("y").estimate - plain.estimate) < 0.6 * plain.se


def test_cut_offs_take_the_form_of_kokic_and_bell():
    df = pl.DataFrame({"y": [10.0, 12, 500, -80, 11], "w": [10.0, 10, 5, 4, 10]})
    fit = sy.Sample(df, weight="w").winsorize("y", cutoff={"y": 100}, lower_cutoff=0)
    assert_allclose(after(fit), [10, 12, 100 + 400 / 5, -80 / 4, 11])
    assert fit.treated()["reason"] == ["beyond the cut-off"] * 2


def test_a_named_unit_represents_only_itself():
    df = pl.DataFrame({"y": [10.0, 10, 500, 10, 10], "w": 10.0, "alone": [None, 0, 1, None, 0]})
    fit = sy.Sample(df, weight="w").winsorize("y", self_representing="alone", automatic=False)
    assert fit.total("y").estimate == pytest.approx(500 + 49 * 10, rel=1e-3)


def test_by_protects_a_small_domain():
    df = firms(600, y={3: 450}).with_columns(g=pl.int_range(600) < 12)
    assert not len(weighted(df).winsorize("y").treated().to_polars().filter(pl.col("effect").abs() > 3500))
    overall, protected = (weighted(df).winsorize("y", by=by) for by in (None, "g"))
    assert after(protected)[3] < after(overall)[3] - 30
    assert protected.total("y", by="g").estimate.sum() == pytest.approx(protected.total("y").estimate)


def test_many_domains_do_not_bias_the_total():
    rng = np.random.default_rng(2)
    df = firms(3000).with_columns(y=pl.col("x") * rng.lognormal(0, 0.8, 3000), g=pl.int_range(3000) % 150)
    plain = weighted(df).total("y")
    assert 0 < plain.estimate - weighted(df).winsorize("y", by="g").total("y").estimate < 0.6 * plain.se


def test_last_periods_value_clears_a_unit_that_was_always_large():
    df = JUMPER.with_columns(last=pl.col("y") * np.random.default_rng(0).uniform(0.97, 1.03, 60))
    assert after(weighted(df).winsorize("y", using="last"))[7] > 2800


@pytest.mark.parametrize("row", [4, int(firms()["x"].arg_max())])
def test_an_error_of_units_is_flagged(row):
    df = firms(y={row: 1000 * firms()["y"][row]})
    with pytest.warns(sy.SteelyardWarning, match=f"in row {row + 1}: a likely error of units"):
        fit = weighted(df).winsorize("y")
    assert (fit.treated()["row"][0], fit.treated()["reason"][0]) == (row + 1, "likely error of units")


@pytest.mark.parametrize("variance", ["robust", "linearization", "jackknife", "bootstrap", "posterior"])
def test_the_uncertainty_lies_between_that_of_the_treated_and_the_original_values(variance):
    plain = weighted(JUMPER)
    fit = plain.winsorize("y")
    naive = weighted(JUMPER.with_columns(y=after(fit))).total("y", variance=variance)
    total, original = fit.total("y", variance=variance), plain.total("y", variance=variance)
    assert total.se == pytest.approx(((naive.se**2 + original.se**2) / 2) ** 0.5)
    assert total.upper == pytest.approx(original.upper) and total.lower < total.estimate


def test_other_estimands_and_the_covariance_use_the_treated_values():
    fit = weighted(JUMPER).winsorize("y")
    same = weighted(JUMPER.with_columns(y=after(fit)))
    for estimate in (
        lambda each: each.mean(["y", "x"], by="g"),
        lambda each: each.ratio("x", "y", by="g"),
        lambda each: each.quantile("y", [0.5, 0.9], by="g"),
        lambda each: each.gini("y", by="g"),
    ):
        table = estimate(fit)
        assert_allclose(table.estimate, estimate(same).estimate)
        assert_allclose(np.diag(table.covariance), table.se**2)


def test_strata_stand_in_for_size():
    df = firms(90).with_columns(
        y=10.0 ** pl.col("g") * (1 + pl.col("x") / 400), w=100 / 5.0 ** pl.col("g"), c=pl.int_range(90) % 2
    )
    df[0, "y"] = 90
    sample = sy.Sample(df, weight="w", strata="g")
    for each in (sample, sample.calibrate(sy.Targets(counts={"c": {0: 1900, 1: 1820}}))):
        assert each.winsorize("y").treated()["row"].tolist() == [1]


def test_blanks_and_nonrespondents_stay_as_they_are():
    df = JUMPER.with_columns(y=pl.when(pl.int_range(60) >= 4).then("y"), r=pl.int_range(60) >= 2)
    fit = weighted(df, respondent="r").winsorize("y", by="g")
    assert np.isnan(after(fit)[:4]).all() and after(fit)[7] < 600


def test_the_report_names_no_unit_or_value():
    fit = weighted(JUMPER).winsorize("y", id="id")
    page = fit.report(estimates=fit.total("y"))
    assert "conditional bias" in page and "F7" not in page and "3,000" not in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"y": "x"}, "calibrated to"),
        ({"y": "id"}, "id"),
        ({"y": "y", "using": "y"}, "predict itself"),
        ({"y": "y", "cutoff": {"z": 1}}, "'z'"),
        ({"y": "y", "cutoff": 1, "lower_cutoff": 2}, "above its upper"),
        ({"y": "y", "automatic": False}, "cut-offs"),
        ({"y": "y", "self_representing": "id"}, "true and false"),
    ],
)
def test_bad_requests_name_their_cause(options, words):
    with pytest.raises(sy.SteelyardError, match=words):
        weighted(JUMPER).winsorize(**options)


def test_the_fit_minimises_hubers_loss():
    x, y = JUMPER["x"].to_numpy(), JUMPER["y"].to_numpy()
    terms = np.array([np.ones(60), x])
    fit = huber(ConstraintMatrix(terms), y, np.ones(60, bool), x, lambda fit: False, disjoint=False)
    assert_allclose(fit.deviation, 1.4826 * np.median(np.abs(y - fit.fitted) / x**POWER) * x**POWER)
    best = optimize.least_squares(lambda b: (y - b @ terms) / fit.deviation, [0, 2], loss="huber", f_scale=2)
    assert np.abs((best.x @ terms - fit.fitted) / fit.deviation).max() < 0.02


def test_the_threshold_and_its_guards():
    spread = np.ones(25)
    assert influential.overall_threshold(np.append(9, np.zeros(24)), spread) == pytest.approx(0.4 * 5)
    assert influential.overall_threshold(np.append([9] * 4, np.zeros(21)), spread) == pytest.approx(
        9 - 1.5 * 9 / 4
    )
    assert influential.overall_threshold(np.append([9, -9] * 2, [5, -5] * 3 + [0] * 15), spread) == 5


def test_it_cuts_the_error_where_there_are_jumpers_and_costs_little_where_there_are_none():
    population = (
        firms(4000)
        .drop("w", "id")
        .with_columns(jumping=pl.col("y") * (1 + 8 * (pl.int_range(4000) % 100 == 0)))
    )
    targets, ys = sy.Targets.from_frame(population, totals="x"), ["jumping", "y"]
    recipes = {"plain": lambda sample: sample.calibrate(targets, method="linear")}
    recipes["treated"] = lambda sample: recipes["plain"](sample).winsorize(ys)
    table = sy.simulate(population, sy.Plan(80), recipes, ys, samples=300, workers=1)
    plain, treated = table.errors.reshape(2, 2, -1) ** 2
    for ours, theirs, factor in zip(treated, plain, (0.95, 1.04)):
        gap = ours - factor**2 * theirs
        assert gap.mean() < -2 * gap.std() / 300**0.5


def test_replicates_see_the_original_values_through_a_later_imputation():
    sample = weighted(JUMPER.with_columns(y=pl.when(pl.int_range(60) >= 2).then("y")))
    fit = sample.winsorize("y").impute("y", using="x")
    assert fit.total("y", variance="jackknife").se == pytest.approx(
        fit.total("y", variance="linearization").se, rel=0.1
    )
