"""The variance of respondents that are alone in a cell or a class, and so have the residual 0.

Each is compared with the overall mean instead, or with the line on any numeric targets, as a lone stratum is. Part of
that deviation is its cell's, so only a share counts: the variance within cells over the whole, among the other
respondents. Each of their degrees of freedom vouches for that share in one lone cell. Any further lone cells are
*collapsed*: their whole deviation counts.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.variance.leverage import Leverage
from steelyard.numerics.weighting.derivative import Derivative


@dataclass(frozen=True)
class Lone:
    variance: Floats  # by domain
    collapsed: float
    share: float
    scores: Floats  # of every respondent, from its deviation

    @classmethod
    def of(cls, leverage: Leverage, domains: Domains, y: Floats, plain: Floats, model: Floats) -> Lone | None:
        """`plain` is the linearised variance, and `model` each row's relative variance.

        None if no respondent is alone, or y is the same within every cell, as a calibrated column is.
        """
        lone, count = leverage.lone, np.count_nonzero(leverage.lone)
        if not count or not (lone & domains.inside).any() or (leverage.residual_df > 0 and not plain.any()):
            return None
        step, weights, units = leverage.calibration, leverage.linearization.weights, domains.respondents.sum()
        if step is not None and step.numeric is not None and step.numeric.any():
            y = y - _line(step, step.numeric, y)
        deviations = (y - divide((weights * domains.ones) @ y, weights @ domains.ones)) * domains.ones
        squares = deviations**2 * divide(units, units - 1)

        others = leverage.due * ~lone
        within, whole = divide(plain.sum(), leverage.shown @ model), divide(others @ squares, others @ model)
        collapsed = max(count - max(leverage.residual_df, 0), 0)
        share = 1 - (1 - collapsed / count) * (1 - (within / whole if within < whole else 1))
        variance = share * domains.dot(leverage.lost, squares)
        return cls(variance, collapsed, float(share), np.sqrt(leverage.due) * deviations)


def _line(step: Derivative, numeric: Mask, y: Floats) -> Floats:
    """The fit of y to the numeric targets. A separate ratio passes through a lone respondent, so ratios are pooled."""
    if numeric.all() and step.matrix.split == len(numeric):
        x = step.matrix.tilt(np.ones(len(numeric)))
        return x * divide((step.fit * x) @ y, (step.fit * x) @ x)
    return step.matrix.tilt(step.coefficients(y) * numeric)
