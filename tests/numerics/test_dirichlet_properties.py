"""Random feasible problems: heavy-tailed rows, extreme alphas, targets near the edge, and repeats."""

import numpy as np
import pytest

from steelyard.numerics import chains, fourier
from steelyard.numerics.dirichlet import ConstrainedDirichlet


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    """The properties hold whatever the limits on work, and lower limits reach the later routes sooner."""
    monkeypatch.setattr(fourier, "_WORK", 1e8)
    monkeypatch.setattr(chains, "_MEAN_WORK", 3e6)


def problem(seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([3, 4, 5, 6, 15, 44, 200])
    alpha = 10 ** rng.uniform(*[(-3, 3), (-3, 3), (-0.3, 0.3), (-1, 1), (1, 3)][seed % 5], count)
    rows = rng.lognormal(
        sigma=rng.choice([0.5, 1.5, 3]), size=(min(rng.choice([1, 1, 2, 4]), count - 2), count)
    )
    point = rng.dirichlet(np.full(count, 2))
    upper = np.maximum(1.2 * point, 4 / count) if rng.random() < 0.5 else np.ones(count)
    lower = point * rng.uniform(0, 0.8, count) * (rng.random() < 0.2)
    if rng.random() < 0.3:
        rows[:, 1] = rows[:, 0]
    if rng.random() < 0.4:
        corner = lower.copy()
        for i in np.argsort(rng.normal(size=len(rows)) @ rows):
            corner[i] += min(1 - corner.sum(), upper[i] - corner[i])
        point = corner + 10 ** rng.uniform(-7, -1) * (point - corner)
    rows = np.vstack([rows, 3 * rows[0] + 1]) if rng.random() < 0.3 else rows
    under = rng.normal(size=(rng.choice([0, 0, 1, 2]), count))
    given = {"A_eq": rows, "b_eq": rows @ point, "A_ub": under, "b_ub": under @ point + 0.05}
    return given | {"alpha": alpha, "lower": lower, "upper": upper}


def disguised(given, order, rng):
    """The same problem with its units in another order and its rows on other scales."""
    other = {name: given[name][order] for name in ("alpha", "lower", "upper")}
    for kind, signs in (("eq", [-1, 1]), ("ub", [1])):
        scales = rng.choice(signs) * 10 ** rng.uniform(-9, 12, len(given[f"b_{kind}"]))
        other[f"A_{kind}"] = given[f"A_{kind}"][:, order] * scales[:, None]
        other[f"b_{kind}"] = given[f"b_{kind}"] * scales
    return other


def assert_feasible(given, points):
    assert np.abs(points.sum(axis=-1) - 1).max() < 1e-10
    assert np.abs(points @ given["A_eq"].T / given["b_eq"] - 1).max() < 1e-10
    assert (points @ given["A_ub"].T < given["b_ub"] + 1e-12).all()
    assert (points > given["lower"]).all() and (points <= given["upper"]).all()


@pytest.mark.filterwarnings("ignore:The mean is rough")
@pytest.mark.parametrize("seed", range(40))
def test_random_problems(seed):
    given, rng = problem(seed), np.random.default_rng(seed)
    law = ConstrainedDirichlet(**given)
    mean, draws = law.mean(), law.sample(600, rng=rng)
    for points in (mean, law.interior_point(), draws):
        assert_feasible(given, points)
    assert (mean < given["upper"]).all()

    # A share with a tiny alpha is rarely large. A short run misjudges it, and the others make up the difference.
    gaps, tiny = np.abs(draws.mean(axis=0) - mean), given["alpha"] < 0.1
    allowed = 5.5 * law.diagnose(draws).mc_error + law.error * mean + gaps[tiny].sum() + 1e-12
    assert (gaps < allowed).all()

    order = rng.permutation(len(mean))
    other = ConstrainedDirichlet(**disguised(given, order, rng))
    assert other.route == law.route
    np.testing.assert_allclose(other.mean(), mean[order], rtol=1e-6)
