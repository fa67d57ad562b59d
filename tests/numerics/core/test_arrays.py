import numpy as np
import pytest

from steelyard.numerics.core.arrays import compact


@pytest.mark.parametrize("rare", [[], [3], [3, 4]])
def test_a_key_in_one_row_of_many_is_found(rare):
    keys = np.random.default_rng(0).integers(0, 3, 100_000)
    keys[1 : 1 + len(rare)] = rare
    for span in (3 + len(rare), 6):
        for ours, numpys in zip(compact(keys, span), np.unique(keys, return_inverse=True)):
            np.testing.assert_array_equal(ours, numpys)
