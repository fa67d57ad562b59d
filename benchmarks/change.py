"""Standard errors and intervals of changes on real populations with two years: the figures of docs/change.md.

    python benchmarks/change.py --data FOLDER

Each year is stratified by its own size, as in the business design of populations.py, so units change stratum. The
samples are drawn by permanent random numbers, and each is adjusted for nonresponse and calibrated to its own register.

    panel       the same random numbers, and full response
    rotation    a quarter of the numbers are drawn anew, and units respond as in the business design. Half of them
                do as they did the year before
    births      as rotation, and 5% of the units are missing from each year's register
    poisson     as rotation, with Poisson samples in proportion to size
    large       as rotation, with half of each stratum drawn
    apart       as rotation, with all the numbers drawn anew
"""

import argparse
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from intervals import print_table

import steelyard as sy

SEED = 2027
# The file, its years, the size column, two outcomes and the denominator of a ratio.
POPULATIONS = {
    "hospitals": ("us_hospitals.csv", (2018, 2019), "fte", ("revenue", "salaries"), "discharges"),
    "districts": ("michigan_districts.csv", (1997, 1998), "enrol", ("spending", "free_lunch"), "teachers"),
    "industries": ("us_manufacturing.csv", (2007, 2009), "employment", ("shipments", "materials"), "capital"),
}
# By design: the share of the random numbers that are drawn anew.
RENEWED = {"panel": 0, "rotation": 0.25, "births": 0.25, "poisson": 0.25, "large": 0.25, "apart": 1}
DRAWN, WHOLE, PERSISTENT, BORN, DOMAINS = 40, 3, 0.5, 0.05, 3


