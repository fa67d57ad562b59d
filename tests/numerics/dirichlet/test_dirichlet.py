import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, interpolate, sparse, special

from steelyard.errors import SteelyardError, SteelyardWarning
from steelyard.numerics.dirichlet.gamma import GammaUnits
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet
from steelyard.numerics.dirichlet.polya import polya_mean


def cases(shared, name):
    for case in json.loads((shared / "reference" / f"dirichlet_{name}.json").read_text()):
        given = {key: case.get(key) for key in ("A_eq", "b_eq", "A_ub", "b_ub", "upper")}
        yield case, ConstrainedDirichlet(case["alpha"], **given)


def test_reference_means(shared):
    for case, law in cases(shared, "mean"):
        mean, rows = law.mean(), np.reshape(case["A_eq"] or [], (-1, len(case["alpha"])))
        gaps = np.abs(mean / case["mean"] - 1)
        worst, typical = (1e-6, 1e-6) if len(rows) < 3 else (1e-2, 2e-3)
        assert gaps.max() < min(worst, law.error) + case["accuracy"], case["id"]
        assert np.sqrt(np.mean(gaps**2)) < typical + case["accuracy"], case["id"]
        np.testing.assert_allclose([mean.sum(), *rows @ mean], [1, *(case["b_eq"] or [])], rtol=1e-10)
        assert (mean > 0).all() and (mean < (case["upper"] or 1)).all()


def test_draws_agree_with_the_reference_means(shared):
    for case, law in cases(shared, "mean"):
        draws = law.sample(1000 if len(case["alpha"]) < 200 else 120, rng=1)
        z = (draws.mean(axis=0) - case["mean"]) / law.diagnose(draws).mc_error
        assert 0.5 < np.sqrt(np.mean(z**2)) < 1.5, case["id"]
        assert np.abs(z).max() < (4.5 if len(draws) == 1000 else 6), case["id"]  # short runs have heavy tails


def test_reference_inequalities(shared):
    for case, law in cases(shared, "inequalities"):
        assert law.error < 1e-6
        assert (np.abs(law.mean() - case["mean"]) < 4 * np.array(case["mc_se"])).all(), case["id"]
        draws = law.sample(20_000, rng=2)
        error = np.hypot(case["mc_se"], law.diagnose(draws).mc_error)
        assert (np.abs(draws.mean(axis=0) - case["mean"]) < 4 * error).all(), case["id"]
        assert (draws @ np.transpose(case["A_ub"]) <= np.array(case["b_ub"]) + 1e-12).all()


def mean_on_a_segment(alpha, rows, targets):
    """Adaptive quadrature where the constraints leave one degree of freedom."""
    point, along = np.linalg.lstsq(rows, targets)[0], np.linalg.svd(rows)[2][-1]
    ends = -point / along
    first, last = np.where(along > 0, ends, -np.inf).argmax(), np.where(along < 0, ends, np.inf).argmin()
    smooth = ~np.isin(np.arange(len(alpha)), [first, last])

    def moment(power):
        def density(t):
            return t**power * np.prod((point + t * along)[smooth] ** (alpha[smooth] - 1))

        powers = alpha[first] - 1, alpha[last] - 1
        return integrate.quad(
            density, ends[first], ends[last], weight="alg", wvar=powers, epsabs=0, epsrel=1e-9
        )[0]

    return point + moment(1) / moment(0) * along


@pytest.mark.parametrize(("count", "rows"), [(n, k) for n in range(3, 11) for k in (2, 3) if n > k])
def test_few_units_against_quadrature(count, rows):
    # Units that share a column split their total in proportion to alpha, and the totals lie on a segment.
    rng = np.random.default_rng([count, rows])
    alpha, groups = rng.uniform(0.4, 2.5, count), np.arange(count) % (rows + 1)
    columns = np.vstack([np.ones(rows + 1), rng.lognormal(size=(rows - 1, rows + 1))])
    targets, pooled = columns @ rng.dirichlet(np.full(rows + 1, 8)), np.bincount(groups, alpha)
    truth = (mean_on_a_segment(pooled, columns, targets) / pooled)[groups] * alpha
    law = ConstrainedDirichlet(alpha, A_eq=columns[1:, groups], b_eq=targets[1:])
    assert np.abs(law.mean() / truth - 1).max() < law.error + 1e-8
    assert law.error <= 1e-6


@pytest.mark.parametrize(
    ("rows", "smallest", "route", "tolerance"),
    [
        (2, 10, "fourier", 1e-6),
        (3, 10, "fourier", 1e-6),
        (3, 80, "fourier", 1e-6),
        (5, 80, "propagation", 2e-5),
    ],
)
def test_many_light_units_against_quadrature(rows, smallest, route, tolerance):
    # As above, with groups so large that their units enter through their cumulants. A group of 10 is heavy.
    rng = np.random.default_rng(rows)
    groups = np.repeat(np.arange(rows + 1), np.geomspace(smallest, 3000, rows + 1).astype(int))
    alpha = rng.uniform(0.4, 2.5, len(groups))
    columns, pooled = (
        np.vstack([np.ones(rows + 1), rng.lognormal(size=(rows - 1, rows + 1))]),
        np.bincount(groups, alpha),
    )
    point, along = pooled / pooled.sum(), np.linalg.svd(columns)[2][-1]
    totals = point + np.linspace(-1, 1, 200_001)[:, None] * along
    totals = totals[(totals > 0).all(axis=1)]
    density = special.softmax(np.log(totals) @ (pooled - 1))
    law = ConstrainedDirichlet(alpha, A_eq=columns[1:, groups], b_eq=columns[1:] @ point)
    assert law.route == route
    np.testing.assert_allclose(law.mean(), (density @ totals / pooled)[groups] * alpha, rtol=tolerance)


