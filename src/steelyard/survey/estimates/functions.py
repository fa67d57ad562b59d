"""The figures of smooth functions of a table's estimates."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.estimands.known import Bounds, within
from steelyard.numerics.variance import delta
from steelyard.numerics.variance.covariance import Covariance
from steelyard.survey.estimates.uncertainty import DO_NOT_VARY, Assessment, Figures

_SAME = 1e-7  # central differences leave about nine digits


def evaluated(function: Callable[[Floats], Any], figures: Figures) -> tuple[list[str] | None, Floats, Floats]:
    """The names of a function's values if it gives any, the values, and their derivatives."""
    if not callable(function):
        raise SteelyardError(t"A transformation is a function of the estimates, not {function!r}.")

    def values(estimates: Floats) -> Floats:
        found = function(estimates)
        try:
            return np.array(list(found.values()) if isinstance(found, Mapping) else found, float).reshape(-1)
        except TypeError, ValueError:
            raise SteelyardError(
                t"The function must give a number, several, or a dict of them, not {found!r}."
            ) from None

    point = figures.estimate.copy()
    point.flags.writeable = False
    with np.errstate(all="ignore"):
        found, value = function(point), values(point)
        derivatives = delta.jacobian(values, point, np.fmax(figures.se, (figures.upper - figures.lower) / 4))
    return list(map(str, found)) if isinstance(found, Mapping) else None, value, derivatives


def combined(
    assessment: Assessment,
    parts: Figures,
    covariance: Covariance,
    value: Floats,
    derivatives: Floats,
    df: Floats,
    *,
    df_is_final: bool = False,
) -> Figures:
    """The figures of functions with these values and derivatives, by the delta method.

    Unless `df` is final, it is the design's, and the robust method carries the parts' own caution over.
    """
    smooth = np.isfinite(derivatives).all(axis=1)
    derivatives = np.where(smooth[:, None], derivatives, 0)
    if assessment.method in ("robust", "posterior") and not df_is_final:
        own = Spread(parts.se, parts.df, parts.below, parts.above)
        spread = delta.combined_spread(covariance, derivatives, own, df, assessment.confidence)
    else:
        spread = Spread.symmetric(
            delta.variances(covariance, derivatives, parts.se)[0], df, assessment.confidence
        )
    unknown, notes = np.full(len(value), np.nan), np.full(len(value), None)
    limits, bounds = (value + spread.below, value + spread.above), _bounds(parts, value, derivatives)
    if assessment.method == "robust":
        limits = within(bounds, value, *limits)
    figures = Figures(
        value, spread.se, *limits, spread.df, unknown, notes, spread.below, spread.above, *bounds
    )
    for row, used in enumerate(derivatives != 0):
        this = np.arange(len(value)) == row
        if (absent := used & np.isnan(parts.se)).any():
            figures.withhold(this, parts.notes[absent.argmax()])
        elif figures.lower[row] == figures.upper[row] and (used & np.isnan(parts.lower)).any():
            figures.withhold(this, DO_NOT_VARY, keep_se=True)
        else:
            notes[row] = next((note for note in parts.notes[used] if note and note != DO_NOT_VARY), None)
    figures.withhold(~smooth, "No interval: the function is not smooth at the estimates.")
    figures.withhold(~np.isfinite(value), "No estimate: the function has no value at the estimates.")
    figures.estimate = np.where(np.isfinite(value), value, np.nan)
    return figures


def _bounds(parts: Figures, value: Floats, derivatives: Floats) -> Bounds:
    """Those of a multiple of one estimate, and of a sum or difference of several. A curved function has none.

    Such a function is told by its derivatives, and by a value that is the sum of those times the estimates.
    """
    used = derivatives != 0
    terms = derivatives * np.nan_to_num(parts.estimate)
    plain = (used.sum(axis=1) == 1) | (used * np.abs(np.abs(derivatives) - 1) < _SAME).all(axis=1)
    linear = plain & (np.abs(terms.sum(axis=1) - value) < _SAME * np.abs(terms).sum(axis=1))
    ends = [derivatives * np.where(used, bound - parts.estimate, 0) for bound in (parts.least, parts.most)]
    least, most = (value + nearer(*ends).sum(axis=1) for nearer in (np.minimum, np.maximum))
    return np.where(linear, least, -np.inf), np.where(linear, most, np.inf)


def respondents_behind(assessment: Assessment, used: Floats) -> Domains:
    """As one domain, the respondents of all the estimates that have a coefficient."""
    inside = np.zeros(len(assessment.pipeline.weights), bool)
    for estimand, coefficients in zip(assessment.estimands, assessment.split(used)):
        if coefficients.any():
            inside |= estimand.domains.inside & estimand.domains.by_row(coefficients != 0)
    return Domains(inside, None, 1)


def design_effect(assessment: Assessment, used: Floats, domains: Domains, variance: float) -> float:
    """That of a combination of the estimates, among the respondents behind it."""
    weights, influence = assessment.pipeline.weights, np.zeros(len(domains.inside))
    for estimand, coefficients in zip(assessment.estimands, assessment.split(used)):
        if coefficients.any():
            influence += estimand.influence(weights, estimand.value(weights)) * estimand.domains.by_row(
                coefficients
            )
    return float(assessment.design_effect(domains, influence, np.array([variance]))[0])
