"""Coverage, interval score and error on skewed populations: the figures of docs/intervals.md.

    python benchmarks/intervals.py --data FOLDER --samples 2000 --plot docs/images/intervals.png

FOLDER holds MU284.csv, belgianmunicipalities.csv (R package sampling), apipop.csv (survey) and hospital.csv
(PracTools). Without it, only the generated populations run.
"""

import argparse
import fnmatch
from pathlib import Path

import numpy as np
import polars as pl
from intervals_scenarios import Scenario, scenarios

import steelyard as sy


def run(scenario: Scenario, samples: int) -> pl.DataFrame:
    """One row for each recipe and estimate. Each recipe is judged only on what the summary needs of it."""
    ys, targets = scenario.ys, sy.Targets.from_frame(scenario.population, shape="x")

    def weighted(split="proportional", **options):
        return lambda sample: sample.adjust_nonresponse(**scenario.classes, split=split).calibrate(
            targets, **options
        )

    def total(variance):
        return lambda fit: fit.total(ys, variance=variance)

    others = [
        lambda fit: fit.quantile(ys, [0.5, 0.9]),
        lambda fit: fit.ratio(ys, "other"),
        lambda fit: fit.mean(ys, by="domain"),
        lambda fit: fit.total(ys, by="domain"),
    ]
    recipes = {
        "default": (weighted(shape=False), [total("robust"), total("linearization"), *others]),
        "shape": (weighted(), [total("robust")]),
        "paper": (weighted("equal", shape=False, variant="paper"), [total("posterior")]),
        "linear": (weighted(shape=False, method="linear"), [total("linearization")]),
    }
    tables = [
        sy.simulate(
            scenario.population,
            scenario.plan,
            {name: recipe},
            estimates,
            samples=samples,
            rng=2027,
            workers=1,
        )
        for name, (recipe, estimates) in recipes.items()
    ]
    labels = {"scenario": pl.lit(scenario.name), "group": pl.lit(scenario.group), "samples": samples}
    return pl.concat(table.to_polars().drop("note") for table in tables).with_columns(**labels)


def markdown(df: pl.DataFrame) -> str:
    def cell(value):
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [df.columns, ["---"] * df.width, *([cell(value) for value in row] for row in df.rows())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def totals(results: pl.DataFrame) -> pl.DataFrame:
    """The whole-population totals, with the paper's interval and linear calibration's error as yardsticks."""
    df = results.filter(pl.col("estimand") == "total", ~pl.col("of").str.contains(","))
    df = df.with_columns(interval=pl.col("recipe") + ", " + pl.col("variance"))
    for recipe, columns in (("paper", ["length", "score"]), ("linear", ["mae"])):
        yardstick = df.filter(recipe=recipe).select("scenario", "of", *columns)
        df = df.join(yardstick, on=["scenario", "of"], suffix="_base", maintain_order="left")
        df = df.with_columns(pl.col(name) / pl.col(f"{name}_base") for name in columns)
    return df


def summarise(results: pl.DataFrame) -> None:
    def geometric(name):
        return pl.col(name).log().mean().exp()

    def coverage(floor):
        worst = pl.col("coverage").arg_min()
        return {
            "cases": pl.len(),
            "mean coverage": pl.col("coverage").mean(),
            "worst": pl.col("coverage").min(),
            f"under {floor}": (pl.col("coverage") < floor).sum(),
            "worst case": pl.col("scenario").get(worst) + ": " + pl.col("of").get(worst),
        }

    df = totals(results)
    by_interval = df.group_by("group", "interval", maintain_order=True)
    print(markdown(by_interval.agg(length=geometric("length"), score=geometric("score"), **coverage(0.92))))

    errors = df.filter(pl.col("variance") == "robust")
    curved = errors.filter(pl.col("scenario").str.starts_with("paper"), pl.col("of") != "linear")
    curved = curved.with_columns(group="the paper's curved, " + pl.col("scenario").str.extract(r"(n=\d+)"))
    by_recipe = pl.concat([errors, curved]).group_by("group", "recipe", maintain_order=True)
    print(markdown(by_recipe.agg(geometric("mae"), worst=pl.col("mae").max())))

    rest = results.filter(
        pl.col("recipe") == "default", (pl.col("estimand") != "total") | pl.col("of").str.contains(",")
    )
    print(markdown(rest.group_by("group", "estimand", maintain_order=True).agg(**coverage(0.9))))
    whole = df.group_by("scenario", "recipe").first()
    print(f"Failed samples: {whole['failed'].sum()} of {whole['samples'].sum()}")


def plot(results: pl.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    df, figure = totals(results), Figure(figsize=(9, 3), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    shown = {
        "linear, linearization": "Textbook",
        "paper, posterior": "The paper's",
        "default, robust": "Robust",
        "shape, robust": "Robust, with shape",
    }
    for row, interval in enumerate(shown):
        part = df.filter(interval=interval)
        height = row + np.random.default_rng(0).uniform(-0.25, 0.25, len(part))
        for axis, name in zip(axes, ("coverage", "score")):
            axis.scatter(
                part[name], height, s=10, alpha=0.6, linewidths=0, color="#1f6f8b" if row > 1 else "#777777"
            )
    axes[0].set(
        yticks=range(4), yticklabels=shown.values(), xlabel="Coverage of the 95% interval", ylim=(3.5, -0.5)
    )
    axes[1].set(xscale="log", xlabel="Interval score over the paper's (lower is better)")
    axes[1].set_xticks([0.125, 0.25, 0.5, 1, 2], labels=["1/8", "1/4", "1/2", "1", "2"])
    axes[1].minorticks_off()
    for axis, mark in zip(axes, (0.95, 1)):
        axis.axvline(mark, color="black", linewidth=0.7)
        axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="the folder of real populations")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--only", default="*", help="a pattern for the names of the scenarios")
    parser.add_argument("--keep", type=Path, help="a folder that keeps each scenario's table, and is reused")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    tables = []
    for scenario in scenarios(arguments.data):
        if not fnmatch.fnmatch(scenario.name, arguments.only):
            continue
        kept = arguments.keep and arguments.keep / f"{scenario.name} {arguments.samples}.csv"
        if kept and kept.exists():
            tables.append(pl.read_csv(kept))
            continue
        tables.append(run(scenario, arguments.samples))
        if kept:
            kept.parent.mkdir(exist_ok=True)
            tables[-1].write_csv(kept)
    results = pl.concat(tables, how="vertical_relaxed")
    summarise(results)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
