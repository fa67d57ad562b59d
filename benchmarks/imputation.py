"""Standard errors and coverage after imputation, on populations with two years.

    python benchmarks/imputation.py FOLDER [--samples 1000] [--designs business large census] [--variance robust]

The designs are those of populations.py, stratified by last year's size, and a census with no unit nonresponse.
Respondents leave this year's y blank with chance 0.3. The weights are adjusted within the strata and calibrated to
N and the totals, and y is imputed within the strata. The ratio uses the size, `trend` and `nearest` last year's y,
and the regression both. A line gives each method's reported standard error over its true error, and its coverage.
"""

import argparse
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import populations

import steelyard as sy

BLANK = 0.3
METHODS = ("ratio", "mean", "regression", "trend", "nearest", "donor")
CASES = [  # the file, its years, the totals (the size first) and y
    ("us_hospitals", 2018, 2019, ["beds"], "costs"),
    ("us_hospitals", 2018, 2019, ["costs", "beds", "discharges"], "fte"),
    ("michigan_districts", 1997, 1998, ["enrol"], "spending"),
    ("michigan_districts", 1997, 1998, ["enrol"], "teachers"),
    ("us_manufacturing", 2007, 2009, ["employment", "shipments"], "shipments"),
    ("us_manufacturing", 2007, 2009, ["employment", "shipments"], "employment"),
]


def imputed(sample, *, y, options, weighted):
    return weighted(sample).impute(y, by="stratum", **options)


def total(fit, *, y, variance):
    return fit.total(y, variance=variance)


def run(folder, case, design, given):
    file, first, second, totals, outcome = case
    totals = [f"{name}_{first}" for name in totals]
    size, previous, y = totals[0], f"{outcome}_{first}", f"{outcome}_{second}"
    entry = {"file": f"{file}.csv", "size": size, "totals": totals, "outcomes": [y]}
    scenario = populations.scenario(folder, entry, design.replace("census", "business"), keep=(previous,))
    plan = sy.Plan(len(scenario.population), strata="stratum") if design == "census" else scenario.plan
    predictors = {"ratio": size, "regression": [size, previous], "trend": previous, "nearest": previous}
    targets = scenario.targets()
    weighted = lru_cache(1)(
        lambda sample: scenario.adjusted(sample).calibrate(targets)
    )  # once for all the methods
    recipes = {
        method: partial(
            imputed, y=y, options={"method": method, "using": predictors.get(method)}, weighted=weighted
        )
        for method in given.methods
    }
    estimator = partial(total, y=y, variance=given.variance)
    plan = replace(plan, blanks={y: BLANK})
    return sy.simulate(
        scenario.population, plan, recipes, estimator, samples=given.samples, workers=1, progress=False
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", default=["business", "census"])
    parser.add_argument("--variance", default="robust")
    parser.add_argument("--cases", nargs="+", type=int, default=range(len(CASES)), help="by position, from 0")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    given = parser.parse_args()
    print(" " * 48, *(f"{method:>11}" for method in given.methods))
    for design in given.designs:
        figures = []
        for case in (CASES[index] for index in given.cases):
            table = run(given.folder, case, design, given)
            figures.append(np.column_stack([table["reported"] / table["rmse"], table["coverage"]]))
            show(f"{design} {case[0]} {case[4]}", figures[-1])
        show(f"{design}, mean", np.mean(figures, axis=0))


def show(title, figures):
    print(f"{title:48}", *(f" {ratio:4.2f} {coverage:5.3f}" for ratio, coverage in figures), flush=True)


if __name__ == "__main__":
    main()
