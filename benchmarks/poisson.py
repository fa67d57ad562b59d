"""Standard errors and coverage under Poisson sampling and for the ratio estimators, on the test bed.

    python benchmarks/poisson.py --data FOLDER [--samples 300]
    python benchmarks/poisson.py --rows 1000000     # CPU time beside that of a linear calibration

The stratified design is the business design of `populations.py`. The Poisson design gives each unit the same
probability as there, and the one by size draws 150 on average, in proportion to the root of 1 + size.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import populations

import steelyard as sy

VARIANCES = ("robust", "linearization")


def measured(scenario: populations.Scenario, design: str, samples: int) -> pl.DataFrame:
    population, size = scenario.population, scenario.size
    population = population.with_columns(root=(1 + pl.col(size).clip(0)).sqrt())
    plan = {
        "stratified": scenario.plan,
        "Poisson": replace(scenario.plan, poisson=True),
        "Poisson by size": sy.Plan(150, poisson=True, proportional_to="root", response="chance"),
    }[design]
    whole = sy.Targets.from_frame(population, totals=[size])
    parts = sy.Targets.from_frame(population, totals_by=[(size, "stratum")])
    adjusted = scenario.adjusted
    recipes = {
        "expansion": adjusted,
        "default calibration": lambda sample: adjusted(sample).calibrate(whole),
        "combined": lambda sample: adjusted(sample).calibrate(whole, method="ratio"),
        "separate": lambda sample: adjusted(sample).calibrate(parts, method="ratio"),
    }
    estimates = [lambda fit, v=variance: fit.total(scenario.outcomes, variance=v) for variance in VARIANCES]
    table = sy.simulate(population, plan, recipes, estimates, samples=samples, workers=1, progress=False)
    kept = ("recipe", "variance", "reported", "rmse", "coverage", "failed")
    return pl.DataFrame([{name: row[name] for name in kept} for row in table.rows()]).with_columns(
        design=pl.lit(design)
    )


def study(folder: Path, samples: int) -> None:
    scenarios = [populations.scenario(folder, entry, "business") for entry in populations.listed(folder)]
    for design in ("stratified", "Poisson", "Poisson by size"):
        rows = pl.concat(measured(scenario, design, samples) for scenario in scenarios)
        summary = rows.group_by("design", "recipe", "variance", maintain_order=True).agg(
            outcomes=pl.len(),
            se_over_error=(pl.col("reported") / pl.col("rmse")).log().mean().exp(),
            coverage=pl.col("coverage").mean(),
            least_coverage=pl.col("coverage").min(),
            failed=pl.col("failed").mean() / samples,
        )
        with pl.Config(tbl_rows=-1, tbl_width_chars=160, float_precision=3):
            print(summary, flush=True)


def timings(rows: int) -> None:
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1, rows)
    frame = pl.DataFrame(
        {"x": x, "y": x * rng.lognormal(0, 0.3, rows), "w": 1 + 9 / x, "h": np.arange(rows) % 50}
    )
    totals = frame.group_by("h").agg((1.02 * pl.col("w") * pl.col("x")).sum())
    targets = sy.Targets(totals_by={("x", "h"): dict(totals.rows())})
    for poisson, method in (
        (False, "linear"),
        (False, "ratio"),
        (True, "ratio"),
    ) * 2:  # the first round warms up
        start = time.process_time()
        sy.Sample(frame, weight="w", strata="h", poisson=poisson).calibrate(targets, method=method).total("y")
        print(f"{poisson=!s:5} {method:6} {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    if arguments.data:
        study(arguments.data, arguments.samples)
    else:
        timings(arguments.rows)
