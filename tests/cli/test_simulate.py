from pathlib import Path

import pytest

import steelyard as sy

PLAN = "simulate population.csv --n 80 --strata region --response 0.8 0.4 --response-along x --rng 5"
plan = sy.Plan(80, strata="region", response=(0.8, 0.4), response_along="x")


def test_recipes_are_compared_as_in_python(survey, command):
    Path("linear.toml").write_text('format = 1\n[calibration]\ntotals = "x"\nmethod = "linear"\n')
    Path("classes.toml").write_text('format = 1\n[nonresponse]\nadjust_by = "x"\nclasses = 3\n')
    line = f"{PLAN} --recipes linear.toml classes.toml --total y --samples 12"
    targets = sy.Targets.from_frame(survey.population, totals="x")
    recipes = {
        "linear": lambda sample: sample.calibrate(targets, method="linear"),
        "classes": lambda sample: sample.adjust_nonresponse(by="x", classes=3),
    }
    expected = list(sy.simulate(survey.population, plan, recipes, "y", samples=12, rng=5).rows())
    assert command(f"{line} --format json").rows == expected
    assert command(f"{line} --workers 2 --format json").rows == expected
    assert "coverage" in command(line).out


def test_one_sample_keeps_the_populations_columns(survey, command):
    command(f"{PLAN} --draw one.csv")
    drawn, expected = sy.read("one.csv"), plan.draw(survey.population, rng=5)
    assert drawn.columns == expected.columns
    assert drawn.rows() == expected.rows()


def test_sizes_by_stratum(survey, command):
    command("simulate population.csv --n east=5 North=6 West=7 --strata region --draw one.csv")
    assert sorted(sy.read("one.csv")["region"].value_counts().rows()) == [
        ("East", 5),
        ("North", 6),
        ("West", 7),
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "Nothing to estimate"),
        ("--draw population.csv", "is an input"),
        ("--draw o.csv --total y", "only"),
    ],
)
def test_faults(survey, command, flags, words):
    assert words in command(f"{PLAN} {flags}", fails=True)
