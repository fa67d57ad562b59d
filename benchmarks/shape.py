"""What `shape` does to the error of a total: the figures of docs/choosing.md.

    python benchmarks/shape.py --data FOLDER --recipes shape --seed 1

FOLDER holds the test bed that populations.py describes. Without it, only the paper's populations run.
Every recipe sees the same samples, and its error is given over that of linear calibration.
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import populations as bed
from scipy.stats import gmean

import steelyard as sy
from steelyard.simulation.trials import quietly
from steelyard.studies.populations import populations

TEXTBOOK = "linear"
RECIPES: dict[str, dict] = {
    TEXTBOOK: {"method": "linear", "shape": False},
    "default": {"shape": False},
    "shape": {},
    "tight_shape": {"tight_shape": True},
}
PAPER = "the paper's curved"
RESAMPLES = 100  # for the Monte Carlo error


def scenarios(data: Path | None, designs: list[str]) -> Iterator[tuple[str, bed.Scenario]]:
    paper = populations(1)
    for size in (None, "v"):
        plan = sy.Plan(150, proportional_to=size, response="response")
        name = "unequal chances" if size else "equal chances"
        yield PAPER, bed.Scenario(name, "random", paper, "x", ["x"], ["y1", "y2"], plan)
    for design in designs if data else ():
        yield from ((design, bed.scenario(data, entry, design)) for entry in bed.listed(data))


def errors(scenario: bed.Scenario, recipes: list[str], samples: int, seed: int) -> np.ndarray:
    """An array of recipes by outcomes by samples, without the samples that any recipe could not weight."""
    targets, found = scenario.targets(shape=scenario.size), []
    truth = scenario.population.select(scenario.outcomes).sum().to_numpy()[0]
    for index in range(samples):
        drawn = scenario.plan.draw(scenario.population, rng=seed * samples + index)
        with suppress(sy.SteelyardError), quietly():
            adjusted = scenario.adjusted(scenario.plan.sample(drawn))
            weights = [adjusted.calibrate(targets, **RECIPES[name]).weights for name in recipes]
            found.append(weights @ drawn.select(scenario.outcomes).to_numpy().astype(float) - truth)
    return np.stack(found, axis=-1)


def report(group: str, recipes: list[str], found: dict[str, np.ndarray]) -> None:
    """`found` has an array of recipes by samples for each case. The paper measures the mean absolute error."""
    power = 1 if group == PAPER else 2

    def ratios(losses: Iterable[np.ndarray]) -> np.ndarray:
        means = np.array([loss.mean(axis=1) for loss in losses])
        return (means / means[:, :1]) ** (1 / power)

    def resampled(loss: np.ndarray, seed: int) -> np.ndarray:
        """The outcomes of a scenario share their samples, and so do their resamples."""
        return loss[:, np.random.default_rng(seed).integers(loss.shape[1], size=loss.shape[1])]

    losses = [np.abs(each) ** power for each in found.values()]
    table = ratios(losses)
    again = [ratios(resampled(loss, seed) for loss in losses) for seed in range(RESAMPLES)]
    noise, case_noise = np.std([gmean(each) for each in again], axis=0), np.std(again, axis=0)
    for name, column, se, case_se in list(zip(recipes, table.T, noise, case_noise.T))[1:]:
        at = column.argmax()
        worst = f"{column[at]:.3f} ± {case_se[at]:.3f} ({list(found)[at]})"
        print(
            f"| {group} | {name} | {gmean(column):.3f} ± {se:.3f} | {column.min():.3f} | {worst} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="the folder of real populations")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--designs", nargs="+", choices=bed.DESIGNS, default=["random", "business"])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    arguments = parser.parse_args()
    recipes, lost = list(dict.fromkeys([TEXTBOOK, *arguments.recipes])), 0
    print("| Cases | Recipe | Geometric mean | Best | Worst |\n| --- | --- | --- | --- | --- |")
    for group, members in groupby(scenarios(arguments.data, arguments.designs), itemgetter(0)):
        found = {}
        for _, scenario in members:
            each = errors(scenario, recipes, arguments.samples, arguments.seed)
            found |= {f"{scenario.name}: {y}": each[:, place] for place, y in enumerate(scenario.outcomes)}
            lost += arguments.samples - each.shape[-1]
        report(group, recipes, found)
    print(f"Samples that could not be weighted: {lost}")


if __name__ == "__main__":
    main()
