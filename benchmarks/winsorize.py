"""What winsorizing does on real populations: the figures of docs/influential.md.

    python benchmarks/winsorize.py --data FOLDER

FOLDER holds the test bed that populations.py describes. In the clean cases, its outcomes give way to generated ones:
linear in size, with normal noise that is even or grows with size.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import populations as bed
from intervals import compared, print_table, run, summary
from intervals_cases import Case, of_totals

GROUPS = (*bed.DESIGNS, "clean random", "clean business")


def without_outliers(scenario: bed.Scenario) -> bed.Scenario:
    size = scenario.population[scenario.size].to_numpy()
    size, noise = size / size.mean() + 0.1, np.random.default_rng(0).normal(size=(2, len(size)))
    outcomes = {"even": 10 + 2 * size + noise[0], "growing": 10 + 5 * size + np.sqrt(size) * noise[1]}
    return replace(scenario, population=scenario.population.with_columns(**outcomes), outcomes=list(outcomes))


def cases(data: Path, group: str, method: str) -> Iterator[Case]:
    for entry in bed.listed(data):
        scenario = bed.scenario(data, entry, group.removeprefix("clean "))
        scenario = without_outliers(scenario) if group.startswith("clean") else scenario
        recipes = of_totals(scenario, method).recipes
        weighted, estimates = recipes.pop("default")
        if group.startswith("clean"):  # the cost of the treatment alone
            weighted = recipes["textbook"][0]

        def treated(sample, weighted=weighted, ys=scenario.outcomes):
            return weighted(sample).winsorize(ys)

        yield Case(scenario, recipes | {"winsorized": (treated, estimates)})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="the folder of real populations")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--method", default="dirichlet", help="the calibration before the treatment")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    tables = [
        run(case, arguments.samples, arguments.workers).with_columns(group=pl.lit(group))
        for group in arguments.groups
        for case in cases(arguments.data, group, arguments.method)
    ]
    results = compared(pl.concat(tables, how="vertical_relaxed")).filter(recipe="winsorized")
    error, bias = pl.col("error"), pl.col("bias") / pl.col("truth").abs()
    columns = {
        "Error": error.log().mean().exp(),
        "Worst error": error.max(),
        "Its case": pl.col("of").get(error.arg_max()),
        "Mean bias": bias.mean(),
        "Mean absolute bias": bias.abs().mean(),
    }
    print_table(results.group_by("group", maintain_order=True).agg(**columns, **summary()))


if __name__ == "__main__":
    main()
