import csv
import io
import json
import shlex
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import steelyard as sy
from steelyard.cli import main


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """A working folder with population.csv, a stratified sample.csv with nonrespondents, and targets.csv."""
    monkeypatch.chdir(tmp_path)
    rng, size = np.random.default_rng(3), 1200
    x = rng.lognormal(2, 0.6, size).round(2)
    population = pl.DataFrame(
        {
            "id": [f"{number:05}" for number in range(size)],
            "region": rng.choice(["East", "North", "West"], size),
            "sex": rng.choice(["F", "M"], size),
            "x": x,
            "y": (x * rng.lognormal(1, 0.3, size)).round(2),
        }
    )
    plan = sy.Plan(150, strata="region", response=(0.8, 0.4), response_along="x")
    frame = plan.draw(population, rng=2).rename({"weight": "w"}).cast({"responded": pl.Int8})
    frame = frame.with_columns(psu=pl.int_range(pl.len()) % 2, y=pl.when(responded=1).then("y"))
    population.write_csv("population.csv")
    frame.write_csv("sample.csv")
    targets = sy.Targets.from_frame(population, counts=["sex"], totals=["x"])
    sy.write_targets(targets, "targets.csv")
    sample = sy.Sample(frame, weight="w", strata="region", respondent="responded")
    return SimpleNamespace(
        population=population, frame=frame, targets=targets, sample=sample, folder=tmp_path
    )


@pytest.fixture
def command(capsys):
    """Run a command line. It must succeed, or with `fails` must fail, in which case its message is given."""

    def run(line, fails=False):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert not out
            return err
        rows = None
        if "--format json" in line:
            rows = json.loads(out)
        elif "--format csv" in line:
            rows = list(csv.DictReader(io.StringIO(out)))
        return SimpleNamespace(out=out, err=err, rows=rows)

    return run
