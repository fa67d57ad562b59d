import numpy as np
import pytest
from numpy.testing import assert_allclose

from steelyard.numerics.weighting.bands import Bands, pooled
from steelyard.numerics.weighting.shape import balance_rows, summarise

X = np.random.default_rng(0).lognormal(0, 1, 4000)


def balance(x, points=None, counts=None):
    points, counts = (x, np.ones(len(x))) if points is None else (points, counts)
    return balance_rows(x, points, counts, len(x), 50, tight=False)


def test_the_rows_and_variances_are_those_of_the_formula():
    found, line = balance(X), np.column_stack([np.ones(len(X)), X])
    noise = (1 + ((X - X.min()) / (X.mean() - X.min())) ** 2) / 2
    assert_allclose([(knot < X).mean() for knot in found.knots[1:]], [0.75, 0.625, 0.5, 0.25, 0.1])
    for knot, row, variance in list(zip(found.knots, found.rows, found.variance))[1:]:
        hinge = np.maximum(X - knot, 0)
        bend = hinge - line @ np.linalg.lstsq(line, hinge)[0]
        assert_allclose(row, bend / bend.std(), atol=1e-9)
        assert variance == pytest.approx(2 * 80**2 * (row**2 * noise).mean() / (knot < X).mean() ** 2)


@pytest.mark.parametrize(
    "x", [X, X.round(), X * (np.arange(len(X)) % 3 == 0)], ids=["plain", "ties", "zeros"]
)
def test_bands_give_targets_that_the_units_themselves_meet(x):
    """To well within the sampling error of a million respondents."""
    bands = Bands.of(x)
    rows = balance(x, bands.means, bands.counts).rows
    assert len(rows) > 2 and np.abs(rows.mean(axis=1)).max() < 3e-4


@pytest.mark.parametrize("scale", [1e6, -1])
def test_units_and_direction_do_not_matter(scale):
    found, other = balance(X), balance(scale * X + 7)
    assert_allclose(other.rows[1:], found.rows[1:], atol=1e-8)
    assert_allclose(other.variance, found.variance)


def test_a_column_of_two_values_has_no_bend():
    assert len(balance((X > 1) * 1.0).rows) == 1


@pytest.mark.parametrize("x", [X, X.round(2), X.round(), np.minimum(X, 5), X[:201]])
def test_the_tight_summary_bins_each_value_by_the_number_below_it(x):
    size, below = len(x), np.searchsorted(np.sort(x), x)
    tail = np.geomspace(1, size / 20, 50)
    edges = np.r_[tail, np.linspace(0, size, 101), size - tail].round()
    bins = x if len(set(x)) <= 200 else (edges <= below[:, None]).sum(axis=1)
    expected = [(x[bins == each].mean(), (bins == each).sum()) for each in np.unique(bins)]
    assert_allclose(np.column_stack(summarise(x)), expected, rtol=1e-13)


@pytest.mark.parametrize("seed", range(10))
def test_pooling_hides_rare_values_once_and_keeps_the_size_and_total(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 1.5, rng.integers(50, 20_000))
    points, counts = pooled(*summarise(x))
    assert counts.min() >= 5 and len(points) > 3 and points.max() < 0.9 * x.max()
    assert (counts.sum(), counts @ points) == pytest.approx((len(x), x.sum()))
    assert np.array_equal(pooled(points, counts), (points, counts))
