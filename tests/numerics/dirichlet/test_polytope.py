import numpy as np
import pytest
from scipy.optimize import linprog

from steelyard.errors import SteelyardError
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet
from steelyard.numerics.dirichlet.polytope import Polytope
from steelyard.numerics.dirichlet.standard import standard_form

X = np.array([1.0, 2, 4, 5, 9, 12])
FIRST = np.array([1.0, 1, 1, 0, 0, 0])
ALPHA = np.array([1.0, 2, 1, 3, 1, 2])
SCALES = [1, 1e-9, 1e12]


def rows_left(equal, under):
    """The number of rows in the standard form, given pairs of a row and its right side."""
    rows, high = (np.array(part, float) for part in zip((np.ones(6), 1), *equal, *under))
    low = np.where(np.arange(len(high)) <= len(equal), high, -np.inf)
    return len(standard_form(Polytope.of(rows, low, high, np.zeros(6), np.ones(6)), ALPHA)[1].targets)


@pytest.mark.parametrize("s", SCALES)
def test_spare_rows_are_dropped(s):
    assert rows_left([(X, 5), (s * X, 5 * s), (s * (X + 3), 8 * s), (0 * X, 0)], []) == 2
    assert rows_left([(FIRST, 0.4), (s * (1 - FIRST), 0.6 * s)], []) == 2
    assert rows_left([], [(X, 6), (-s * X, -4 * s), (2 * X + 1, 14)]) == 2  # one range
    assert rows_left([(FIRST, 0.4)], [(X, 6), (-s * (X + FIRST), -5 * s)]) == 3  # parallel given the equality
    assert rows_left([], [(s * X, 13 * s)]) == 1  # beyond every share
    assert rows_left([(X, 2)], [(s * X**2, 40 * s)]) == 2  # beyond what the equality allows
    assert rows_left([], [(s * np.eye(6)[0], 0.2 * s), (1 - np.eye(6)[1], 0.9)]) == 1  # bounds


@pytest.mark.parametrize("s", SCALES)
def test_implied_equalities(s):
    law = ConstrainedDirichlet(ALPHA, A_ub=[s * FIRST, 1 - FIRST], b_ub=[0.25 * s, 0.75])
    assert law.dimension == 4
    np.testing.assert_allclose(law.mean(), np.array([1, 2, 1, 6, 2, 4]) / 16, rtol=1e-6)

    pairs = np.kron(np.diag([1, s, 1]), [1, 1])
    law = ConstrainedDirichlet(ALPHA, A_ub=pairs, b_ub=[0.3, 0.4 * s, 0.3])
    assert law.dimension == 3
    np.testing.assert_allclose(law.mean(), [0.1, 0.2, 0.1, 0.3, 0.1, 0.2], rtol=1e-6)


@pytest.mark.parametrize("s", SCALES)
def test_forced_components(s):
    law = ConstrainedDirichlet(ALPHA, A_eq=s * FIRST, b_eq=0)
    np.testing.assert_allclose(law.mean(), [0, 0, 0, 1 / 2, 1 / 6, 1 / 3])
    law = ConstrainedDirichlet(ALPHA, A_eq=s * FIRST, b_eq=0.75 * s, upper=0.25)
    assert (law.sample(5, rng=1)[:, :3] == 0.25).all() and law.dimension == 2

    # Only the two rows together show that the third share is 0.
    law = ConstrainedDirichlet(ALPHA, A_eq=[s * FIRST, [1, 1, 0, 0, 0, 0]], b_eq=[0.3 * s, 0.3])
    np.testing.assert_allclose(law.mean(), [0.1, 0.2, 0, 0.35, 0.7 / 6, 0.7 / 3], rtol=1e-6)
    assert ((law.interior_point() > 0) == [1, 1, 0, 1, 1, 1]).all()


@pytest.mark.parametrize(
    ("given", "point"),
    [
        ({}, [1]),
        ({"upper": 0.1}, [0.1] * 10),
        ({"lower": [0.2, 0.3, 0.5]}, [0.2, 0.3, 0.5]),
        ({"A_eq": [1, 2], "b_eq": 1.3}, [0.7, 0.3]),
        ({"A_eq": [[1, 2, 3], [1, 4, 9]], "b_eq": [2, 4.5]}, [0.25, 0.5, 0.25]),
        ({"A_eq": [[1, 2, 3, 4], [1, 4, 9, 16]], "b_eq": [2, 4]}, [0, 1, 0, 0]),
        ({"A_eq": [1, 2, 3, 4], "b_eq": 3.2, "upper": 0.4}, [0, 0.2, 0.4, 0.4]),
        ({"A_ub": np.eye(5) - np.roll(np.eye(5), 1, 1), "b_ub": np.zeros(5)}, [0.2] * 5),
    ],
)
def test_one_point(given, point):
    law = ConstrainedDirichlet(np.full(len(point), 0.7), **given)
    assert law.dimension == 0
    np.testing.assert_allclose([law.mean(), law.interior_point(), *law.sample(2)], [point] * 4, atol=1e-12)


