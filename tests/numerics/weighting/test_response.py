import numpy as np
import pytest

from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.weighting.replicate import Replicate
from steelyard.numerics.weighting.response import ClassAdjustment, Propensity

ROWS, STEP = 30, 1e-3
RESPONDED = np.arange(ROWS) % 3 > 0
ADJUSTMENTS = {
    "classes": ClassAdjustment(np.arange(ROWS) % 2, 2, ~RESPONDED, RESPONDED),
    "propensity": Propensity(
        ConstraintMatrix(np.array([np.ones(ROWS), np.sin(np.arange(ROWS))])), np.ones(ROWS, bool), RESPONDED
    ),
}


@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_the_derivatives_are_those_of_finite_differences(name):
    adjustment, (weights, y) = ADJUSTMENTS[name], np.random.default_rng(0).uniform(1, 5, (2, ROWS))
    derivative = adjustment.derivative(weights, adjustment.apply(weights))
    fitted = derivative.matrix.tilt(derivative.solve(derivative.matrix.dot(derivative.fit * y)))

    def slopes(total):
        return [(total(1 + step) - total(1 - step)) / (2 * STEP) for step in STEP * np.eye(ROWS)]

    by_weight = slopes(lambda factor: y @ adjustment.apply(weights * factor))
    by_response = slopes(lambda factor: y @ adjustment.apply(weights, Replicate(response=factor)))
    for shift, expected in [(derivative.shift, by_weight), (derivative.response_shift, by_response)]:
        np.testing.assert_allclose(weights * (derivative.gain * y + shift * fitted), expected, atol=1e-3)


def test_under_an_equal_split_a_unit_drawn_twice_takes_two_shares():
    responded, times_drawn = np.array([True, True, True, False]), np.array([2.0, 1, 0, 1])
    adjustment = ClassAdjustment(np.zeros(4, int), 1, ~responded, responded, equal=True)
    shared = adjustment.apply(np.array([1.0, 4, 5, 6]) * times_drawn, Replicate(times_drawn))
    np.testing.assert_allclose(shared, [8, 4, 0, 0])
