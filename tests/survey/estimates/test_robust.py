"""The robust method. The full comparison is benchmarks/intervals.py."""

import numpy as np
import polars as pl
import pytest
from made_up import skewed_population
from numpy.testing import assert_allclose
from scipy import stats

import steelyard as sy

POPULATION = skewed_population()
TARGETS = sy.Targets.from_frame(POPULATION, shape="x")
PLAN = sy.Plan(150, response=(0.4, 0.2), response_along="x")


def recipe(targets=TARGETS, **options):
    return lambda sample: sample.adjust_nonresponse(by="x", classes=5).calibrate(targets, **options)


def test_it_covers_where_the_textbook_interval_does_not():
    estimates = [lambda fit, v=v: fit.total("curved", variance=v) for v in ("robust", "linearization")]
    table = sy.simulate(
        POPULATION, PLAN, {"plain": recipe(shape=False, method="raking")}, estimates, samples=400
    )
    robust, textbook = table.rows()
    assert robust["coverage"] > 0.92 - 2 * robust["coverage_se"] and textbook["coverage"] < 0.8
    assert robust["score"] < textbook["score"]


def test_shape_cuts_the_error_and_the_interval_of_a_curved_variable_and_spares_a_straight_one():
    only_total = sy.Targets.from_frame(POPULATION, totals="x")
    recipes = {
        "linear": recipe(only_total, method="linear"),
        "frame": recipe(),
        "sample": recipe(only_total, shape="x"),
    }
    table = sy.simulate(POPULATION, PLAN, recipes, ["curved", "straight"], samples=250)
    linear, frame, sample = np.abs(table.errors).reshape(3, 2, -1)

    def below(ours, theirs, factor):
        gap = ours - factor * theirs
        return gap.mean() < -2 * gap.std() / len(gap) ** 0.5

    assert (
        below(frame[0], linear[0], 0.85)
        and below(sample[0], linear[0], 0.97)
        and below(frame[1], linear[1], 1.15)
    )
    assert table["length"][2] < 0.8 * table["length"][0]
    assert (table["coverage"] > 0.92 - 2 * table["coverage_se"]).all() and not table["failed"].any()


@pytest.mark.parametrize(
    "column", [lambda x: x, lambda x: -x, lambda x: (x - 2).clip(0).round(), lambda x: x > 2]
)
def test_shape_keeps_the_hard_targets_with_any_kind_of_column(column):
    population = POPULATION.with_columns(x=column(pl.col("x")) * 1.0)
    targets = sy.Targets.from_frame(population, counts="region", shape="x")
    fit = PLAN.sample(PLAN.draw(population, rng=1)).calibrate(targets)
    total = fit.total("x")
    assert (total.estimate, total.se) == (pytest.approx(population["x"].sum(), rel=1e-10), 0)
    assert total.lower == total.upper and fit.weight_summary()["min"][-1] > 0


