import os
from pathlib import Path

import pytest

import steelyard as sy

STEPS = "--weight w --strata region --respondent responded --adjust-by x --classes 3 --targets targets.csv"


@pytest.fixture
def fit(survey):
    return survey.sample.adjust_nonresponse(by="x", classes=3).calibrate(survey.targets)


def agree(rows, *tables):
    expected = [row for table in tables for row in table.rows()]
    assert len(rows) == len(expected)
    for name in ("estimate", "se", "lower", "upper"):
        assert [float(row[name]) for row in rows] == pytest.approx([row[name] for row in expected], rel=1e-9)


def test_every_estimand_is_the_librarys(fit, command):
    flags = "--total y --mean y x --proportion region --ratio y/x --quantile y --q 0.25 0.5 --gini y"
    rows = command(f"estimate sample.csv {STEPS} {flags} --by sex --confidence 0.9 --format csv").rows
    shared = {"by": "sex", "confidence": 0.9}
    agree(
        rows,
        fit.total("y", **shared),
        fit.mean(["y", "x"], **shared),
        fit.proportion("region", **shared),
        fit.ratio("y", "x", **shared),
        fit.quantile("y", [0.25, 0.5], **shared),
        fit.gini("y", **shared),
    )
    assert list(rows[0])[:2] == ["estimand", "variable"]


def test_a_difference_follows_its_domains(fit, command):
    line = (
        f"estimate sample.csv {STEPS} --mean y --by sex psu --difference 'f*0' 'M*1' --format json -o e.xlsx"
    )
    means = fit.mean("y", by=["sex", "psu"])
    agree(command(line).rows, means, means.difference(("F", 0), ("M", 1)))
    agree(sy.read("e.xlsx").to_dicts(), means, means.difference(("F", 0), ("M", 1)))


@pytest.mark.parametrize(
    ("flags", "variance"),
    [
        ("linearization", "linearization"),
        ("posterior", "posterior"),
        ("bootstrap --replicate-count 20 --seed 4 --workers 2", sy.Replication("bootstrap", count=20, rng=4)),
    ],
)
def test_variance_methods(fit, command, flags, variance):
    rows = command(f"estimate sample.csv {STEPS} --total y --variance {flags} --format json").rows
    agree(rows, fit.total("y", variance=variance))


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out.dta", "out.parquet"])
@pytest.mark.parametrize("weight", ["--weight final_weight", ""])
def test_an_exported_file_remembers_its_steps(fit, command, out, weight):
    command(f"weight sample.csv {STEPS} -o {out}")
    os.remove("sample.csv")
    os.remove("targets.csv")
    result = command(f"estimate {out} {weight} --total y x --format json")
    agree(result.rows, fit.total(["y", "x"]))
    assert result.rows[1]["se"] == pytest.approx(0, abs=1e-6)
    assert "replayed" in result.err


def test_steps_on_an_exported_file_follow_the_earlier_ones(fit, command):
    command(f"weight sample.csv {STEPS} -o out.csv")
    command("weight out.csv --weight final_weight --trim-upper 19 --name trimmed -o twice.csv")
    agree(
        command("estimate twice.csv --weight trimmed --total y --format json").rows,
        fit.trim(upper=19).total("y"),
    )


def test_final_weights_without_their_record_are_refused(survey, command):
    command(f"weight sample.csv {STEPS} -o out.csv")
    os.rename("out.csv", "sent.csv")
    line = "estimate sent.csv --weight final_weight --total y"
    assert "would ignore the nonresponse and the calibration" in command(line, fails=True)
    assert "do not reflect" in command(f"{line} --fixed-weights").err


def test_a_record_that_no_longer_fits_is_refused(survey, command):
    command(f"weight sample.csv {STEPS} -o out.csv")
    sy.read("out.csv").head(120).write_csv("out.csv")
    assert "no longer give" in command("estimate out.csv --weight final_weight --total y", fails=True)


@pytest.mark.parametrize(
    "method", ["bootstrap --replicate-count 10", "jackknife --centre estimate --method linear"]
)
def test_exported_replicates_give_the_same_errors(survey, command, method):
    asked = "--total y --mean y --by sex --format json"
    direct = command(f"estimate sample.csv {STEPS} --fpc fpc --variance {method} {asked}").rows
    command(f"weight sample.csv {STEPS} --fpc fpc --replicate-weights {method} -o out.csv")
    sy.read("out.csv").drop("w", "region", "x", "responded").write_csv("out.csv")
    for flags in ("", "--replicates rep_"):
        reloaded = command(f"estimate out.csv --weight final_weight {flags} {asked}").rows
        assert [row["se"] for row in reloaded] == pytest.approx([row["se"] for row in direct], rel=1e-9)


def test_replicates_that_came_with_a_file(survey, command):
    Path("given.csv").write_text("w,y,R1,R2\n1,1,1.5,0.5\n1,3,0.5,1.5\n")
    line = "estimate given.csv --weight w --replicates r --total y --format json"
    # The replicate totals are 3 and 5.
    assert command(f"{line} --variance fay --fay 0.5").rows[0]["se"] == pytest.approx(2)
    assert command(f"{line} --scales 1 7").rows[0]["se"] == pytest.approx(8**0.5)
    assert "--variance" in command(line, fails=True)


def test_estimating_from_a_recipe_leaves_its_files_alone(fit, command):
    command(f"weight sample.csv {STEPS} -o out.csv --mean y --save-recipe run.toml")
    os.remove("out.csv")
    agree(command("estimate run.toml --by sex --format json").rows, fit.mean("y", by="sex"))
    agree(command("estimate run.toml --total y --format json").rows, fit.total("y"))
    assert not Path("out.csv").exists()
    assert "is an input" in command("estimate run.toml -o sample.csv", fails=True)


def test_a_note_in_a_table_names_the_flag(survey, command):
    assert (
        "Set --lone-cluster to"
        in command("estimate sample.csv --strata region --cluster region --mean x").out
    )


def test_weights_that_replaced_the_design_weights_are_not_replayed(survey, command):
    command(f"weight sample.csv {STEPS} --method raking --name w --overwrite -o out.csv")
    assert "cannot be replayed" in command("estimate out.csv --weight w --total y", fails=True)


def test_limits_by_name_apply_to_the_proportions_alone(fit, command):
    flags = "--mean y --proportion region --limits korn-graubard --format csv"
    rows = command(f"estimate sample.csv {STEPS} {flags}").rows
    agree(rows, fit.mean("y"), fit.proportion("region", limits="korn-graubard"))