@pytest.mark.parametrize(
    ("shape", "rate", "lower", "upper"),
    [
        (0.3, 1, 0, 2),
        (2.5, -1, 0, 3),
        (1.5, 2, 0, 60),
        (0.5, -4, 0, 3),
        (0.4, 1, 0.01, 5),
        (150, 100, 0, 1.6),
    ],
)
def test_the_cumulants_of_a_truncated_gamma(shape, rate, lower, upper):
    def expectation(function):
        def integral(f):
            return integrate.quad(
                lambda z: f(z) * z ** (shape - 1) * np.exp(-rate * z), lower, upper, epsabs=0
            )[0]

        return integral(function) / integral(lambda z: 1)

    mean = expectation(lambda z: z)
    m2, m3, m4, m5, m6 = (expectation(lambda z, r=r: (z - mean) ** r) for r in range(2, 7))
    truth = mean, m2, m3, m4 - 3 * m2**2, m5 - 10 * m3 * m2, m6 - 15 * m4 * m2 - 10 * m3**2 + 30 * m2**3
    unit = GammaUnits(*np.array([[shape], [rate], [lower], [upper]], float))
    np.testing.assert_allclose(unit.cumulants(6)[:, 0], truth, rtol=1e-6)


@pytest.mark.parametrize("count", range(3, 11))
def test_few_units_against_splines(count):
    # With alphas of 1 the density of x'p is a B-spline with knots x, and raising one alpha doubles its knot.
    x = np.sort(np.random.default_rng(count).lognormal(size=count))

    def density(knots):
        return interpolate.BSpline.basis_element(np.sort(knots))(x.mean()) * (len(knots) - 1)

    truth = np.array([density(np.append(x, knot)) for knot in x]) / density(x) / count
    law = ConstrainedDirichlet(np.ones(count), A_eq=x, b_eq=x.mean())
    np.testing.assert_allclose(law.mean(), truth, rtol=1e-6)


def test_caps_against_quadrature():
    alpha, cap = np.array([0.6, 1.7, 2.4]), 0.45

    def moment(i):
        def density(second, first):
            p = np.array([first, second, 1 - first - second])
            return np.append(p, 1)[i] * np.prod(p ** (alpha - 1))

        return integrate.dblquad(density, 1 - 2 * cap, cap, lambda first: 1 - cap - first, cap, epsabs=1e-13)[
            0
        ]

    truth = np.array([moment(i) for i in range(3)]) / moment(3)
    np.testing.assert_allclose(ConstrainedDirichlet(alpha, upper=cap).mean(), truth, rtol=1e-6)


def test_without_constraints_it_is_the_dirichlet():
    law = ConstrainedDirichlet([1, 2, 5], upper=np.inf, lower=-1, A_ub=[1, 2, 3], b_ub=3)
    assert (law.route, law.error) == ("closed form", 0)
    np.testing.assert_allclose(law.mean(), [1 / 8, 2 / 8, 5 / 8])
    draws = law.sample(4000, rng=1)
    assert (np.abs(draws.mean(axis=0) - law.mean()) < 4 * law.diagnose(draws).mc_error).all()


def test_a_wide_range_costs_no_accuracy():
    # The first 30 shares sum to a beta variable, cut off at 0.5.
    alpha, first = np.full(60, 80.0), np.arange(60) < 30
    law = ConstrainedDirichlet(alpha, A_ub=first, b_ub=0.5)
    truth = 0.5 * special.betainc(2401, 2400, 0.5) / special.betainc(2400, 2400, 0.5)
    assert law.error < 1e-6
    assert law.mean()[first].sum() == pytest.approx(truth, rel=1e-6)


@pytest.mark.filterwarnings("ignore:The mean is rough")
def test_the_sampler_takes_over_when_no_other_route_is_accurate():
    # Four blocks with fixed sums are independent, so each block's mean can be had exactly on its own.
    alpha, x = np.array([0.15, 0.3, 0.2, 0.5]), np.array([1.0, 2, 4, 9])
    rows = np.kron(np.eye(4), [np.ones(4), x])
    law = ConstrainedDirichlet(np.tile(alpha, 4), A_eq=rows, b_eq=[0.25, 0.75] * 4)
    truth = np.tile(ConstrainedDirichlet(alpha, A_eq=x, b_eq=3).mean(), 4) / 4
    assert law.route == "sampler"
    with pytest.warns(SteelyardWarning, match=f"off by {law.error:.1%}"):
        assert np.abs(law.mean() / truth - 1).max() < law.error < 0.1

    order = np.random.default_rng(0).permutation(16)
    scales = np.array([1e-9, 1, 3, 1e12, -7, 1, 1e-3, 1e5])
    other = ConstrainedDirichlet(
        np.tile(alpha, 4)[order], A_eq=rows[:, order] * scales[:, None], b_eq=scales * ([0.25, 0.75] * 4)
    )
    np.testing.assert_allclose(other.mean(), law.mean()[order], rtol=1e-8)


