import numpy as np
import pytest
from scipy.special import betainc

from steelyard.errors import SteelyardError
from steelyard.numerics.dirichlet.law import ConstrainedDirichlet


@pytest.mark.parametrize("alpha", [[1e-3, 2e-3, 5e-3, 1e-3], [0.3, 1, 2.5, 0.01], [900, 300, 1e-3, 700]])
def test_a_cap_on_one_share_gives_a_truncated_beta(alpha):
    first, rest = alpha[0], np.array(alpha[1:])
    share = first / sum(alpha) * betainc(first + 1, rest.sum(), 0.45) / betainc(first, rest.sum(), 0.45)
    law = ConstrainedDirichlet(alpha, upper=[0.45, 1, 1, 1])
    assert law.route == "cubature"
    assert np.abs(law.mean() / [share, *(1 - share) * rest / rest.sum()] - 1).max() < law.error < 1e-6


@pytest.mark.parametrize("count", [3, 4, 5, 6])
def test_ordered_uniform_shares(count):
    steps = (np.eye(count) - np.eye(count, k=1))[:-1]
    law = ConstrainedDirichlet(np.ones(count), A_ub=steps, b_ub=np.zeros(count - 1))
    np.testing.assert_allclose(law.mean(), np.cumsum(1 / np.arange(count, 0, -1)) / count, rtol=1e-9)


def test_tied_shares_add_their_powers():
    # Twice the first share is a beta variable with the shape 0.7 + 0.8 - 1.
    law = ConstrainedDirichlet([0.7, 0.8, 2], A_eq=[1, -1, 0], b_eq=0)
    np.testing.assert_allclose(law.mean(), [0.1, 0.1, 0.8], rtol=1e-8)
    with pytest.raises(SteelyardError, match="does not exist"):
        ConstrainedDirichlet([0.3, 0.4, 2], A_eq=[1, -1, 0], b_eq=0).mean()
