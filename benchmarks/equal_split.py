"""Each variance method against the true variance of a total after `split="equal"`, by clusters in a stratum."""

import argparse

import numpy as np
import polars as pl
from measure import print_row

import steelyard as sy

CLUSTERS, SIZE = 40, 8
METHODS = {
    "linearization": "linearization",
    "jackknife": "jackknife",
    "bootstrap": sy.Replication("bootstrap", count=40),
    "brr": "brr",
}


def draw(per_stratum: int, rng: np.random.Generator) -> sy.Sample:
    """Equal weights, 70% response and four classes that cut across the clusters, which explain a fifth of y."""
    psu = np.arange(CLUSTERS).repeat(SIZE)
    columns = {
        "h": psu // per_stratum,
        "psu": psu,
        "class": rng.integers(0, 4, len(psu)),
        "responded": rng.random(len(psu)) < 0.7,
        "y": rng.normal(0, 1, CLUSTERS)[psu] + rng.normal(0, 2, len(psu)),
    }
    sample = sy.Sample(pl.DataFrame(columns), strata="h", cluster="psu", respondent="responded")
    return sample.adjust_nonresponse(by="class", split="equal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200, help="samples for each estimated variance")
    samples, rng = parser.parse_args().samples, np.random.default_rng(1)
    # Strata do not change the estimate, so one true variance serves every row. The true total is 0.
    squares = np.array(
        [draw(2, rng).total("y", variance="linearization").estimate ** 2 for _ in range(25 * samples)]
    )
    truth, error = squares.mean(), squares.std() / squares.mean() / len(squares) ** 0.5
    print_row("Clusters a stratum", *METHODS, heading=True)
    for per_stratum in (2, 4, 10):
        fits, cells = [draw(per_stratum, rng) for _ in range(samples)], []
        for name, method in METHODS.items():
            if name == "brr" and per_stratum > 2:
                cells.append("")
                continue
            ratios = np.array([fit.total("y", variance=method).se ** 2 for fit in fits]) / truth
            spread = np.hypot(ratios.std() / samples**0.5, error * ratios.mean())
            cells.append(f"{ratios.mean():.2f} ± {spread:.2f}")
        print_row(per_stratum, *cells)


if __name__ == "__main__":
    main()
