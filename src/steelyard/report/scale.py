"""Weights that are on another scale than the targets, as when an unweighted poll is raked to a population."""

import numpy as np

from steelyard.numerics.arrays import Floats
from steelyard.survey import diagnostics
from steelyard.survey.state import State

# Undercoverage and sampling error seldom put population weights out by more than this factor.
_PLAUSIBLE = 2
_ROUNDING = 0.01


def jumps(state: State) -> Floats:
    """For each calibration or trimming, the factor by which it changed the weights' scale, or 1 if it kept it.

    The scale changed if the sum more than doubled or halved, or if weights that average 1 got another sum.
    Making up for nonrespondents is no change of scale.
    """
    origin, factors, before = state.origin, list[float](), state.adjusted
    for step in state.calibrations:
        counted = step.operation.counted
        was, now = before[counted].sum(), step.weights[counted].sum()
        whole, relative = was, False
        if not factors:
            whole = was if state.response else was + origin.weights[origin.status.lost].sum()
            relative = any(
                abs(origin.weights[rows].mean() - 1) < _ROUNDING
                for rows in (origin.weights != 0, origin.status.respondent)
            )
        limit = 1 + _ROUNDING if relative else _PLAUSIBLE
        factors.append(now / was if min(was, now) > 0 and not 1 / limit <= now / whole <= limit else 1.0)
        before = step.weights
    return np.array(factors)


def stages(state: State) -> dict[str, Floats]:
    """The respondents' weights at each step on the final weights' scale."""
    found = diagnostics.stages(state)
    factors = np.append(np.ones(len(found) - len(state.calibrations) - 1), [*jumps(state), 1])
    factors = np.cumprod(factors[::-1])[::-1]
    return {name: found[name] * factor for name, factor in zip(found, factors)}
