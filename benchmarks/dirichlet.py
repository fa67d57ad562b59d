"""Time the constrained Dirichlet: its mean, its effective draws, and the search for implied equalities."""

import timeit
from collections.abc import Callable
from time import process_time
from typing import Any

import numpy as np
from measure import print_row

from steelyard.numerics.dirichlet.law import ConstrainedDirichlet


def seconds(call: Callable[[], object], repeat: int) -> float:
    """The least CPU time of several calls."""
    return min(timeit.repeat(call, timer=process_time, number=1, repeat=repeat))


def paper(count: int) -> dict[str, Any]:
    """The paper's constraints: the mean of one skewed variable, and no share above 5 / n."""
    rng = np.random.default_rng(count)
    x, weights = rng.lognormal(0.75, 0.7, count), rng.lognormal(0, 0.3, count)
    return {"alpha": weights / weights.mean(), "A_eq": [x], "b_eq": [1.1 * x.mean()], "upper": 5 / count}


def time_mean(count: int) -> None:
    given = paper(count)
    taken = seconds(lambda: ConstrainedDirichlet(**given).mean(), 200 if count < 10_000 else 2)
    print_row(f"{count:,}", f"{1e3 * taken:,.1f}")


def time_draws(count: int) -> None:
    law, size = ConstrainedDirichlet(**paper(count)), 20_000 if count < 100 else 1000
    pilot = seconds(lambda: law.sample(1, rng=0), 1)
    start = process_time()
    draws = law.sample(size, rng=1)
    taken = process_time() - start
    rate = law.diagnose(draws).ess.min() / taken
    print_row(f"{count:,}", f"{pilot:.2f}", f"{rate:,.0f}", f"{1e6 / rate / count:.1f}")


def time_implied(name: str, rows: np.ndarray) -> None:
    given = {"alpha": np.ones(1000), "A_ub": rows, "b_ub": rows.mean(axis=1)}
    taken = seconds(lambda: ConstrainedDirichlet(**given), 3)
    print_row(name, 999 - ConstrainedDirichlet(**given).dimension, f"{taken:.2f}")


def main() -> None:
    print_row("n", "Construction and mean, ms", heading=True)
    for count in (44, 1000, 1_000_000):
        time_mean(count)

    print()
    ConstrainedDirichlet(**paper(10)).sample(1)  # loads the compiled sampler
    print_row("n", "Pilot, s", "Effective draws a second", "Microseconds a draw and unit", heading=True)
    for count in (44, 300, 1000, 10_000):
        time_draws(count)

    print()
    print_row("Inequalities on 1,000 variables", "Implied equalities", "Construction, s", heading=True)
    dense = np.random.default_rng(0).normal(size=(100, 1000))
    time_implied("10 group sums", np.kron(np.eye(10), np.ones(100)))
    time_implied("500 sums of pairs", np.kron(np.eye(500), np.ones(2)))
    time_implied("101 dense rows", np.vstack([dense, -dense[:50].sum(axis=0)]))
    time_implied("1,000 orderings in a cycle", np.eye(1000) - np.roll(np.eye(1000), 1, axis=1))


if __name__ == "__main__":
    main()
