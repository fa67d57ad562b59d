import numpy as np
import pytest
from scipy.special import gammainc

from steelyard.numerics.weighting.caps import even_caps


@pytest.mark.parametrize("cap", [2.5, 5, 9, 16, 50])
def test_every_shape_keeps_its_mean(cap):
    shapes = np.array([0.5, 0.77, 1, 2, 10, 123.4])
    rate, caps = even_caps(shapes, cap)
    means = shapes / rate * gammainc(shapes + 1, rate * caps) / gammainc(shapes, rate * caps)
    np.testing.assert_allclose(means, shapes, rtol=2e-5)
    assert caps[2] == cap
