import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from steelyard.numerics.weighting.bands import Bands

COLUMNS = {
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "Pareto": lambda rng, n: 1 + rng.pareto(1.1, n),
    "signed": lambda rng, n: rng.standard_t(2, n),
    "negative": lambda rng, n: -rng.lognormal(0, 1.5, n),
    "whole numbers": lambda rng, n: rng.geometric(0.1, n) * 1.0,
    "mostly zeros": lambda rng, n: rng.lognormal(0, 1, n) * (rng.random(n) < 0.03),
    "top-coded": lambda rng, n: rng.lognormal(0, 1, n).clip(max=2),
    "dates": lambda rng, n: 1.7e9 + rng.integers(0, 1000, n),
    "constant": lambda rng, n: np.full(n, 3.0),
    "zero": lambda rng, n: np.zeros(n),
}


@pytest.fixture(params=[(name, n) for name in COLUMNS for n in (1, 4, 9, 10, 23, 201, 5000)], ids=str)
def values(request):
    name, size = request.param
    return COLUMNS[name](np.random.default_rng(size), size)


def members(bands, values):
    return [
        np.sort(values[(low <= values) & (values < high)])
        for low, high in zip(bands.edges, bands.upper_edges)
    ]


def test_the_bands_count_and_total_the_units_between_their_edges(values):
    bands = Bands.of(values)
    assert_array_equal(bands.counts, [len(part) for part in members(bands, values)])
    assert_allclose(bands.totals, [part.sum() for part in members(bands, values)], atol=1e-9)
    assert bands.counts.sum() == len(values) and bands.counts.min() >= min(5, len(values))
    assert not len(bands.impossible())


@pytest.mark.parametrize("scale", [1, 1e-7, 1000 / 3])
def test_order_and_scale_do_not_matter(values, scale):
    bands, other = Bands.of(values), Bands.of(scale * np.random.default_rng(0).permutation(values))
    assert_array_equal(other.counts, bands.counts)
    assert_allclose(other.edges, scale * bands.edges, rtol=1e-9)
    assert_allclose(other.totals, scale * bands.totals, rtol=1e-9)


def test_no_figure_is_one_units_value(values):
    bands = Bands.of(values)
    distinct, counts = np.unique(values, return_counts=True)
    if len(bands.counts) > 1 and (distinct % 1).any():  # a sum of whole numbers can be another by chance
        shown = np.concatenate([bands.edges, bands.totals, bands.means])
        assert not np.isclose(shown[:, None], distinct[counts == 1], rtol=1e-10, atol=0).any()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(20))
def test_the_second_unit_cannot_work_out_the_first(seed, sign):
    values = np.sort(np.random.default_rng(seed).lognormal(0, 2, 2000))
    if seed % 2:
        values[-2] = values[-1]
    bands = Bands.of(sign * values)
    end, edge = (-1, bands.edges[-1]) if sign > 0 else (0, -bands.upper_edges[0])
    at_most = sign * bands.totals[end] - values[-2] - (bands.counts[end] - 2) * edge
    assert at_most >= 1.1 * values[-1] and len(bands.counts) > 10


def test_another_population_gives_the_same_bands():
    """So nothing can recover the largest value, nor that of a unit beside an edge."""
    values = np.append(np.zeros(500), [100, 130, 170, 220, 300, 900.0])
    other = np.append(np.zeros(500), [104, 150, 200, 266, 400, 700.0])
    for part in ("edges", "counts", "totals"):
        assert_array_equal(getattr(Bands.of(values), part), getattr(Bands.of(other), part))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("others", [5, 6, 9, 30, 100, 1000])
def test_zeros_have_a_band_of_their_own(others, sign):
    bands = Bands.of(
        sign * np.append(np.zeros(10_000), np.random.default_rng(others).lognormal(0, 1, others))
    )
    assert (bands.counts[::sign][0], bands.totals[::sign][0]) == (10_000, 0)
    assert bands.counts[::sign][-1] <= 15


def test_a_giant_among_zeros_still_leaves_them_apart():
    assert Bands.of(np.append(np.zeros(500), [*range(1, 20), 1e6])).counts.tolist() == [500, 20]


def test_a_top_code_is_the_top_band():
    values = np.random.default_rng(0).lognormal(0, 1, 5000).clip(max=2)
    bands = Bands.of(values)
    assert (bands.counts[-1], bands.means[-1]) == ((values == 2).sum(), 2)


def test_neighbouring_floats_are_told_apart():
    values = np.repeat([1, np.nextafter(1, 2)], 20)
    assert [len(part) for part in members(Bands.of(values), values)] == [20, 20]


def test_without_some_units_the_bands_are_those_of_the_rest(values):
    bands, taken = Bands.of(values), np.random.default_rng(1).random(len(values)) < 0.7
    rest, parts = bands.without(values[taken]), members(bands, values[~taken])
    assert_array_equal(rest.counts, [len(part) for part in parts])
    assert_allclose(rest.totals, [part.sum() for part in parts], atol=1e-8)


def test_a_sliver_of_a_band_does_not_take_up_a_revised_total():
    values = np.random.default_rng(0).lognormal(0, 1, 1000)
    rest = Bands.of(values).agreeing_with(1000.01, 1.02 * values.sum()).without(values)
    assert (rest.totals <= rest.counts * 2 * values.max()).all() and rest.totals.min() >= 0


@pytest.mark.parametrize("name", ["lognormal", "signed", "negative", "mostly zeros"])
def test_bands_are_stretched_to_another_size_and_total(name):
    values = COLUMNS[name](np.random.default_rng(0), 1000)
    bands, moved = Bands.of(values), values + 0.2 * np.abs(values)
    assert bands.agreeing_with(1000, values.sum()) is bands
    found = bands.agreeing_with(3000, 3 * moved.sum())
    assert_array_equal(found.counts, [3 * len(part) for part in members(found, moved)])
    assert found.totals.sum() == pytest.approx(3 * moved.sum()) and not len(found.impossible())


@pytest.mark.parametrize(("scale", "total"), [(1, 0), (1, -5), (-1, 5), (0, 5)])
def test_no_stretching_changes_a_sign(scale, total):
    assert Bands.of(scale * np.arange(1.0, 100)).agreeing_with(99, total) is None