def test_implied_equalities_among_a_thousand_variables():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 1000))
    rows = np.vstack([rows, -rows[:10].sum(axis=0)])
    law = ConstrainedDirichlet(np.ones(1000), A_ub=rows, b_ub=rows.mean(axis=1))
    slack = rows.mean(axis=1) - rows @ law.interior_point()
    assert law.dimension == 989
    assert (np.abs(slack[[*range(10), 30]]) < 1e-12).all() and (slack[10:30] > 1e-9).all()


def test_a_thin_polytope_keeps_its_dimension():
    law = ConstrainedDirichlet(ALPHA, A_ub=[X, -X], b_ub=[5 + 1e-8, -5])
    assert law.dimension == 5
    np.testing.assert_allclose(law.mean(), ConstrainedDirichlet(ALPHA, A_eq=X, b_eq=5).mean(), rtol=2e-6)


def test_a_large_offset_in_a_row_changes_nothing():
    law = ConstrainedDirichlet(ALPHA, A_eq=X + 1e9, b_eq=5 + 1e9)
    np.testing.assert_allclose(law.mean(), ConstrainedDirichlet(ALPHA, A_eq=X, b_eq=5).mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"A_eq": X, "b_eq": 13}, "A_eq row 0 must equal 13, but it is at most 12 given the sum to one"),
        (
            {"A_eq": [X, 1e9 * X], "b_eq": [5, 4e9]},
            r"row 1 must equal 4000000000, but it is at least 5e\+09 given A_eq",
        ),
        (
            {"A_ub": [FIRST, X, 1 - FIRST], "b_ub": [0.2, 11, 0.7]},
            "A_ub row 2 must be at most 0.7, but it is at least 0.8 given the sum to one, A_ub row 0\\.",
        ),
        (
            {"A_eq": [X, FIRST], "b_eq": [4, 0.7], "upper": 0.2},
            "upper bounds of components 0, 1, 2",
        ),
        (
            {"A_ub": 1e-9 * FIRST, "b_ub": 1e-10, "lower": [0, 0.2, 0, 0, 0, 0]},
            "lower bounds of components 1\\.",
        ),
        ({"A_eq": X, "b_eq": 12 + 1e-9}, "less than one part in a billion"),
    ],
)
def test_an_empty_polytope_names_the_conflict(given, message):
    with pytest.raises(SteelyardError, match=message):
        ConstrainedDirichlet(ALPHA, **given)


@pytest.mark.parametrize("seed", range(30))
def test_degenerate_polytopes_against_one_programme_a_bound(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(3, 9)
    point = rng.multinomial(8, np.full(count, 1 / count)) / 8
    equal, under = (rng.integers(-1, 3, (rng.integers(most), count)) for most in (3, 7))
    limits = under @ point + rng.choice([0, 0, 0.25], len(under))
    upper = point + rng.choice([0, 0.125, 1, 1], count)
    walls, ends = (
        np.vstack([under, np.eye(count), -np.eye(count)]),
        np.concatenate([limits, upper, 0 * upper]),
    )
    sums = np.vstack([np.ones(count), equal])
    room = ends - [linprog(wall, walls, ends, sums, sums @ point).fun for wall in walls]

    first, second = 10 ** rng.uniform(-9, 12, len(equal)), 10 ** rng.uniform(-9, 12, len(under))
    law = ConstrainedDirichlet(
        np.full(count, 1.5),
        A_eq=equal * first[:, None],
        b_eq=equal @ point * first,
        A_ub=under * second[:, None],
        b_ub=limits * second,
        upper=upper,
    )
    assert law.dimension == count - np.linalg.matrix_rank(np.vstack([sums, walls[room < 1e-9]]))
    for found in (law.interior_point(), *law.sample(2, rng=rng)):
        np.testing.assert_allclose(sums @ found, sums @ point, atol=1e-11)
        assert (ends - walls @ found > np.where(room > 1e-9, 1e-12, -1e-11)).all()
