import numpy as np
import polars as pl
import pytest
from scipy.optimize import root

import steelyard as sy


def test_logit_weights_lie_on_the_curve_of_deville_and_sarndal():
    """Bounds on the weights give each unit its own curve, so the size cannot make up for a wrong one."""
    rng = np.random.default_rng(0)
    d, x = rng.uniform(4, 18, 50), rng.normal(1, 1, 50)
    columns, totals = np.array([np.ones(50), x]), np.array([1.05 * d.sum(), 1.15 * d @ x])
    low, high = 3 / d, 20 / d

    def weights(multipliers):
        growth = np.exp((high - low) / ((1 - low) * (high - 1)) * (multipliers @ columns))
        return d * (low * (high - 1) + high * (1 - low) * growth) / (high - 1 + (1 - low) * growth)

    expected = weights(root(lambda multipliers: columns @ weights(multipliers) - totals, [0, 0]).x)
    targets = sy.Targets(size=totals[0], totals={"x": totals[1]})
    sample = sy.Sample(pl.DataFrame({"d": d, "x": x}), weight="d")
    fit = sample.calibrate(targets, method="logit", weight_bounds=(3, 20))
    np.testing.assert_allclose(fit.weights, expected, rtol=1e-8)


@pytest.mark.parametrize("method", ["linear", "raking"])
def test_a_target_as_precise_as_an_unequal_sample_is_met_halfway(method):
    d, x = np.repeat([2.0, 30.0], [1600, 400]), np.tile([4.0, 6.0], 1000)
    own_se = np.sqrt(d**2 @ (x - 5) ** 2)
    targets = sy.Targets(size=d.sum(), totals={"x": d @ x + own_se}, standard_errors={"x": own_se})
    fit = sy.Sample(pl.DataFrame({"d": d, "x": x}), weight="d").calibrate(targets, method=method)
    assert (fit.weights - d) @ x / own_se == pytest.approx(0.5, abs=1e-3)
