"""Files that steelyard 0.1.0 wrote. tests/data/format1/generate.py makes them."""

import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

import steelyard as sy
from steelyard.cli import main
from steelyard.recipes import target_shares
from steelyard.recipes.record import Record
from steelyard.recipes.targets_file import read_targets

STORED = Path(__file__).parents[1] / "data/format1"
CASES = sorted(path.name.partition(".")[0] for path in STORED.glob("*.steelyard.toml"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def stored(name, column):
    return pl.read_csv(STORED / name, infer_schema_length=None)[column].to_numpy()


@pytest.mark.parametrize("case", CASES)
def test_a_recipe_gives_the_weights_and_estimates_that_it_gave(case):
    sy.Recipe.load(f"{case}.toml").save("saved.toml")
    assert tomllib.loads(Path("saved.toml").read_text())["format"] == 2
    for path in (f"{case}.toml", "saved.toml"):
        run = sy.Recipe.load(path).run()
        assert_allclose(run.weights, stored(f"{case}.csv", "final_weight"), rtol=1e-8)
        assert_allclose(run.estimates[0]["estimate"], stored(f"{case}.estimates.csv", "estimate"), rtol=1e-8)


@pytest.mark.parametrize("case", CASES)
def test_a_weighted_file_replays_from_its_record(case):
    assert (
        main(["estimate", f"{case}.csv", "--weight", "final_weight", "--total", "x", "-o", "found.csv"]) == 0
    )
    expected = stored(f"{case}.csv", "final_weight") @ stored(f"{case}.csv", "x")
    assert pl.read_csv("found.csv")["estimate"][0] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("case", "section", "key", "value"),
    [
        ("one_step", "nonresponse", "one_step", True),
        ("one_class", "nonresponse", "one_class", True),
        ("blanks", "estimates", "missing", "skip"),
        ("cleaned_list", "calibration", "covers", "frame"),
        ("percentages", "calibration", "as_counts", True),
        ("soft_linear", "calibration", "keep_scale", True),
    ],
)
def test_the_old_choice_is_written_out(case, section, key, value):
    sy.Recipe.load(f"{case}.toml").save("saved.toml")
    entries = tomllib.loads(Path("saved.toml").read_text())[section]
    assert (entries[0] if isinstance(entries, list) else entries)[key] == value


@pytest.mark.parametrize(
    ("case", "flags"),
    [("one_step", "--adjust-by g"), ("one_class", "--propensity x"), ("soft_linear", "--method dirichlet")],
)
def test_flags_still_change_an_old_recipe(case, flags):
    assert main(["weight", f"{case}.toml", *flags.split()]) == 0
    assert (
        pl.read_csv(f"{case}.csv")["final_weight"].to_numpy() != stored(f"{case}.csv", "final_weight")
    ).any()


def test_an_old_file_with_replicates_is_refused_when_rows_are_gone(capsys):
    pl.read_csv("replicates.csv", infer_schema=False).tail(-9).write_csv("replicates.csv")
    assert main(["estimate", "replicates.csv", "--weight", "final_weight", "--total", "y"]) == 1
    assert "have changed since" in capsys.readouterr().err


@pytest.mark.parametrize("shows_formats", [True, False], ids=["xlsx", "xls"])
def test_an_old_recipe_takes_a_workbook_total_as_it_is_stored(shows_formats, monkeypatch):
    if not shows_formats:  # as in .xls and .xlsb files, which no library here writes
        monkeypatch.setattr(target_shares, "percentage_rows", lambda *_: None)
    Path("units.csv").write_text("w,x\n1,0.2\n1,0.4\n1,0.5\n")
    with xlsxwriter.Workbook("shown.xlsx") as book:
        page = book.add_worksheet()
        for place, row in enumerate([("variable", "level", "total"), (None, None, 4), ("x",)]):
            page.write_row(place, 0, row)
        page.write(2, 2, 1.5, book.add_format({"num_format": "0%"}))
    body = 'sample = "units.csv"\n[design]\nweight = "w"\n[calibration]\ntargets = "shown.xlsx"\n'
    Path("old.toml").write_text(f"format = 1\n{body}")
    sy.Recipe.load("old.toml").save("saved.toml")
    for path in ("old.toml", "saved.toml"):
        assert sy.Recipe.load(path).run().weights @ [0.2, 0.4, 0.5] == pytest.approx(1.5)

    Path("new.toml").write_text(f"format = 2\n{body}")
    with pytest.raises(sy.SteelyardError):  # 150% of the size is out of reach, or the cell is in doubt
        sy.Recipe.load("new.toml").run()


def test_an_old_recipe_with_a_shape_writes_a_record_that_replays():
    assert main(["weight", "shape.toml"]) == 0
    assert main(["estimate", "shape.csv", "--weight", "final_weight", "--total", "y", "-o", "e.csv"]) == 0
    assert_allclose(pl.read_csv("e.csv")["estimate"], stored("shape.estimates.csv", "estimate"), rtol=1e-8)


def test_an_old_targets_file_with_a_shape_gives_the_weights_that_it_gave():
    Path("old.csv").write_text(tomllib.loads(Path("shape.csv.steelyard.toml").read_text())["targets"][0])
    start, _, end = Path("shape.toml").read_text().partition("[[calibration]]")
    Path("old.toml").write_text(f'{start}[[calibration]]\ntargets = "old.csv"\n{end[end.index("[[est") :]}')
    assert_allclose(sy.Recipe.load("old.toml").run().weights, stored("shape.csv", "final_weight"), rtol=1e-8)


def test_a_new_record_does_not_repeat_the_units_that_an_old_targets_file_shows():
    Path("old.csv").write_text(tomllib.loads(Path("shape.csv.steelyard.toml").read_text())["targets"][0])
    design = "--weight w --strata h --respondent r"
    assert main(f"weight sample.csv {design} --targets old.csv -o new.csv".split()) == 0
    assert main(["estimate", "new.csv", "--weight", "final_weight", "--total", "y"]) == 0

    [(_, recorded)] = Record.load(Path("new.csv")).weighting(Path("new.csv")).calibrations
    old, new, x = read_targets("old.csv").shape["x"], recorded.shape["x"], stored("population.csv", "x")
    assert max(old) == pytest.approx(x.max()) and max(new) < 0.99 * x.max()
    assert min(new.values()) >= 5 and sum(new.values()) == len(x)
    assert sum(value * count for value, count in new.items()) == pytest.approx(x.sum())
