import numpy as np
import pytest

import steelyard as sy
from steelyard.studies import methods
from steelyard.studies.populations import populations


def test_cht_is_the_solution_of_the_papers_quadratic_programme():
    population, plan = populations(2), sy.Plan(150, proportional_to="v", response="response")
    drawn, targets = plan.draw(population, rng=1), sy.Targets.from_frame(population, totals="x")
    x, weight, responded = (drawn[name].to_numpy() for name in ("x", "weight", "responded"))
    group = x.argsort().argsort() // 30
    start = (np.bincount(group, weight) / np.bincount(group, responded))[group][responded]
    rows, slopes = np.vstack([np.ones(len(start)), x[responded]]), start / x[responded]
    gap = [10_000, population["x"].sum()] - rows @ start
    expected = start + slopes * (np.linalg.solve(rows * slopes @ rows.T, gap) @ rows)
    assert methods.CHT.weigh(plan.sample(drawn), targets).weights[responded] == pytest.approx(expected)


def test_the_error_of_a_paired_ratio_is_its_spread_over_repeats():
    rng = np.random.default_rng(0)
    shared = rng.exponential(size=(2000, 300))
    ratios, errors = np.array(
        [methods.paired_ratio(row + rng.exponential(size=300), row) for row in shared]
    ).T
    assert errors.mean() == pytest.approx(ratios.std(), rel=4 / (2 * 2000) ** 0.5)


def test_a_ratio_uses_only_the_samples_that_gave_both_values():
    assert methods.paired_ratio(np.array([2, 4, np.nan, 50]), np.array([1, 2, 9, np.nan])) == (2, 0)
