import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from made_up import skewed_population

import steelyard as sy

POPULATION = skewed_population(1200)
PLANS = [
    sy.Plan(60),
    sy.Plan({0: 10, 1: 30, 2: 10_000}, strata="region"),
    sy.Plan(300, proportional_to="x"),
    sy.Plan(40, strata="region", cluster="village", proportional_to="x"),
]


@pytest.mark.parametrize("plan", PLANS)
def test_horvitz_thompson_is_unbiased_under_every_design(plan):
    estimate = lambda fit: fit.total("straight", variance="linearization")  # noqa: E731
    (row,) = sy.simulate(POPULATION, plan, {"HT": lambda sample: sample}, estimate, samples=300).rows()
    assert row["truth"] == pytest.approx(POPULATION["straight"].sum())
    assert abs(row["bias"]) < 4 * row["bias_se"] and row["coverage"] > 0.95 - 4 * row["coverage_se"]
    assert row["coverage"] + row["too_low"] + row["too_high"] == pytest.approx(1)


def test_the_summaries_match_theory_for_a_normal_mean():
    population = pl.DataFrame({"y": np.random.default_rng(0).normal(size=20_000)})
    estimate = lambda fit: fit.mean("y", variance="linearization")  # noqa: E731
    (row,) = sy.simulate(
        population, sy.Plan(400), {"plain": lambda sample: sample}, estimate, samples=600
    ).rows()
    se = population["y"].std() * (0.98 / 400) ** 0.5
    for name, expected in {"rmse": se, "mae": 0.7979 * se, "length": 3.93 * se, "score": 4.68 * se}.items():
        assert abs(row[name] - expected) < 4 * row[f"{name}_se"]


def test_one_sample_has_its_design_columns():
    plan = sy.Plan(500, proportional_to="x", response=(0.9, 0.1), response_along="x")
    drawn = plan.draw(POPULATION, rng=1)
    assert len(drawn) == 500 and drawn.equals(plan.draw(POPULATION, rng=1))
    assert drawn["weight"].dot(drawn["x"]) == pytest.approx(POPULATION["x"].sum())
    assert drawn["certainty"].any() and (drawn.filter("certainty")["weight"] == 1).all()
    assert drawn.filter("responded")["x"].mean() < drawn["x"].mean()


def test_failures_are_counted_and_workers_change_nothing():
    targets = sy.Targets.from_frame(POPULATION, totals="x")
    recipes = {"tight": lambda sample: sample.calibrate(targets, method="raking", bounds=(0.8, 1.2))}
    one, two = (
        sy.simulate(POPULATION, sy.Plan(30), recipes, "curved", samples=16, workers=count) for count in (1, 2)
    )
    assert 0 < one["failed"][0] < 16 and "infeasible" in one["note"][0]
    assert one.to_polars().equals(two.to_polars())


def test_a_domain_that_a_sample_lacks_counts_as_zero():
    population = POPULATION.with_columns(
        kind=pl.when(pl.col("village") < 10).then(pl.lit("rare")).otherwise(pl.lit("usual"))
    )
    estimates = [lambda fit: fit.total("x", by="kind"), lambda fit: fit.proportion("kind")]
    table = sy.simulate(population, sy.Plan(30), {"HT": lambda sample: sample}, estimates, samples=300)
    assert not table["failed"].any() and (np.abs(table["bias"]) < 4 * table["bias_se"]).all()


def test_only_the_warnings_of_the_samples_are_silenced():
    together = threading.Barrier(2, timeout=30)

    def recipe(sample):
        together.wait()
        warnings.warn("in a sample", sy.SteelyardWarning, stacklevel=1)
        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(warnings.warn, "meanwhile", sy.SteelyardWarning).result()
        return sample

    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(2) as threads:
        sy.simulate(POPULATION, sy.Plan(30), {"noisy": recipe}, "x", samples=8, executor=threads)
        warnings.warn("afterwards", sy.SteelyardWarning, stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["meanwhile"] * 8 + ["afterwards"]


def test_a_simulation_survives_pickle():
    table = sy.simulate(POPULATION, sy.Plan(30), {"HT": lambda sample: sample}, "x", samples=5)
    shown = str(table)
    copy = pickle.loads(pickle.dumps(table))
    assert str(copy) == shown and copy.to_polars().equals(table.to_polars())
    np.testing.assert_array_equal(copy.errors, table.errors)
