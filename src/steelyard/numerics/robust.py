"""The robust interval."""

from steelyard.numerics.arrays import Floats
from steelyard.numerics.estimands import Estimand
from steelyard.numerics.intervals import Spread
from steelyard.numerics.linearization import Linearization


def robust_spread(
    linearization: Linearization, estimand: Estimand, influence: Floats, df: Floats, confidence: float
) -> Spread:
    scores = linearization.scores(influence, estimand.scope.domain, estimand.scope.count)
    return Spread.symmetric(scores.variance, df, confidence)
