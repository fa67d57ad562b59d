"""The tables that set each calibration's targets beside what the weights give."""

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.report import scale
from steelyard.report.tables import Grid, worst
from steelyard.survey.data.table import figure
from steelyard.survey.data.wording import Labels, columns, label, named, percent, rounded
from steelyard.survey.steps import diagnostics
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.matching import Constraint
from steelyard.survey.steps.pipeline import Pipeline

_HEADINGS = ["", "Target", "Before", "Gap", "Final", "Gap"]


def grids(pipeline: Pipeline, labels: Labels) -> list[Grid]:
    """One table for each calibration."""
    steps = [(place, step) for place, step in enumerate(pipeline.steps) if isinstance(step, CalibrationStep)]
    if not steps:
        return []
    balance, jumps, out, start = diagnostics.balance(pipeline), scale.jumps(pipeline), [], 0
    for number, (place, step) in enumerate(steps, 1):
        target, *found = (
            balance[key][start : start + len(step.constraints)] for key in ("target", "before", "after")
        )
        start += len(step.constraints)
        rows, notes = _compared(step, target, found, [jumps[place], 1 / jumps[place + 1 :].prod()], labels)
        out.append(Grid(_HEADINGS, rows, notes=notes, title=f"Calibration {number}" * (len(steps) > 1)))
    return out


def _compared(
    step: CalibrationStep, target: Floats, found: list[Floats], factors: list[float], labels: Labels
) -> tuple[list[list[str]], list[str]]:
    """`found` is what the incoming and the final weights give, and `factors` put each on the targets' scale."""
    scaled = [values * factor for values, factor in zip(found, factors)]
    size, as_shares = step.weights[step.operation.counted].sum(), factors != [1, 1]
    shape = np.array([row.kind == "shape" for row in step.constraints])
    low, high = np.array([(row.low, row.high) for row in step.constraints]).T
    target = np.where(low < high, np.clip(scaled[1], low, high), target)
    gaps = [divide(values - np.clip(values, low, high), np.abs(target)) for values in scaled]
    hard = np.flatnonzero(~shape)
    kept, notes = worst(np.abs(gaps[0][hard]), "targets: those that were furthest off before")
    rows, names = [], _names(step, labels)
    for i in hard[kept].tolist():
        row, largest = step.constraints[i], max(abs(target[i]), abs(scaled[0][i]))
        if as_shares and row.kind in ("count", "quantile"):
            cells = [percent(target[i] / size)]
            for values in scaled:
                cells += [percent(values[i] / size), f"{100 * (values[i] - target[i]) / size:z.1f} points"]
        else:
            cells = [_range(row.low, row.high) if row.kind == "range" else rounded(target[i], largest, 4)]
            for given, values, gap, factor in zip(found, scaled, gaps, factors):
                if row.kind == "size" and factor != 1:
                    cells += [rounded(given[i]), ""]
                else:
                    cells += [rounded(values[i], largest, 4), percent(gap[i]) if target[i] else ""]
        rows.append([_title(row, names), *cells])
    for which, factor in zip(("incoming", "final"), factors):
        if factor != 1:
            totals = any(row.kind in ("total", "range", "estimate") for row in step.constraints)
            notes.append(
                f"The {which} weights are on another scale than these targets, so counts are compared as shares"
                + (f", and totals after multiplying those weights by {rounded(factor)}." if totals else ".")
            )
    if any(row.kind == "estimate" for row in step.constraints):
        notes.append(
            "A target that is itself an estimate is met only as closely as its standard error warrants."
        )
    if shape.any():
        shaped = columns((row.variable for row in step.constraints if row.kind == "shape"), labels)
        was, left = (np.linalg.norm((values - target)[shape]) for values in scaled)
        change = f" The imbalance is {left / was:.0%} of what it was." if was > 1e-9 * target[0] else ""
        notes.append(f"The weights were also softly balanced on the distribution of {shaped}.{change}")
    return rows, notes


def _range(low: float, high: float) -> str:
    if np.isinf(low) or np.isinf(high):
        return f"at most {figure(high)}" if np.isinf(low) else f"at least {figure(low)}"
    return f"{figure(low)} to {figure(high)}"


def _names(step: CalibrationStep, labels: Labels) -> Labels:
    """The labels, with those of the crossed margins under the names that their rows have."""
    crossed = [key for key in step.options["targets"].counts if isinstance(key, tuple)]
    return {**labels, **{" x ".join(map(str, key)): named(key, labels) for key in crossed}}


def _title(row: Constraint, labels: Labels) -> str:
    if row.kind == "size":
        return "Population size"
    name = named(row.variable, labels)
    if row.kind == "count":
        return f"{name}: {label(row.level)}"
    if row.kind == "quantile":
        return f"{name} {row.level}"
    if not row.level:
        return f"Total of {name}" + " (an estimate)" * (row.kind == "estimate")
    group = max((key for key in map(str, labels) if row.level.startswith(f"{key} = ")), key=len, default="")
    return f"Total of {name} where {named(group, labels)}{label(row.level.removeprefix(group))}"