def test_propagation_allows_for_a_dominant_unit():
    # Ten more constraints, on blocks of their own, force the route without changing the first block's law.
    x = np.random.default_rng(13).lognormal(sigma=0.5, size=300)
    alpha = np.linspace(0.35, 3, 300)
    x[0] = 400
    truth = ConstrainedDirichlet(alpha, A_eq=x, b_eq=2.5)
    blocks = np.append(np.full(300, -1), np.arange(2000) % 10)
    law = ConstrainedDirichlet(
        np.append(alpha, np.full(2000, 5)),
        A_eq=np.vstack([np.append(x, np.zeros(2000)), blocks == np.arange(10)[:, None]]),
        b_eq=[2.5 / 2] + [0.05] * 10,
    )
    assert (truth.route, law.route) == ("fourier", "propagation")
    assert np.abs(2 * law.mean()[:300] / truth.mean() - 1).max() < law.error < 1e-2


def test_a_rough_mean_says_so():
    rows = np.random.default_rng(0).lognormal(sigma=2, size=(4, 3000))
    law = ConstrainedDirichlet(np.full(3000, 0.002), A_eq=rows, b_eq=rows.mean(axis=1))
    with pytest.warns(SteelyardWarning, match="The mean is rough"):
        np.testing.assert_allclose(rows @ law.mean(), rows.mean(axis=1), rtol=1e-10)


def test_results_and_inputs_are_not_shared():
    alpha, x = np.ones(20), np.arange(20.0)
    law = ConstrainedDirichlet(alpha, A_eq=sparse.csr_array(x[None]), b_eq=[8])
    expected = ConstrainedDirichlet(alpha, A_eq=x, b_eq=8).mean()
    alpha[0] = x[0] = law.interior_point()[0] = law.mean()[0] = 5
    np.testing.assert_array_equal(law.mean(), expected)


def test_a_used_law_and_its_results_survive_pickle():
    x = np.arange(20.0)
    law = ConstrainedDirichlet(np.ones(20), A_eq=x, b_eq=8, A_ub=x**2, b_ub=100)
    mean, draws = law.mean(), law.sample(40, rng=1)
    results = law.diagnose(draws), polya_mean(x, upper=0.2, size=40, rng=1)
    copy, copied_results = pickle.loads(pickle.dumps((law, results)))
    np.testing.assert_array_equal(copy.mean(), mean)
    np.testing.assert_array_equal(copy.sample(40, rng=1), draws)
    np.testing.assert_equal(list(map(vars, copied_results)), list(map(vars, results)))


def test_the_common_case_needs_no_heavy_library():
    script = (
        "import sys; from steelyard.numerics.dirichlet.law import ConstrainedDirichlet as Law;"
        "Law([1.5] * 44, A_eq=[range(44)], b_eq=[19], upper=5 / 44).mean();"
        "assert not {'scipy.optimize', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"alpha": [1, 0, 2]}, "`alpha` must be positive, but is not at 1"),
        ({"alpha": [1, np.nan, 2]}, "`alpha` is missing or infinite at 1"),
        ({"alpha": []}, "at least one number"),
        ({"alpha": ["a", "b"]}, "only real numbers"),
        ({"A_eq": [[1, 2, 3]]}, "both `A_eq` and `b_eq`"),
        ({"A_eq": [[1, 2]], "b_eq": [1]}, r"3 alphas, but its shape is \(1, 2\)"),
        ({"A_ub": [[1, 2, 3], [1]], "b_ub": [1, 2]}, "rows of equal length"),
        ({"A_ub": [[1, np.inf, 3]], "b_ub": [1]}, r"`A_ub` is missing or infinite at \(0, 1\)"),
        ({"upper": [1, 1]}, "`upper` must be one number or one for each"),
        ({"lower": [0, 0.6, 0], "upper": 0.5}, "component 1 must be at least 0.6 and at most 0.5"),
        ({"upper": 0.3}, "upper bounds to 0.9"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(SteelyardError, match=message):
        ConstrainedDirichlet(**{"alpha": [1, 1, 1]} | given)


def test_bad_requests():
    law = ConstrainedDirichlet([1, 1, 1], upper=0.5)
    for size in (-1, 2.5, True, 10**12):
        with pytest.raises(SteelyardError, match="size"):
            law.sample(size)
    with pytest.raises(SteelyardError, match="`rng`"):
        law.sample(1, rng="seed")
    with pytest.raises(SteelyardError, match="at least 32 draws"):
        law.diagnose(law.sample(5))
