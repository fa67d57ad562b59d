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
