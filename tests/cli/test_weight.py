import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest

import steelyard as sy

WEIGHT = "weight sample.csv --weight w --strata region --respondent responded -o out.csv"


def written(path="out.csv"):
    return sy.read(path)["final_weight"].to_numpy()


def test_the_fixed_form_adds_one_column(survey, command):
    command("weight sample.csv --weight w --respondent responded --targets targets.csv -o out.csv")
    fit = sy.Sample(survey.frame, weight="w", respondent="responded").calibrate(survey.targets)
    assert np.array_equal(written(), fit.weights)
    kept = [line.rpartition(",")[0] for line in Path("out.csv").read_text().splitlines()]
    assert kept == Path("sample.csv").read_text().splitlines()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--adjust-by x --classes 4 --split equal", {"by": "x", "classes": 4, "split": "equal"}),
        ("--adjust-by sex x --classes x=3", {"by": ["sex", "x"], "classes": {"x": 3}}),
        ("--adjust-by region sex --min-respondents 18", {"by": ["region", "sex"], "min_respondents": 18}),
        ("--propensity x psu --categorical psu", {"propensity": ["x", "psu"], "categorical": "psu"}),
        ("--one-class", {}),
    ],
)
def test_nonresponse_flags_are_the_python_options(survey, command, flags, options):
    command(f"{WEIGHT} {flags} --targets targets.csv")
    assert np.array_equal(
        written(), survey.sample.adjust_nonresponse(**options).calibrate(survey.targets).weights
    )


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--method linear --penalty w", {"method": "linear", "penalty": "w"}),
        ("--method logit --bounds 0.5 4", {"method": "logit", "bounds": (0.5, 4)}),
        ("--method raking --weight-bounds 9 inf", {"method": "raking", "weight_bounds": (9, None)}),
        ("--cap 3 --variant paper", {"cap": 3, "variant": "paper"}),
        ("--shape x", {"shape": "x"}),
        ("--method raking --household id", {"method": "raking", "household": "id"}),
    ],
)
def test_calibration_flags_are_the_python_options(survey, command, flags, options):
    command(f"{WEIGHT} --targets targets.csv {flags}")
    assert np.array_equal(written(), survey.sample.calibrate(survey.targets, **options).weights)


def test_a_population_stands_for_its_targets_file(survey, command):
    figures = "--counts 'region*sex' --totals-by x:sex --quantiles x=0.5 --shape x"
    command(f"targets population.csv {figures} -o made.xlsx")
    targets = sy.Targets.from_frame(
        survey.population,
        counts=[("region", "sex")],
        totals_by=[("x", "sex")],
        quantiles={"x": [0.5]},
        shape="x",
    )
    for source in ("--targets made.xlsx", f"--population population.csv {figures}"):
        command(f"{WEIGHT} {source} --trim-upper 22")
        assert written() == pytest.approx(survey.sample.calibrate(targets).trim(upper=22).weights, rel=1e-9)


def test_a_template_lists_the_levels(survey, command):
    command("targets sample.csv --template --counts sex 'sex*psu' --totals x -o form.csv")
    crossed = [f"sex*psu,{sex}*{psu}," for sex in "FM" for psu in "01"]
    assert Path("form.csv").read_text().split() == [
        "variable,level,total",
        "sex,F,",
        "sex,M,",
        *crossed,
        "x,,",
    ]


@pytest.mark.parametrize("flags", ["", "--trim-upper 30"])
def test_the_weight_of_nonrespondents_does_not_vanish(survey, command, flags):
    assert "within each stratum" in command(f"{WEIGHT} {flags}").err
    assert written().sum() == pytest.approx(1200)


def test_levels_ignore_case_and_spaces_but_ids_do_not(survey, command):
    line = "estimate sample.csv --weight w --strata region --respondent responded --adjust-by region"
    line += " --targets targets.csv --mean y --by sex --variance bootstrap --replicate-count 5 --format json"
    clean = command(line).rows
    odd = pl.int_range(pl.len()) % 4 == 0
    messy = survey.frame.with_columns(
        (
            pl.when(odd).then(" " + pl.col(name).str.to_lowercase()).otherwise(name).alias(name)
            for name in ("region", "sex")
        ),
        site=pl.Series(["a", "A", "1.1", "1.10", "b"] * 30),
    )
    messy.write_csv("sample.csv")
    result = command(line)
    assert result.rows == clean
    assert "'east' as 'East'" in result.err
    assert (
        command("estimate sample.csv --cluster site --mean x --variance linearization --format json").rows[0][
            "df"
        ]
        == 4
    )


