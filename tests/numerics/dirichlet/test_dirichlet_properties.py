"""Random feasible problems: heavy-tailed rows, extreme alphas, targets near the edge, and repeats.

Means and draws are compared with weighted draws from NumPy's plain Dirichlet, which share no code with the law.
"""

import numpy as np
import pytest
from scipy.linalg import qr

from steelyard.numerics.dirichlet import chains, fourier
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet

pytestmark = pytest.mark.filterwarnings("ignore:The mean is rough")


@pytest.fixture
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


@pytest.mark.parametrize("seed", range(40))
def test_results_are_feasible_and_ignore_order_and_scale(seed, little_work):
    given, rng = problem(seed), np.random.default_rng(seed)
    law = ConstrainedDirichlet(**given)
    mean, draws = law.mean(), law.sample(100, rng=rng)
    for points in (mean, law.interior_point(), draws):
        assert_feasible(given, points)
    assert (mean < given["upper"]).all()

    order = rng.permutation(len(mean))
    other = ConstrainedDirichlet(**disguised(given, order, rng))
    assert other.route == law.route
    np.testing.assert_allclose(other.mean(), mean[order], rtol=1e-6)


def assert_matches(law, points, weights, aim):
    """Weighted `points` follow the law. The mean may miss theirs by the relative `aim`, beyond Monte Carlo error."""
    weights = weights / weights.sum()
    assert 1 / (weights @ weights) > 5000

    def expectation(values):
        mean = weights @ values
        return mean, np.sqrt(weights**2 @ (values - mean) ** 2)

    truth, se = expectation(points)
    np.testing.assert_array_less(np.abs(law.mean() - truth), 4.5 * se + aim * truth)

    # The chance of exceeding the mean is well estimated even for a share that is seldom large.
    chance, se = expectation(points > truth)
    draws = law.sample(4000, rng=1)
    draws_se = np.sqrt(chance * (1 - chance) / (len(draws) / 2))  # at least half count as independent
    np.testing.assert_array_less(np.abs((draws > truth).mean(axis=0) - chance), 4.5 * np.hypot(se, draws_se))


@pytest.mark.parametrize("count", [4, 6, 20])
@pytest.mark.parametrize("powers", [(-2, 0), (-2, 1.5), (-0.3, 0.3), (1, 3)])
def test_inequalities_against_rejection_sampling(count, powers):
    rng = np.random.default_rng(count)
    alpha, rows = 10 ** rng.uniform(*powers, count), rng.lognormal(sigma=1.5, size=(2, count))
    points = rng.dirichlet(alpha, 300_000)
    limits = np.quantile(points @ rows.T, 0.6, axis=0)
    law = ConstrainedDirichlet(alpha, A_ub=rows, b_ub=limits)
    assert_matches(law, points, 1.0 * (points @ rows.T <= limits).all(axis=1), aim=1e-3)


@pytest.mark.parametrize(("count", "totals"), [(n, k) for n in (6, 12, 24) for k in (1, 2, 3)])
@pytest.mark.parametrize("capped", [False, True])
def test_equalities_against_importance_sampling(count, totals, capped):
    rng = np.random.default_rng([count, totals, capped])
    alpha = 10 ** rng.uniform(-0.3, 0.7, count)
    rows = np.vstack([np.ones(count), rng.lognormal(sigma=0.7, size=(totals, count))])
    share = alpha / alpha.sum()
    targets, upper = rows @ rng.dirichlet(300 * share), 2.5 * share if capped else np.ones(count)

    # Keep the plain draws of all but a few shares, and solve the constraints for those few. The others have the
    # density prod p^(alpha - 1) rest^(sum of the few alphas - 1), which leaves these weights.
    few = qr(rows * np.sqrt(alpha) * (alpha > 1), pivoting=True)[2][: len(rows)]
    points = rng.dirichlet(alpha, 400_000)
    rest = points[:, few].sum(axis=1)
    points[:, few] += np.linalg.solve(rows[:, few], (targets - points @ rows.T).T).T
    inside = ((points > 0) & (points < upper)).all(axis=1)
    points, rest = points[inside], rest[inside]
    log_weights = np.log(points[:, few]) @ (alpha[few] - 1) - (alpha[few].sum() - 1) * np.log(rest)

    law = ConstrainedDirichlet(alpha, A_eq=rows, b_eq=targets, upper=upper)
    assert_matches(law, points, np.exp(log_weights - log_weights.max()), aim=1e-3 if totals < 3 else 1e-2)