@dataclass(frozen=True)
class Case:
    design: str
    registers: list[pl.DataFrame]
    size: str
    outcomes: tuple[str, ...]
    denominator: str

    @classmethod
    def of(cls, folder: Path, population: str, design: str) -> Case:
        file, years, size, outcomes, denominator = POPULATIONS[population]
        columns = [size, *outcomes, denominator]
        df = pl.read_csv(folder / file, infer_schema_length=None)
        df = (
            df.select(f"{name}_{year}" for name in columns for year in years)
            .drop_nulls()
            .with_row_index("id")
        )
        rng = np.random.default_rng(0)
        df = df.with_columns(group=rng.integers(DOMAINS, size=len(df)))
        absent = (
            rng.choice(3, len(df), p=[BORN, BORN, 1 - 2 * BORN])
            if design == "births"
            else np.full(len(df), 2)
        )
        registers = []
        for wave, year in enumerate(years):
            register = df.filter(absent != wave).select(
                "id", "group", **{name: f"{name}_{year}" for name in columns}
            )
            register = register.sort(size, maintain_order=True)
            rank = np.linspace(0, 1, len(register))
            stratum = np.searchsorted([0.5, 0.8], rank, side="right")
            stratum[-min(30, len(register) // 15) :] = WHOLE
            chance = np.where(stratum == WHOLE, 0.85, 0.45 + 0.25 * rank) if design != "panel" else 1.0
            registers.append(
                register.with_columns(stratum=stratum, chance=chance).with_columns(N=pl.len().over("stratum"))
            )
        return cls(design, registers, size, outcomes, denominator)

    @cached_property
    def targets(self) -> list[sy.Targets]:
        return [sy.Targets.from_frame(register, totals=self.size) for register in self.registers]

    def fits(self, rng: np.random.Generator, winsorize: bool = False) -> list[sy.Sample]:
        count = max(register["id"].max() for register in self.registers) + 1
        numbers, willing, fits = rng.random(count), rng.random(count), []
        for register, targets in zip(self.registers, self.targets):
            ids = register["id"].to_numpy()
            df = register.with_columns(
                number=numbers[ids], responded=willing[ids] < register["chance"].to_numpy()
            )
            fits.append(self._drawn(df).adjust_nonresponse(by="stratum").calibrate(targets))
            numbers = np.where(rng.random(count) < RENEWED[self.design], rng.random(count), numbers)
            willing = np.where(rng.random(count) < PERSISTENT, willing, rng.random(count))
        return [fit.winsorize(self.outcomes) for fit in fits] if winsorize else fits

    def _drawn(self, df: pl.DataFrame) -> sy.Sample:
        whole = pl.col("stratum") == WHOLE
        if self.design == "poisson":
            size = pl.col(self.size).sqrt()
            chance = (
                pl.when(whole).then(1).otherwise((DRAWN * size / size.sum().over("stratum")).clip(0.005, 1))
            )
            df = df.with_columns(w=1 / chance).filter(pl.col("number") * pl.col("w") < 1)
            return sy.Sample(df, weight="w", strata="stratum", poisson=True, respondent="responded")
        drawn = pl.col("N") // 2 if self.design == "large" else DRAWN
        df = df.filter(whole | (pl.col("number").rank().over("stratum") <= drawn))
        return sy.Sample(df, strata="stratum", fpc="N", respondent="responded")

    def changes(self, fits: list[sy.Sample], variance: str = "robust") -> dict[str, sy.Estimates]:
        totals = [fit.total(self.outcomes, variance=variance) for fit in fits]
        ratios = [fit.ratio(self.outcomes[0], self.denominator, variance=variance) for fit in fits]
        means = [fit.mean(self.outcomes[0], by="group", variance=variance) for fit in fits]
        known = {"id": "id", "registers": self.registers if self.design == "births" else None}
        return {
            "total": sy.change(*totals, **known),
            "relative": sy.change(*totals, relative=True, **known),
            "ratio": sy.change(*ratios, **known),
            "domain mean": sy.change(*means, **known),
        }


def run(case: Case, samples: int, variance: str, winsorize: bool) -> pl.DataFrame:
    truths = case.changes([sy.Sample(register) for register in case.registers], "linearization")
    rng, rows = np.random.default_rng(SEED), []
    for _ in range(samples):
        for estimand, table in case.changes(case.fits(rng, winsorize), variance).items():
            figures = np.array(
                [table[name] - truths[estimand]["estimate"] for name in ("estimate", "lower", "upper")]
            )
            rows += [(estimand, row, *each) for row, each in enumerate(zip(*figures, table["se"]))]
    df = pl.DataFrame(rows, schema=["estimand", "row", "error", "lower", "upper", "se"], orient="row")
    error = (pl.col("error") ** 2).mean().sqrt()
    return df.group_by("estimand", "row", maintain_order=True).agg(
        se=(pl.col("se") ** 2).mean().sqrt() / error,
        coverage=((pl.col("lower") <= 0) & (pl.col("upper") >= 0)).mean(),
        length=(pl.col("upper") - pl.col("lower")).mean() / (2 * 1.96 * error),
    )


def summarise(results: pl.DataFrame, by: str) -> None:
    df = results.group_by(by, maintain_order=True).agg(
        pl.len().alias("Cases"),
        pl.col("se").log().mean().exp().alias("SE over error"),
        pl.col("se").min().alias("Least"),
        pl.col("se").max().alias("Most"),
        pl.col("coverage").mean().alias("Mean coverage"),
        pl.col("coverage").min().alias("Worst"),
        pl.col("length").mean().alias("Length"),
    )
    print_table(df)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="the folder of real populations")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", choices=RENEWED, default=list(RENEWED))
    parser.add_argument("--variance", default="robust")
    parser.add_argument("--csv", type=Path, help="where to write every case")
    parser.add_argument("--winsorize", action="store_true")
    arguments = parser.parse_args()
    results = pl.concat(
        run(
            Case.of(arguments.data, population, design),
            arguments.samples,
            arguments.variance,
            arguments.winsorize,
        ).with_columns(population=pl.lit(population), design=pl.lit(design))
        for design in arguments.designs
        for population in POPULATIONS
    )
    for by in ("design", "population", "estimand"):
        summarise(results, by)
    if arguments.csv:
        results.write_csv(arguments.csv)


if __name__ == "__main__":
    main()