@pytest.mark.parametrize("sexes", [("Female", "Male"), ("2", "1"), ("female", "1")])
@pytest.mark.parametrize(
    "status", ["", "--status 1=respondent 0=nonrespondent", "--status done=respondent Away=nonrespondent"]
)
def test_labels_and_codes_are_both_understood(survey, command, sexes, status):
    coded = survey.frame.with_columns(pl.col("sex").replace_strict({"F": 2.0, "M": 1.0}))
    labels = {"sex": {1: "Male", 2: "Female"}, "responded": {0: "Away", 1: "Done"}}
    pyreadstat.write_sav(coded, "sample.sav", variable_value_labels=labels)
    Path("coded.csv").write_text(f"variable,level,total\nsex,{sexes[0]},700\nsex,{sexes[1]},500\n")
    for out in ("out.sav", "out.csv"):
        command(f"weight sample.sav --weight w --respondent responded {status} --targets coded.csv -o {out}")
        assert written(out) @ (coded["sex"] == 2).to_numpy() == pytest.approx(700)
        assert (written(out) > 0).sum() == coded["responded"].sum()
        again = command(f"estimate {out} --weight final_weight --proportion sex --level Female --format json")
        assert again.rows[0]["estimate"] == pytest.approx(7 / 12)


def test_a_saved_recipe_replays_after_its_folder_moves(survey, command, tmp_path_factory, monkeypatch):
    os.mkdir("runs")
    command(
        f"{WEIGHT} --adjust-by x --classes 4 --targets targets.csv --bounds 0.2 inf --save-recipe runs/a.toml"
    )
    first = Path("out.csv").read_bytes()
    os.remove("out.csv")
    moved = shutil.copytree(survey.folder, tmp_path_factory.mktemp("elsewhere") / "copy")
    monkeypatch.chdir(moved.parent)
    command("weight copy/runs/a.toml")
    assert (moved / "out.csv").read_bytes() == first
    assert np.array_equal(sy.Recipe.load("copy/runs/a.toml").run().weights, written(moved / "out.csv"))
    command("weight --recipe copy/runs/a.toml --method raking -o other.csv")
    fit = survey.sample.adjust_nonresponse(by="x", classes=4)
    assert np.array_equal(
        written("other.csv"), fit.calibrate(survey.targets, method="raking", bounds=(0.2, None)).weights
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--wieght w", "Did you mean --weight?"),
        ("--adjust-by regoin", "Did you mean 'region'?"),
        ("--by sex", "use --adjust-by"),
        ("--classes 3", "--classes cuts a numeric column, and --adjust-by names none"),
        ("--classes few --adjust-by x", "Cannot read 'few'"),
        ("--status 1", "as in --status 2=respondent"),
        ("--status 1=respondent", "codes with no meaning: 0, in lines"),
        ("--targets targets.csv --method linear --cap 3", "--cap belongs to --method dirichlet"),
        ("--targets targets.csv --bounds 0.9 1.1", "cannot be reached"),
        ("--method raking", "--method belongs to a calibration"),
        ("--totals x", "To estimate a total, use --total."),
        ("--targets missing.csv", "Cannot read missing.csv"),
        ("--report nowhere/r.html", "there is no folder"),
        ("--report sample.csv", "must end in .html"),
        ("--save-recipe nowhere/r.toml", "there is no folder"),
        ("--name x", "already has the column 'x'"),
        ("--replicate-count 9", "--replicate-count is for replicates"),
        ("--replicate-weights brr", "two clusters in each stratum"),
        ("--workers 0", "1 or more"),
    ],
)
def test_a_fault_is_named_and_leaves_no_file(survey, command, flags, words):
    before = set(os.listdir())
    assert words in command(f"{WEIGHT} {flags}", fails=True)
    assert set(os.listdir()) == before


def test_an_error_names_the_line_of_the_file(survey, command):
    Path("titled.csv").write_text("A title\n\nw,x\n1,2\n\n-1,3\n2,4\n")
    assert "negative in line 6 of titled.csv" in command("weight titled.csv --weight w -o o.csv", fails=True)


def test_a_mistyped_number_does_not_turn_a_predictor_into_levels(survey, command):
    survey.frame.with_columns(survey.frame["x"].cast(str).scatter(3, "7.o")).write_csv("sample.csv")
    assert "line 5, column 'x': '7.o' is not a number" in command(f"{WEIGHT} --propensity x", fails=True)


def test_a_report_that_fails_takes_the_other_files_with_it(survey, command, monkeypatch):
    def fail(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(sy.Sample, "report", fail)
    before = set(os.listdir())
    assert command(f"{WEIGHT} --report r.html --save-recipe r.toml", fails=True) == "Stopped.\n"
    assert set(os.listdir()) == before


def test_real_nonresponse(shared, survey, command):
    path = shared / "data/samples/nhanes1516.csv"
    command(
        f"weight {path} --weight wtint2yr --respondent ridstatr --status 2=respondent 1=nonrespondent "
        "--adjust-by riagendr ridageyr --classes ridageyr=5 -o out.csv"
    )
    out = sy.read("out.csv")
    assert out["final_weight"].sum() == pytest.approx(out["wtint2yr"].sum())
    assert (out["final_weight"] > 0).equals(out["ridstatr"] == 2)
