import numpy as np
import pytest

from steelyard.numerics.variance.resampling import hadamard_order, hadamard_row


@pytest.mark.parametrize("columns", [1, 3, 4, 11, 15, 27, 50, 87])
def test_half_samples_are_balanced(columns):
    order = hadamard_order(columns)
    matrix = np.array([hadamard_row(order, index) for index in range(order)])
    assert columns < order <= columns + 12
    assert (matrix[:, 0] == 1).all() and (matrix.T @ matrix == order * np.eye(order)).all()