def test_it_tends_to_linearisation():
    rng = np.random.default_rng(0)
    x = rng.normal(10, 2, 20_000)
    df = pl.DataFrame({"x": x, "y": x + rng.normal(size=20_000), "c": np.arange(20_000) // 10, "g": x > 11})
    for design in ({}, {"cluster": "c"}):
        fit = sy.Sample(df, **design).calibrate(sy.Targets(size=1e6, totals={"x": 1e7}))
        for estimate, by in ((fit.total, None), (fit.mean, "g")):
            robust, plain = estimate("y", by=by), estimate("y", by=by, variance="linearization")
            np.testing.assert_allclose(robust.upper - robust.lower, plain.upper - plain.lower, rtol=0.03)


def test_it_follows_a_change_of_sign_scale_and_origin():
    drawn = PLAN.draw(POPULATION, rng=2).with_columns(moved=7 - 1e6 * pl.col("curved"))
    fit = recipe()(PLAN.sample(drawn))
    plain, moved = fit.mean("curved"), fit.mean("moved")
    assert plain.upper - plain.estimate != pytest.approx(plain.estimate - plain.lower, rel=0.01)
    assert (moved.lower, moved.upper) == pytest.approx(
        (7 - 1e6 * plain.upper, 7 - 1e6 * plain.lower), rel=1e-8
    )


def test_a_rare_share_stays_inside_zero_and_one():
    drawn = PLAN.draw(POPULATION, rng=3).filter("responded").with_columns(rare=pl.int_range(pl.len()) == 5)
    fit = sy.Sample(drawn).calibrate(TARGETS)
    for table in (fit.proportion("rare"), fit.mean("rare"), fit.proportion("rare", level=False)):
        assert 0 < table.lower < table.estimate < table.upper < 1


@pytest.mark.parametrize("targets", [None, sy.Targets(size=1000)])
def test_a_simple_random_sample_is_plain(targets):
    sample = sy.Sample(pl.DataFrame({"y": [2.0, 4, 6, 8, 10]}))
    mean = (sample.calibrate(targets) if targets else sample).mean("y")
    assert (mean.se, mean.deff, mean.df) == pytest.approx((2**0.5, 1, 4))
    assert mean.upper == pytest.approx(6 + stats.t.ppf(0.975, 4) * 2**0.5)


def test_a_stratified_sample_is_plain_even_when_calibrated_to_its_strata():
    rng = np.random.default_rng(0)
    df = pl.DataFrame({"h": np.repeat([0, 1, 2], [3, 4, 6]), "y": rng.gamma(1, 1, 13)})
    sample = sy.Sample(df.with_columns(N=20 + 10 * pl.col("h")), strata="h", fpc="N")
    for each in (sample, sample.calibrate(sy.Targets(counts={"h": {0: 20, 1: 30, 2: 40}}))):
        for estimate, by in ((each.total, None), (each.mean, "h")):
            assert_allclose(estimate("y", by=by).se, estimate("y", by=by, variance="linearization").se)


def test_a_domains_mean_has_the_variance_of_its_own_sample():
    y, g = np.array([3.0, 9, 4, 1, 7, 7, 2, 30, 5]), np.array([0, 0, 0, 1, 1, 1, 1, 1, 1])
    table = sy.Sample(pl.DataFrame({"y": y, "g": g})).mean("y", by="g")
    assert_allclose(table.se, [stats.sem(y[g == each]) for each in (0, 1)])


def in_cells(y, cell):
    cells = dict.fromkeys(set(cell), 100)
    return sy.Sample(pl.DataFrame({"y": y, "cell": cell})).calibrate(sy.Targets(counts={"cell": cells}))


def test_respondents_alone_in_their_cells_add_variance():
    y = [5.0, 9, 1, 14, 7, 3, 12, 8, 2, 11]
    assert in_cells(y, list(range(10))).mean("y").se == pytest.approx(stats.sem(y))
    fit = in_cells([*y, 5.5], [*range(10), 0])
    assert fit.mean("y").se == pytest.approx(stats.sem(y), rel=0.15)
    assert fit.total("cell").se == 0


def test_a_respondent_alone_in_its_class_adds_variance():
    y = [5.0, 9, 1, 14, 7, 3, 12, 8, 2, 11]
    df = pl.DataFrame({"y": np.repeat(y, 10), "c": np.arange(100) // 10, "r": np.arange(100) % 10 == 0})
    mean = sy.Sample(df, respondent="r").adjust_nonresponse(by="c").mean("y")
    assert mean.se == pytest.approx(stats.sem(y), rel=0.02)


@pytest.mark.parametrize("between", [0, 3])
def test_many_thin_cells_give_a_true_error_and_cover(between):
    rng, samples = np.random.default_rng(1), 600
    cell = np.append(np.arange(40), rng.integers(40, size=25))
    means = between * rng.normal(size=40)
    ys = {f"y{index}": means[cell] + rng.normal(size=65) for index in range(samples)}
    fit = sy.Sample(pl.DataFrame(ys | {"cell": cell})).calibrate(
        sy.Targets(counts={"cell": dict.fromkeys(range(40), 100)})
    )
    table = fit.mean(list(ys))
    assert np.mean(table.se**2) ** 0.5 == pytest.approx((1 / np.bincount(cell)).sum() ** 0.5 / 40, rel=0.1)
    assert np.mean((table.lower < means.mean()) & (means.mean() < table.upper)) > 0.92


def with_a_giant(responds):
    """A take-all stratum of 12 firms, the largest 10 times the next, and 30 of 300 small ones."""
    rng = np.random.default_rng(3)
    x = np.concatenate([rng.gamma(2, 1, 300), rng.uniform(10, 20, 11), [200]])
    firms = pl.DataFrame({"x": x, "y": x * rng.gamma(25, 1 / 25, 312), "h": x >= 10, "g": np.arange(312) % 2})
    drawn = firms.tail(42).with_columns(
        N=pl.when("h").then(12).otherwise(300), r=(pl.col("x") < 200) | responds
    )
    sample = sy.Sample(drawn, strata="h", fpc="N", respondent="r")
    return sample.calibrate(
        sy.Targets.from_frame(firms, totals="x"), method="linear", bounds=(-np.inf, np.inf)
    )


def test_a_giant_that_did_not_respond_counts_in_the_standard_error():
    """Its own error has the standard deviation 40."""
    seen, missed = with_a_giant(True).total("y"), with_a_giant(False).total("y")
    assert missed.se**2 - seen.se**2 > 25**2


def test_a_target_with_an_error_keeps_just_that_error():
    drawn = PLAN.draw(POPULATION, rng=4)
    targets = sy.Targets(size=len(POPULATION), totals={"x": POPULATION["x"].sum()}, standard_errors={"x": 50})
    fit = PLAN.sample(drawn).calibrate(targets, method="linear")
    assert fit.total("x").se == pytest.approx(fit.total("x", variance="linearization").se, rel=0.02)


def test_the_standard_error_is_true_and_the_limits_hold_the_caution():
    only_total = sy.Targets.from_frame(POPULATION, totals="x")
    estimates = [lambda fit: fit.total(["curved", "straight"]), lambda fit: fit.mean("curved", by="region")]
    table = sy.simulate(
        POPULATION, PLAN, {"raking": recipe(only_total, method="raking")}, estimates, samples=300
    )
    ratio = table["reported"] / table["rmse"]
    assert ratio.min() > 0.7 and ratio.max() < 1.3
    assert (table["coverage"] > 0.92 - 2 * table["coverage_se"]).all()


def test_clusters_of_unequal_weight_cost_a_mean_degrees_of_freedom_but_not_a_share():
    rng, sizes = np.random.default_rng(0), np.array([40, 40, 5, 5, 5, 5, 5, 5, 5, 5])
    df = pl.DataFrame({"c": np.repeat(np.arange(10), sizes), "y": rng.normal(size=120)})
    sample = sy.Sample(df.with_columns(has=pl.col("y") > 0), cluster="c")
    assert sample.mean("y").df == pytest.approx((sizes**2).sum() ** 2 / (sizes**4).sum())
    assert sample.proportion("has").df == 9


def test_the_limits_after_imputing_and_winsorizing_follow_the_scale_of_y():
    plan = sy.Plan(150, response=0.7, blanks={"straight": 0.2})
    drawn, targets = plan.draw(POPULATION, rng=5), sy.Targets.from_frame(POPULATION, totals="x")
    small, large = (
        plan.sample(drawn.with_columns(pl.col("straight") * scale))
        .impute("straight", using="x")
        .calibrate(targets, method="linear")
        .winsorize("straight")
        .total("straight", by="region")
        for scale in (1e-6, 1e6)
    )
    assert_allclose(
        [large.se, large.lower, large.upper], 1e12 * np.array([small.se, small.lower, small.upper]), rtol=1e-6
    )


def test_a_class_of_small_units_takes_no_share_of_the_unseen_giants():
    x = np.random.default_rng(0).lognormal(0, 1.5, 3000)
    population = pl.DataFrame(
        {"x": x, "y": x * np.random.default_rng(1).gamma(9, 1 / 9, 3000), "small": x < 2.75}
    )
    weighted = recipe(sy.Targets.from_frame(population, totals="x"), method="raking")
    table = sy.simulate(
        population, PLAN, {"raking": weighted}, [lambda fit: fit.where("small").mean("y")], samples=200
    )
    assert table["reported"][0] / table["rmse"][0] == pytest.approx(1, abs=0.2)
