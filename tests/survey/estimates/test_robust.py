"""The robust interval and `shape`. The full comparison is benchmarks/intervals.py."""

import numpy as np
import polars as pl
import pytest
from made_up import skewed_population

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
    assert plain.upper - plain.estimate > plain.estimate - plain.lower
    assert (moved.lower, moved.upper) == pytest.approx(
        (7 - 1e6 * plain.upper, 7 - 1e6 * plain.lower), rel=1e-8
    )


def test_a_rare_share_stays_inside_zero_and_one():
    drawn = PLAN.draw(POPULATION, rng=3).filter("responded").with_columns(rare=pl.int_range(pl.len()) == 5)
    fit = sy.Sample(drawn).calibrate(TARGETS)
    for table in (fit.proportion("rare"), fit.mean("rare"), fit.proportion("rare", level=False)):
        assert 0 < table.lower < table.estimate < table.upper < 1
