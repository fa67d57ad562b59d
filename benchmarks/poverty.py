"""Standard errors and coverage of poverty measures and shares, on real skewed populations.

    python benchmarks/poverty.py FOLDER [--samples 500]

Each sample has 300 units drawn at random, and is taken as it is and raked to N and the total of a size column.
A line gives the reported standard error over the true error, and the coverage, with their ranges over the populations.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import steelyard as sy

CASES = [  # the file, the size and y
    ("swissmunicipalities", "POPTOT", "Airbat"),
    ("agpop", "acres87", "acres92"),
    ("us_hospitals", "costs_2018", "revenue_2019"),
]
MEASURES = ("rate", "rate in a domain", "gap", "top 10%", "bottom 40%", "quintile ratio")
METHODS = ("robust", "linearization")
SIZE, DOMAIN = 300, 0.35


def figures(fit, variance):
    tables = [
        fit.poverty("y", variance=variance),
        fit.where("domain").poverty("y", variance=variance),
        fit.poverty("y", gap=True, variance=variance),
        fit.share("y", top=0.1, bottom=0.4, variance=variance),
        fit.quintile_ratio("y", variance=variance),
    ]
    return [
        np.concatenate([table[name] for table in tables]) for name in ("estimate", "se", "lower", "upper")
    ]


def results(folder, file, size, y, samples):
    """By calibration, method and measure."""
    rng = np.random.default_rng(0)
    frame = pl.read_csv(folder / f"{file}.csv", infer_schema_length=None, null_values="NA")
    frame = frame.select(x=size, y=y).filter((pl.col("x") >= 0) & (pl.col("y") >= 0))
    frame = frame.with_columns(domain=rng.random(len(frame)) < DOMAIN, N=len(frame))
    targets, truth = sy.Targets.from_frame(frame, totals=["x"]), figures(sy.Sample(frame), "linearization")[0]
    found = []
    for _ in range(samples):
        sample = sy.Sample(frame[rng.choice(len(frame), SIZE, replace=False)], fpc="N")
        fits = sample, sample.calibrate(targets, method="raking")
        found.append([[figures(fit, variance) for variance in METHODS] for fit in fits])
    estimate, se, lower, upper = np.moveaxis(found, 3, 0)
    ratio = np.sqrt((se**2).mean(axis=0) / ((estimate - truth) ** 2).mean(axis=0))
    return ratio, ((lower <= truth) & (truth <= upper)).mean(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=500)
    given = parser.parse_args()
    found = np.array([results(given.folder, *case, given.samples) for case in CASES])
    least, most = found.min(axis=(0, 2)), found.max(axis=(0, 2))
    for place, measure in enumerate(MEASURES):
        ranges = [
            f"{least[kind, method, place]:.2f} to {most[kind, method, place]:.2f}"
            for method in range(len(METHODS))
            for kind in range(2)
        ]
        print(measure, *ranges, sep=" | ")


if __name__ == "__main__":
    main()
