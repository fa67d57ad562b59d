import numpy as np
import polars as pl
import pytest

import steelyard as sy
from steelyard.studies.paper import study
from steelyard.studies.populations import populations

SAMPLES = 15


@pytest.fixture(scope="module")
def tables():
    names = ("main", "weights", "caps", "full", "regression", "shift", "others")
    return dict(zip(names, study(samples=SAMPLES, rng=4, workers=1).values(), strict=True))


def test_the_main_comparison_is_that_of_a_plain_simulation(tables):
    population = populations(4)
    targets = sy.Targets.from_frame(population, totals="x")

    def recipe(**options):
        return lambda s: s.adjust_nonresponse(by="x", classes=5, split="equal").calibrate(targets, **options)

    recipes = {"WD": recipe(variant="paper", cap=5), "CHT": recipe(method="linear", penalty="x")}
    plan = sy.Plan(150, proportional_to="v", response="response")
    mae = sy.simulate(population, plan, recipes, "y2", samples=SAMPLES, rng=4, workers=1)["mae"]
    row = tables["main"].to_polars().filter(design="unequal", variable="y2", method="CHT")
    assert row["ratio"].item() == pytest.approx(mae[1] / mae[0])
    assert row["mae"].item() == pytest.approx(100 * mae[1] / population["y2"].sum())


def test_the_short_study_is_the_first_table_of_the_full_one(tables):
    (short,) = study(samples=SAMPLES, rng=4, workers=1, full=False).values()
    assert short.to_polars().equals(tables["main"].to_polars())


def test_a_tighter_cap_is_never_feasible_more_often(tables):
    counts = tables["caps"].to_polars().filter(design="random", variable="y1")["infeasible"].to_numpy()
    assert len(counts) == 8
    assert (np.diff(counts) <= 0).all()


def test_a_shift_harms_only_the_uncalibrated_estimator(tables):
    mae = {key[0]: part["mae"].to_numpy() for key, part in tables["shift"].to_polars().group_by("method")}
    assert mae["HT"][-1] > 5 * mae["HT"][0]
    assert np.ptp(mae["CHT"]) + np.ptp(mae["WD"]) < 1e-6


def test_the_other_populations_start_with_the_studys_own(tables):
    others = tables["others"].to_polars()
    assert others["largest_x"].n_unique() == 8
    main = tables["main"].to_polars().filter(pl.col("method") == "CHT")
    assert others["cht"][:6].to_list() == main["ratio"].to_list()


def test_too_few_samples_are_refused():
    with pytest.raises(sy.SteelyardError, match="`samples` is 1"):
        study(samples=1)
