"""Standard errors and intervals on real populations: the figures of docs/intervals.md.

    python benchmarks/intervals.py --data FOLDER --plot docs/images/intervals.png

FOLDER holds the test bed that populations.py describes. The groups of cases are in intervals_cases.py.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from intervals_cases import GROUPS, Case

import steelyard as sy

SEED = 2027
MARGIN = 0.9  # cases that cover less than this are counted


def run(case: Case, samples: int, workers: int | None) -> pl.DataFrame:
    """One row for each recipe and estimate. The recipes see the same samples."""
    scenario = case.scenario
    tables = [
        sy.simulate(
            scenario.population,
            scenario.plan,
            {name: recipe},
            estimates,
            samples=samples,
            rng=SEED,
            workers=workers,
        ).to_polars()
        for name, (recipe, estimates) in case.recipes.items()
    ]
    df = pl.concat(table.drop("note") for table in tables)
    by_domain = pl.col("of").str.contains(",") & (pl.col("estimand") != "quantile")
    return df.with_columns(
        scenario=pl.lit(scenario.name),
        estimand=pl.when(by_domain).then("domain " + pl.col("estimand")).otherwise("estimand"),
        samples=samples,
    )


def compared(results: pl.DataFrame) -> pl.DataFrame:
    """With the score and the error over the textbook's, where that was run."""
    keys = ["group", "scenario", "estimand", "of"]
    textbook = results.filter(recipe="textbook").select(*keys, base_score="score", base_error="rmse")
    joined = results.join(textbook, on=keys, how="left", maintain_order="left")
    return joined.with_columns(
        se=pl.col("reported") / pl.col("rmse"),
        score=pl.col("score") / pl.col("base_score"),
        error=pl.col("rmse") / pl.col("base_error"),
    )


def summary() -> dict[str, pl.Expr]:
    def geometric(name):
        return pl.col(name).log().mean().exp()

    worst = pl.col("coverage").arg_min()
    return {
        "Cases": pl.len(),
        "SE over error": geometric("se"),
        "Least": pl.col("se").min(),
        "Most": pl.col("se").max(),
        "Mean coverage": pl.col("coverage").mean(),
        "Worst": pl.col("coverage").min(),
        f"Under {MARGIN}": (pl.col("coverage") < MARGIN).sum(),
        "Score": geometric("score"),
        "Worst case": pl.col("scenario").get(worst) + ": " + pl.col("of").get(worst),
    }


def print_table(df: pl.DataFrame) -> None:
    def cell(value):
        return f"{value:.3f}" if isinstance(value, float) else "" if value is None else str(value)

    for line in [df.columns, ["---"] * df.width, *df.rows()]:
        print("|", " | ".join(map(cell, line)), "|")


def summarise(results: pl.DataFrame) -> None:
    print_table(results.group_by("group", "recipe", "estimand", maintain_order=True).agg(**summary()))
    whole = results.group_by("group", "scenario", "recipe").first()
    print(f"Samples that could not be weighted: {whole['failed'].sum()} of {whole['samples'].sum()}")


def plot(results: pl.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    rows = [
        (group, recipe) for group in ("random", "business", "large") for recipe in ("textbook", "default")
    ]
    for row, (group, recipe) in enumerate(rows):
        part = results.filter(group=group, recipe=recipe, estimand="total")
        height = row + np.random.default_rng(0).uniform(-0.25, 0.25, len(part))
        colour = "#1f6f8b" if recipe == "default" else "#888888"
        for axis, name in zip(axes, ("coverage", "se")):
            axis.scatter(part[name], height, s=12, alpha=0.7, linewidths=0, color=colour)
    labels = [f"{group.capitalize()}: {recipe}" for group, recipe in rows]
    axes[0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    for axis, mark, label in zip(
        axes, (0.95, 1), ("Coverage of the 95% interval", "Standard error over true error")
    ):
        axis.axvline(mark, color="black", linewidth=0.7)
        axis.set_xlabel(label)
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="the folder of real populations")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--method", default="dirichlet", help="the calibration of the default recipe")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--keep", type=Path, help="a folder that keeps each scenario's table, and is reused")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    tables = []
    for group in arguments.groups:
        for case in GROUPS[group](arguments.data, arguments.method):
            name = f"{group} {case.scenario.name} {arguments.method} {arguments.samples}.parquet"
            kept = arguments.keep and arguments.keep / name
            if kept and kept.exists():
                tables.append(pl.read_parquet(kept))
                continue
            tables.append(run(case, arguments.samples, arguments.workers).with_columns(group=pl.lit(group)))
            if kept:
                tables[-1].write_parquet(kept, mkdir=True)
    results = compared(pl.concat(tables, how="vertical_relaxed"))
    summarise(results)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
