"""What the robust method makes of imputed rows.

They have no residual, so the size model is fitted to the others, who carry the weight (1 + a) w of `imputation.py`. A
donor's residual is too small by its leverage in the imputation, as far as that exceeds its leverage in the weighting.

Which rows happen to be blank also gives a bias. A value imputed without predictors is off by its distance from the line
on the calibration's variables, and a nearest donor's by the gap between their predictions. A blank giant shows in
these, and one limit moves out against their sum. The largest imputed value counts as an unobserved giant.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.core.constraints import whitening
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Influence
from steelyard.numerics.variance.leverage import Leverage
from steelyard.numerics.weighting.derivative import ItemErrors


@dataclass(frozen=True)
class ImputedRows:
    """The last three are by domain, and in the units of the estimate."""

    reported: Mask
    gain: Floats  # 1 + a, and 0 for an imputed row
    hidden: Floats  # the variance that leverage hides, and that from gaps of one sign
    mismatch: Floats
    off_the_line: Floats

    @classmethod
    def of(cls, leverage: Leverage, influence: Influence, domains: Domains) -> ImputedRows | None:
        """None if the estimate rests on no imputed column."""
        linearization, found = leverage.linearization, None
        if not (influence.values and any(step.errors for step in linearization.steps)):
            return None
        hidden, mismatch = np.zeros((2, domains.count))
        for index, v in linearization.value_influences(influence).items():
            step = linearization.steps[index]
            if (errors := step.errors) is None or not v.any():
                continue
            made_up = np.maximum(divide(leverage.due, leverage.shown), 1)
            short = np.maximum(1 / (1 - errors.leverage) - made_up, 0)
            hidden += domains.dot(leverage.correction * short, (v * step.value_gain * errors.residual) ** 2)
            gaps = v * errors.mismatch
            mismatch += domains.sum(gaps)
            hidden += np.maximum(domains.sum(gaps) ** 2 - domains.dot(gaps, gaps), 0)
            if found is None:  # the last to be imputed, since any others may only be its predictors
                found = errors, step.value_gain * np.ones(len(v))
        if found is None:
            return None
        errors, gain = found
        return cls(
            ~errors.imputed,
            gain,
            hidden,
            mismatch,
            _off_the_line(leverage, errors, influence.weight, domains),
        )


def _off_the_line(leverage: Leverage, errors: ItemErrors, u: Floats, domains: Domains) -> Floats:
    """The rows imputed without predictors, less the line that the reported rows give them."""
    step, weights = leverage.calibration, leverage.linearization.weights * domains.ones
    if step is None or step.numeric is None or not (step.numeric.any() and errors.blind.any()):
        return np.zeros(domains.count)
    fit = np.abs(weights) * ~errors.imputed
    basis = whitening(step.matrix.gram(fit))
    line = step.matrix.tilt(basis @ (basis.T @ step.matrix.dot(fit * u)))
    return domains.dot(weights * errors.blind, u - line)
