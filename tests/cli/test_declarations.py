"""A step, an estimator and an option that are added to the library alone reach recipes and the command."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steelyard as sy

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
ESTIMAND, STEP, _ = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
CAP = '''
from collections.abc import Mapping
from typing import Literal

from steelyard.errors import SteelyardError
from steelyard.survey.data.declarations import LevelColumns, NumericColumns


def clip(
    pipeline: Pipeline,
    y: NumericColumns,
    *,
    by: LevelColumns | None = None,
    cutoffs: Mapping[str, float] | None = None,
    side: Literal["upper", "lower"] = "upper",
) -> Pipeline:
    """Clip values at a cutoff.

    y: The columns to clip.
    by: The groups to clip within.
    cutoffs: The cutoff of each column.
    side: Which tail to clip.
    """
    if not cutoffs:
        raise SteelyardError("Give `cutoffs`, for each group of `by`.")
    assert all(name in pipeline.frame.columns for name in by or [])
    nearer = np.minimum if side == "upper" else np.maximum
    values = {name: nearer(pipeline.frame.values(name), cutoffs[name]) for name in y}
    return pipeline.then(Clip(weights=pipeline.current, values=values))


def halve(pipeline: Pipeline, y: NumericColumn) -> Pipeline:
    """Halve values.

    y: The column to halve.
    """
    return pipeline.then(Clip(weights=pipeline.current, values={y: pipeline.frame.values(y) / 2}))


@dataclass(frozen=True, kw_only=True)
class Clip(Step):
    name = "clipping"

    def apply(self, weights, values, replicate):
        return weights, self.values

    def derivatives(self, incoming):
        return []
'''
ESTIMATOR = '''
    @estimator
    @staticmethod
    def mean_square(request: Request, y: NumericColumns, *, doubled: bool = False):
        """The mean of the squares.

        y: The columns whose mean squares to estimate.
        doubled: Give each row twice.
        """
        return [request.item(added.MeanSquare, name) for name in names(y)] * (1 + doubled)
'''
# Runs each line that it is sent as a command, so that the package loads once.
SERVER = """
import contextlib, io, json, os, sys
from steelyard.cli import main
for line in sys.stdin:
    folder, words = json.loads(line)
    os.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(words)
    print(json.dumps([status, out.getvalue(), err.getvalue()]), flush=True)
"""
DESIGN = "sample.csv --weight w --strata region --respondent responded"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The command of a copy of the package, with one more file and a few more lines in sample.py."""
    root = tmp_path_factory.mktemp("extended")
    package = shutil.copytree(Path(sy.__file__).parent, root / "steelyard")
    (package / "survey/steps/added.py").write_text(ESTIMAND + STEP + CAP)
    source = (package / "survey/sample.py").read_text(encoding="utf-8")
    for place, addition in [
        ("class Sample:", "from steelyard.survey.steps import added\n"),
        ("    calibrate = step(", "    fill = step(added.fill)\n    halve = step(added.halve)\n"),
        ("    # Estimators", f"    clip = step(added.clip)\n{ESTIMATOR}"),
    ]:
        assert source.count(place) == 1
        source = source.replace(place, addition + place)
    (package / "survey/sample.py").write_text(source, encoding="utf-8")
    env = os.environ | {"PYTHONPATH": str(root), "COLUMNS": "200"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], env=env, text=True, **pipes) as process:

        def run(line, fails=False):
            print(json.dumps([os.getcwd(), shlex.split(line)]), file=process.stdin, flush=True)
            status, out, err = json.loads(process.stdout.readline())
            assert bool(status) == fails, err
            return err if fails else json.loads(out) if "--format json" in line else out

        yield run


@pytest.fixture
def gaps(survey):
    """The sample, in which some respondents lack x and y."""
    frame = survey.frame.with_columns(
        pl.when(pl.int_range(pl.len()) % 7 > 0).then(pl.col("x", "y")).name.keep()
    )
    frame.write_csv("sample.csv")
    return frame


def filled(frame, name, weights):
    values = frame[name].to_numpy()
    known = ~np.isnan(values)
    return np.where(known, values, np.average(values[known], weights=weights[known]))


@pytest.mark.parametrize("name", ["weight", "estimate", "simulate"])
def test_the_help_has_their_flags_in_the_order_of_the_steps(extended, name):
    text = extended(f"{name} --help")
    for flag, words in [
        ("--clip", "Clip values at a cutoff. The columns to clip."),
        ("--clip-by", "The groups to clip within."),
        ("--clip-cutoffs", "The cutoff of each column."),
        ("--clip-side", "Which tail to clip. Default: upper."),
        ("--mean-square", "The columns whose mean squares"),
        ("--doubled", "Give each row twice."),
    ]:
        assert re.search(rf"{flag} .*{words}", text)
    places = [text.index(f"─ {heading} ─") for heading in ("Nonresponse", "Fill", "Calibration", "Clip")]
    assert places == sorted(places)


