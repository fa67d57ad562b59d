from pathlib import Path

import polars as pl
import pytest

import steelyard as sy

RECIPE = """format = 2
sample = "{0}.csv"
[design]
strata = "region"
fpc = "fpc"
respondent = "responded"
[calibration]
population = "population.csv"
totals = "x"
[estimates]
total = "y"
by = "sex"
"""
DESIGN = "--strata region --fpc fpc --respondent responded"


@pytest.fixture
def waves(survey):
    """A later wave whose ids have lost their zeros, with the recipes of both, and their totals."""
    later = survey.frame[20:].with_columns(pl.col("id").cast(int), y=pl.col("y") * 1.1 + pl.col("x") % 1)
    later.write_csv("later.csv")
    Path("earlier.toml").write_text(RECIPE.format("sample") + '[output]\noutput = "old.csv"\n')
    Path("later.toml").write_text(RECIPE.format("later"))
    targets = sy.Targets.from_frame(survey.population, totals="x")
    samples = (
        sy.Sample(df, strata="region", fpc="fpc", respondent="responded") for df in (survey.frame, later)
    )
    return [sample.calibrate(targets).total("y", by="sex") for sample in samples]


def test_one_recipe_gives_levels_and_changes(waves, command):
    more = '[change]\nsince = "earlier.toml"\nid = "id"\nrelative = true\n[report]\nreport = "page.html"\n'
    Path("later.toml").write_text(RECIPE.format("later") + more)
    assert "Relative change in total" in command("estimate later.toml -o results.csv").out
    results = pl.read_csv("results.csv")
    for kind, relative in (("change in total", False), ("relative change in total", True)):
        expected = sy.change(*waves, id="id", relative=relative)
        assert results.filter(estimand=kind)["se"].to_numpy() == pytest.approx(expected.se)
    assert "Change in total by sex" in Path("page.html").read_text()
    assert not Path("old.csv").exists()
    assert "is an input" in command("estimate later.toml -o sample.csv", fails=True)


def test_a_weighted_file_is_replayed_and_the_flags_are_saved(waves, command):
    command("weight earlier.toml --replicate-weights bootstrap --replicate-count 10")
    flags = "--since old.csv --id id --registers population.csv population.csv"
    rows = command(f"estimate later.toml {flags} --save-recipe both.toml --format json").rows
    assert [row["se"] for row in rows[2:]] == pytest.approx(sy.change(*waves, id="id").se)
    assert command("estimate both.toml --format json").rows == rows
    assert "is an input" in command("weight both.toml -o old.csv", fails=True)


def test_a_plain_file_takes_the_same_design_but_never_the_same_targets(waves, command):
    pl.read_csv("sample.csv").rename({"id": "number"}).write_csv("renamed.csv")
    line = (
        f"estimate sample.csv {DESIGN} --mean y --since renamed.csv --id id --earlier-id number --format json"
    )
    assert command(line).rows[1]["se"] == 0
    assert "how sample.csv was weighted" in command("estimate later.toml --since sample.csv", fails=True)


def test_faults_name_their_wave_and_nothing_is_written(waves, command):
    assert "--id goes with --since" in command("estimate later.toml --id id", fails=True)
    assert "In the earlier wave" in command("estimate later.toml --since earlier.toml --id firm", fails=True)
    df = pl.read_csv("sample.csv")
    df.with_columns(df["id"].scatter(3, df["id"][0])).write_csv("sample.csv")
    message = command("weight later.toml --since earlier.toml --id id -o new.csv", fails=True)
    assert "is repeated in lines 2, 5 of" in message and "sample.csv" in message
    assert not Path("new.csv").exists()
