"""The test bed: real populations, and the designs by which they are sampled.

A folder holds the populations and `scenarios.json`, which gives for each scenario a file, its size column, the
totals to calibrate to and the outcomes. With units ranked by size from 0 to 1, the designs are

    random    150 at random, responding with chance 0.4 - 0.2 rank, in five classes by size
    business  the largest min(30, N / 15) taken whole, and 40 from each of three strata cut at ranks 0.5 and 0.8,
              responding with chance 0.45 + 0.25 rank, or 0.85 if taken whole
    jumpers   as business, after N / 200 units of rank under 0.8 get the outcomes of units above 0.9
    large     as business, with 200 a stratum
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import steelyard as sy

DESIGNS = ("random", "business", "jumpers", "large")
WHOLE = 3  # the stratum that is taken whole


@dataclass(frozen=True)
class Scenario:
    name: str
    design: str
    population: pl.DataFrame
    size: str
    totals: list[str]
    outcomes: list[str]
    plan: sy.Plan

    def adjusted(self, sample: sy.Sample) -> sy.Sample:
        if self.design == "random":
            return sample.adjust_nonresponse(by=self.size, classes=5)
        return sample.adjust_nonresponse(by="stratum")

    def targets(self, **more) -> sy.Targets:
        return sy.Targets.from_frame(self.population, totals=self.totals, **more)


def listed(folder: Path) -> list[dict]:
    return json.loads((folder / "scenarios.json").read_text())


def scenario(folder: Path, entry: dict, design: str, keep: tuple[str, ...] = ()) -> Scenario:
    """`keep` names further columns, such as those of domains or clusters."""
    size, totals, outcomes = entry["size"], entry["totals"], entry["outcomes"]
    population = (
        pl.read_csv(folder / entry["file"], infer_schema_length=None)
        .select(*dict.fromkeys([size, *totals, *outcomes, *keep]))
        .drop_nulls()
        .filter(pl.all_horizontal(pl.col(totals) >= 0))
        .sort(size, maintain_order=True)
    )
    count = len(population)
    rank = np.linspace(0, 1, count)
    stratum = np.searchsorted([0.5, 0.8], rank, side="right")
    stratum[-min(30, count // 15) :] = WHOLE
    if design == "jumpers":
        rng, order = np.random.default_rng(0), np.arange(count)
        jumpers = rng.choice(order[rank < 0.8], max(2, count // 200), replace=False)
        order[jumpers] = rng.choice(order[rank > 0.9], len(jumpers))
        population = population.with_columns(pl.col(outcomes).gather(order))
    if design == "random":
        chance, plan = 0.4 - 0.2 * rank, sy.Plan(150, response="chance")
    else:
        chance = np.where(stratum == WHOLE, 0.85, 0.45 + 0.25 * rank)
        drawn = dict.fromkeys(range(WHOLE), 200 if design == "large" else 40) | {WHOLE: count}
        plan = sy.Plan(drawn, strata="stratum", response="chance")
    name = f"{Path(entry['file']).stem} by {size}"
    return Scenario(
        name, design, population.with_columns(stratum=stratum, chance=chance), size, totals, outcomes, plan
    )