def test_flags_become_a_recipe_that_gives_the_same(extended, survey):
    flags = "--clip y --clip-by sex --clip-cutoffs y=20.5 --mean-square y --doubled"
    rows = extended(f"estimate {DESIGN} {flags} --save-recipe run.toml --format json")
    clipped = survey.frame["y"].fill_null(0).clip(upper_bound=20.5).to_numpy()
    expected = np.average(clipped**2, weights=survey.sample.weights)
    assert [row["estimate"] for row in rows] == pytest.approx([expected] * 2)
    recipe = tomllib.loads(Path("run.toml").read_text())
    assert recipe["clip"] == [{"y": ["y"], "by": ["sex"], "cutoffs": ["y=20.5"]}]
    assert extended("estimate run.toml --format json") == rows
    assert extended("estimate run.toml --clip-side lower --format json")[0]["estimate"] > expected


def test_repeated_steps_run_in_the_declared_order_and_replay_from_the_record(extended, survey, gaps):
    Path("run.toml").write_text(
        """format = 2
        sample = "sample.csv"
        design = { weight = "w", strata = "region", respondent = "responded" }
        clip = { y = "y", cutoffs = { y = 30 } }
        calibration = { targets = "targets.csv", method = "linear" }
        fill = [{ y = "y" }, { y = "x" }]
        """
    )
    extended("weight run.toml -o out.csv")
    weights, adjusted = pl.read_csv("out.csv")["final_weight"].to_numpy(), survey.sample.weights
    assert weights @ filled(gaps, "x", adjusted) == pytest.approx(survey.targets.totals["x"])
    direct = extended("estimate run.toml --total y --format json")
    assert direct[0]["estimate"] == pytest.approx(weights @ np.minimum(filled(gaps, "y", adjusted), 30))
    assert extended("estimate out.csv --weight final_weight --total y --format json") == direct


def test_a_steps_columns_are_written_and_its_tables_printed(extended, survey, gaps):
    assert "Filled blanks\nblank_row" in extended(f"weight {DESIGN} --fill y -o out.csv")
    out = pl.read_csv("out.csv")
    assert out["y"].null_count() == gaps["y"].null_count()
    resumed = "estimate out.csv --weight final_weight --total"
    assert "Filled blanks" in extended(f"{resumed} y")
    (row,) = extended(f"{resumed} y --format json")
    assert row["estimate"] == pytest.approx(out["final_weight"] @ out["y_filled"])
    assert "Name the original column ('y')" in extended(f"{resumed} Y_filled", fails=True)
    extended(f"weight {DESIGN} --fill y -o replicated.csv --replicate-weights bootstrap --replicate-count 5")
    assert "y_filled" not in pl.read_csv("replicated.csv").columns


def test_a_step_can_join_those_on_record_unless_it_changes_their_weights(extended, survey):
    survey.frame.with_columns(z=pl.when(pl.int_range(pl.len()) % 7 > 0).then("y")).write_csv("sample.csv")
    steps = f"{DESIGN} --targets targets.csv --clip y --clip-cutoffs y=30"
    extended(f"weight {steps} -o out.csv")
    resumed = "estimate out.csv --weight final_weight --total z --format json"
    assert extended(f"{resumed} --fill z") == extended(f"estimate {steps} --fill z --total z --format json")
    assert "would change it" in extended(f"{resumed} --halve x", fails=True)
    assert "has been through clip" in extended(f"{resumed} --targets targets.csv", fails=True)


def test_a_simulation_runs_the_step(extended, survey):
    line = "simulate population.csv --n 60 --total y --samples 20 --workers 1 --format json"
    plain, clipped = extended(line)[0], extended(f"{line} --clip y --clip-cutoffs y=0.001")[0]
    assert clipped["truth"] == plain["truth"] == pytest.approx(survey.population["y"].sum())
    assert clipped["bias"] == pytest.approx(0.001 * len(survey.population) - plain["truth"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--clip y", "Give --clip-cutoffs, for each group of --clip-by."),
        ("--clip y --clip-cutoffs y=many", "'many' as a number. Write it as in --clip-cutoffs name=5"),
        ("--clip-by sex", "--clip was not given"),
    ],
)
def test_errors_name_the_flags_of_the_step(extended, survey, flags, words):
    assert words in extended(f"estimate {DESIGN} --total y {flags}", fails=True)
