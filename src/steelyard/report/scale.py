"""Weights that are on another scale than the targets, as when an unweighted poll is raked to a population."""

import numpy as np

from steelyard.numerics.core.arrays import Floats
from steelyard.survey.steps import diagnostics
from steelyard.survey.steps.constrained import ConstrainedStep
from steelyard.survey.steps.diagnostics import adjustment
from steelyard.survey.steps.pipeline import Pipeline

# Undercoverage and sampling error seldom put population weights out by more than this factor.
_PLAUSIBLE = 2
_ROUNDING = 0.01


def jumps(pipeline: Pipeline) -> Floats:
    """For each step, the factor by which it changed the weights' scale, or 1 if it kept it.

    A calibration changed the scale if the sum more than doubled or halved, or if weights that average 1 got another
    sum. Making up for nonrespondents is no change of scale.
    """
    data, factors, first = pipeline.data, np.ones(len(pipeline.steps)), True
    for place, (step, incoming) in enumerate(pipeline.with_incoming()):
        if not isinstance(step, ConstrainedStep):
            continue
        was, now = incoming[step.operation.counted].sum(), step.weights[step.operation.counted].sum()
        whole, relative = was, False
        if first:
            whole = was if adjustment(pipeline) else was + data.weights[data.status.lost].sum()
            relative = any(
                abs(data.weights[rows].mean() - 1) < _ROUNDING
                for rows in (data.weights != 0, data.status.respondent)
            )
        limit, first = 1 + _ROUNDING if relative else _PLAUSIBLE, False
        if min(was, now) > 0 and not 1 / limit <= now / whole <= limit:
            factors[place] = now / was
    return factors


def stages(pipeline: Pipeline) -> dict[str, Floats]:
    """The respondents' weights at each step on the final weights' scale."""
    listed = jumps(pipeline)[[step.listed and step.moves_weights for step in pipeline.steps]]
    found, factors = diagnostics.stages(pipeline), np.cumprod([1, *listed[::-1]])[::-1]
    return {name: found[name] * factor for name, factor in zip(found, factors)}
