"""The numeric column that a report follows, and its distribution inside and outside the respondents."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide, sums
from steelyard.numerics.weighting.bands import LEAST_UNITS
from steelyard.survey.data.targets import Targets
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.diagnostics import adjustment
from steelyard.survey.steps.pipeline import Pipeline

POPULATION, FULL_SAMPLE = "Population", "Full sample, design weights"
BEFORE, AFTER = "Respondents, design weights", "Respondents, final weights"
_POINTS = 200


def first_used(pipeline: Pipeline) -> str | None:
    """The first column that the weighting used as a quantity: neither as codes nor as a yes or no."""
    for name in _quantities(pipeline):
        values = pipeline.data.frame.values(name)[pipeline.data.status.respondent]
        if ((values > values.min()) & (values < values.max())).any():
            return name
    return None


def _quantities(pipeline: Pipeline) -> Iterator[str]:
    if (step := adjustment(pipeline)) is not None:
        for name in (*step.cut_columns, *step.options["propensity"]):
            if pipeline.data.frame.is_numeric(name) and name not in step.options["categorical"]:
                yield name
    for constraints in (each.constraints for each in pipeline.of_kind(CalibrationStep)):
        yield from (
            each.variable for each in constraints if each.variable is not None and each.kind != "count"
        )


@dataclass(frozen=True)
class Distribution:
    """Shares at or below each point. The first curve is the one that the others are measured against."""

    points: Floats
    curves: dict[str, Floats]
    source: str


def distribution(pipeline: Pipeline, name: str) -> Distribution:
    """Against the population if the targets hold its shape, or else against the best that the sample offers."""
    data, status = pipeline.data, pipeline.data.status
    values = data.frame.values(name)
    known = np.isfinite(values)
    rows, curves = status.respondent, {}

    def cumulative(weights: Floats, mask: Mask) -> Floats:
        running = np.cumsum(sums(bins, weights * (mask & known), len(points)))
        return divide(running, running[-1:])

    shaped = [step for step in pipeline.of_kind(CalibrationStep) if name in step.options["targets"].shape]
    if shaped:
        points, limits, curves[POPULATION] = _population(shaped[-1].options["targets"], name)
        bins = np.searchsorted(limits, values)
        rows = shaped[-1].operation.counted
        source = "The population's distribution comes from the targets."
        if (rows & status.ineligible).any():
            source += " They cover ineligible units, so those in the sample are counted with the respondents."
    else:
        whole = status.lost.any() and known[status.lost].all()
        sampled = status.respondent | (status.lost & whole)
        points = np.unique(spaced(values[sampled & known], _POINTS))
        bins = np.searchsorted(points[:-1], values)
        source = "The population's distribution was not given, "
        if whole:
            curves[FULL_SAMPLE] = cumulative(data.weights, sampled)
            source += "so the full sample, with its nonrespondents, stands for it."
        else:
            source += (
                "and the data do not hold this column for all nonrespondents."
                if status.lost.any()
                else ("and the data hold no nonrespondents.")
            )
    curves[BEFORE] = cumulative(data.weights, rows)
    if pipeline.steps:
        curves[AFTER] = cumulative(pipeline.current, rows)
    return Distribution(points, curves, source)


def _population(targets: Targets, name: str) -> tuple[Floats, Floats, Floats]:
    """The points to draw, the limits between the units that they stand for, and the share up to each point."""
    if bands := targets.bands.get(name):
        limits = bands.edges[1:]
        return np.append(limits, bands.means[-1]), limits, np.cumsum(bands.counts) / bands.counts.sum()
    # A point of a shape stands for the units nearest to it. The last stands for the largest units too, to hide them.
    points, counts = np.array(sorted(targets.shape[name].items())).T
    shares = np.cumsum(counts) / counts.sum()
    last = np.searchsorted(shares, 1 - (LEAST_UNITS - 0.5) / (targets.size or 1))
    ends = np.unique(np.linspace(0, last, 2 * _POINTS).round().astype(int))
    return points[ends], (points[ends[:-1]] + points[ends[:-1] + 1]) / 2, np.append(shares[ends[:-1]], 1)


def spaced(values: Floats, most: int) -> Floats:
    """At most this many of the values, at even steps of rank from the least to the greatest."""
    return np.sort(values)[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]
