"""The parts of the robust method, against dense formulas."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import steelyard as sy
from steelyard.numerics.variance.caution import Caution
from steelyard.numerics.variance.leverage import Leverage
from steelyard.numerics.variance.size_model import BEND, POWERS, SizeModel
from steelyard.numerics.variance.sizes import Sizes
from steelyard.numerics.variance.unseen import Unseen

RNG = np.random.default_rng(5)
X = RNG.lognormal(0, 1, 400)
Y = X**1.2 * RNG.gamma(9, 1 / 9, 400)
POPULATION, COUNT = pl.DataFrame({"x": X, "y": Y}), 40


def pipeline(frame=True):
    targets = sy.Targets.from_frame(POPULATION, totals="x")
    sample = sy.Sample(POPULATION.head(COUNT).with_columns(N=400), fpc="N")
    return sample.calibrate(targets if frame else targets.replace(bands={}), method="raking")._pipeline


def sizes_of(fit):
    return Sizes.of(fit.robust.columns, fit.linearization)


def test_what_the_residuals_show_is_the_diagonal_of_the_quadratic_form():
    fit = pipeline()
    w, design = fit.weights, np.column_stack([np.ones(COUNT), X[:COUNT]])
    residual = np.eye(COUNT) - design @ np.linalg.solve(design.T @ design, design.T)
    expected = (0.9 * w**2) @ residual**2 / (1 - 1 / COUNT)
    assert_allclose(Leverage(fit.linearization).shown, expected, rtol=1e-8)


@pytest.mark.parametrize(("frame", "tolerance"), [(True, 0.05), (False, 0.5)])
def test_the_unobserved_units_have_the_populations_count_mean_and_tail(frame, tolerance):
    fit = pipeline(frame)
    sizes, origin = sizes_of(fit), X[:COUNT].min()
    others = np.abs(X[COUNT:] - origin) / (X.mean() - origin) + 0.1
    moments = [sizes.unseen[0] @ sizes.grid**power for power in range(3)]
    assert_allclose(moments[:2], [len(others), others.sum()], rtol=0.01)
    assert moments[2] == pytest.approx(others @ others, rel=tolerance)


def test_the_size_model_is_an_average_of_weighted_regressions():
    fit = pipeline()
    sizes, y = sizes_of(fit), Y[:COUNT]
    model, u = SizeModel.fit(sizes, np.ones(COUNT), y, y, 2), sizes.grid[sizes.place[0]]

    def terms(u):
        return np.column_stack([u**0, u, u * np.log(u), np.log(u)])

    rows = []
    for power in POWERS:
        design, scaled = terms(u) / u[:, None] ** power, y / u**power
        (line, (left,)), (rest,) = (
            np.linalg.lstsq(design[:, :2], scaled)[:2],
            np.linalg.lstsq(design, scaled)[1],
        )
        noise, rest = left / (COUNT - 2), rest / (COUNT - 4)
        inverse = np.linalg.inv(design.T @ design + np.diag([0, 0, rest / (BEND * line[1]) ** 2, 0]))
        imbalance = sizes.imbalance[0] @ terms(sizes.grid)
        bias = imbalance @ inverse @ design.T @ scaled - imbalance[:2] @ line
        third = np.mean((scaled - design[:, :2] @ line) ** 3)
        root_likelihood = (noise ** (-COUNT / 2) / np.prod(u**power)) ** 0.5
        rows.append([root_likelihood, noise * 5 ** (2 * power), third * 5 ** (3 * power), bias])
    chances, *expected = np.transpose(rows)
    at_five = [np.interp(5, sizes.grid, each[0]) for each in (model.variance, model.third_moment)]
    assert_allclose([*at_five, model.bias], expected @ chances / chances.sum(), rtol=0.02)


def test_each_part_of_the_caution_moves_the_limit_that_it_should():
    one = np.ones(1)
    unseen = Unseen(one, 9 * one, 0.4 * one, -3 * one, 3 * one, 5 * one, one, 0.5 * one)
    caution = Caution(one).for_bend(unseen).for_skewness(-0.1 * one).for_tail(unseen, 30 * one)
    spread, z, t = (
        caution.spread(2 * one, 0 * one, 20 * one, 0.95),
        stats.norm.ppf(0.975),
        stats.t.ppf(0.975, 20),
    )
    both = 1 + 8 / 4 + 1.5 * 3
    assert spread.se == 2
    assert spread.below == pytest.approx(-2 * (t + 0.125 * z**2) * both**0.5)
    assert spread.above == pytest.approx(
        2 * (t * (both + 2.5**2) ** 0.5 + 0.1 * z**2 * both**0.5 + 27 / 12 + 2.5)
    )
