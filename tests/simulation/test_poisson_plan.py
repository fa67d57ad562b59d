import numpy as np
import polars as pl
import pytest

import steelyard as sy

SIZE = 1000
REGISTER = pl.DataFrame(
    {
        "id": np.arange(SIZE),
        "prn": (np.random.default_rng(0).permutation(SIZE) + 0.5) / SIZE,
        "x": np.random.default_rng(1).lognormal(0, 1.5, SIZE),
        "h": np.arange(SIZE) % 2,
        "c": np.arange(SIZE) // 5,
    }
)


def drawn(n, **options):
    return set(sy.Plan(n, poisson=True, random_numbers="prn", **options).draw(REGISTER)["id"])


def test_permanent_numbers_make_samples_overlap_or_rotate():
    first = drawn(100)
    assert first == set(REGISTER.filter(pl.col("prn") < 0.1)["id"]) < drawn(120)
    assert [len(first & drawn(100, start=start)) for start in (0.025, 0.1, 0.95)] == [75, 0, 50]


def test_probabilities_follow_size_within_strata():
    plan = sy.Plan({0: 60, 1: 20}, strata="h", proportional_to="x", poisson=True, random_numbers="prn")
    sample = plan.draw(REGISTER)
    assert "fpc" not in sample.columns and sample["certainty"].any()
    for stratum, expected in plan.n.items():
        rate = sample.filter(h=stratum, certainty=False).select(1 / (pl.col("weight") * pl.col("x")))
        units = REGISTER.filter(h=stratum).with_columns(p=(pl.col("x") * rate[0, 0]).clip(0, 1))
        assert units["p"].sum() == pytest.approx(expected)
        assert units.filter(pl.col("prn") < pl.col("p"))["id"].equals(sample.filter(h=stratum)["id"])


@pytest.mark.parametrize("cluster", [None, "c"])
def test_simulated_errors_have_the_true_variance(cluster):
    plan = sy.Plan(50, poisson=True, cluster=cluster, proportional_to="x")
    table = sy.simulate(REGISTER, plan, {"none": lambda sample: sample}, "x", samples=300, workers=1)
    (row,) = table.rows()
    assert abs(row["bias"]) < 3 * row["bias_se"]
    assert abs(row["reported"] - row["rmse"]) < 3 * row["rmse_se"]


def test_an_empty_sample_counts_as_failed():
    table = sy.simulate(REGISTER, sy.Plan(2, poisson=True), {"none": lambda s: s}, "x", samples=40, workers=1)
    assert 0 < table["failed"][0] < 15
    assert "no rows" in table["note"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poisson": False}, "Add `poisson`"),
        ({"random_numbers": "x"}, "outside 0 to 1"),
        ({"random_numbers": None, "start": 0.5}, "were not given"),
        ({"start": 2}, "start"),
        ({"cluster": "c"}, "vary within a cluster"),
    ],
)
def test_bad_plans_are_refused(options, message):
    with pytest.raises(sy.SteelyardError, match=message):
        sy.Plan(20, **{"poisson": True, "random_numbers": "prn"} | options).draw(REGISTER)


def test_one_set_of_numbers_cannot_be_simulated():
    with pytest.raises(sy.SteelyardError, match="would be the same"):
        sy.simulate(REGISTER, sy.Plan(20, poisson=True, random_numbers="prn"), {"none": lambda s: s}, "x")
