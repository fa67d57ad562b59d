"""Why targets cannot be reached, in the user's terms."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from steelyard.errors import listing
from steelyard.numerics.arrays import Floats, Ints
from steelyard.numerics.calibration import Calibration
from steelyard.numerics.distances import LEAST
from steelyard.numerics.feasibility import Reach
from steelyard.numerics.problem import Unreachable
from steelyard.numerics.resampling import SAMPLE
from steelyard.numerics.weighted_dirichlet import Dirichlet
from steelyard.survey.frame import show
from steelyard.survey.matching import Row

Box = tuple[Floats, Floats]


def explain(failure: Unreachable, operation: Calibration, weights: Floats, rows: list[Row]) -> str:
    """The few targets and bounds that conflict, the range that could be reached, and a widening that would do."""
    problem, reach = failure.problem, Reach(failure.problem)
    count, opening = len(problem.start), "The targets cannot be reached (infeasible)."
    least = 0.0 if isinstance(operation.method, Dirichlet) else LEAST[operation.method]
    box = np.full(count, least), np.full(count, np.inf)
    if (conflict := reach.conflict(*box)) is not None:
        few = ""
        if count < len(conflict) or count == 1:
            few = f" There are too few respondents for these targets: {count}."
        kind = "weights" if least < 0 else "positive weights"
        return f"{opening} No {kind} {_conflict(reach, box, conflict, rows)}{few} Correct or drop one of these targets."

    asked = _asked(operation, failure)
    # Whatever else held the weights: certainty units, or the bounds of an earlier step.
    own = _within(box, asked.values())
    box = (
        np.where(failure.lower > own[0], failure.lower, box[0]),
        np.where(failure.upper < own[1], failure.upper, box[1]),
    )
    tight = _within(box, asked.values())
    causes = list(asked)
    if (box[0] > least).any() or np.isfinite(box[1]).any():
        causes.append(
            "the earlier step's bounds" if operation.trims else "the certainty units held at their weights"
        )
    limits = " and ".join(causes)

    if (crossed := tight[0] > tight[1]).any():
        fault = f"With {limits}, the lower bound lies above the upper one for {int(crossed.sum()):,} of the weights."
    elif (conflict := reach.conflict(*tight)) is not None:
        fault = f"With {limits}, no weights {_conflict(reach, tight, conflict, rows)}"
    else:
        return (
            f"The targets lie on the very edge of what {limits or 'positive weights'} can reach, or nearly repeat "
            "each other, and this method cannot meet them. Widen the bounds a little, or drop a target."
        )
    return f"{opening} {fault} {_remedy(reach, box, asked, operation, weights)}"


def _asked(operation: Calibration, failure: Unreachable) -> dict[str, tuple[int, float, Floats]]:
    """Each bound that the user gave, by its description: its side, its value and what that multiplies."""
    start, out = failure.problem.start, {}
    for noun, ends, unit in (
        ("ratios", operation.ratio_bounds, start),
        ("weights", operation.weight_bounds, np.ones(len(start))),
    ):
        for side, end in enumerate(ends):
            if math.isfinite(end):
                out[f"{noun} of at {('least', 'most')[side]} {show(end)}"] = side, end, unit
    if failure.cap is not None and isinstance(operation.method, Dirichlet) and operation.method.cap != np.inf:
        assert operation.method.cap is not None
        out[f"a cap of {show(operation.method.cap)}"] = (
            1,
            operation.method.cap,
            failure.cap / operation.method.cap,
        )
    return out


def _within(box: Box, bounds: Iterable[tuple[int, float, Floats]]) -> Box:
    lower, upper = box
    for side, end, unit in bounds:
        lower, upper = (
            (lower, np.minimum(upper, end * unit)) if side else (np.maximum(lower, end * unit), upper)
        )
    return lower, upper


def _conflict(reach: Reach, box: Box, conflict: Ints, rows: list[Row]) -> str:
    last, others = rows[conflict[-1]], conflict[:-1]
    low, high = reach.span(*box, int(conflict[-1]), others)

    def span(low: float, high: float) -> str:
        ends = [show(float(f"{end:.7g}")) for end in (low, high)]
        if ends[0] == ends[1]:
            return f"must be {ends[0]}"
        if math.isinf(low) or math.isinf(high):
            return f"is at most {ends[1]}" if math.isinf(low) else f"is at least {ends[0]}"
        return f"can only lie between {ends[0]} and {ends[1]}"

    if not len(others):
        subject = "the sum of the weights" if last.kind == "size" else "it"
        return f"meet {last}: {subject} {span(low, high)}."
    text = f"meet {last} together with {listing(rows[index] for index in others)}. "
    text += f"Given {'that' if len(others) == 1 else 'those'}, {last.title} {span(low, high)}."
    if rows[others[0]].kind == "size" and last.kind in ("total", "range") and last.level is None:
        size, wanted = rows[0].low, last.low if last.low > high else last.high
        text += f" That is, the mean would be {wanted / size:.6g}, but {span(low / size, high / size)}."
    return text


def _remedy(
    reach: Reach,
    box: Box,
    asked: dict[str, tuple[int, float, Floats]],
    operation: Calibration,
    weights: Floats,
) -> str:
    def widened(name: str, rest: list[str]) -> str | None:
        side, end, unit = asked[name]
        lower, upper = _within(box, [asked[other] for other in rest])
        if (lower > upper).any():
            return None
        needed = (
            reach.stretch(lower, upper, ceiling=unit) if side else reach.stretch(lower, upper, floor=unit)
        )
        if needed is not None and name.startswith("a cap"):
            needed = _even_cap(needed, operation, weights)
        return None if needed is None else name.removesuffix(show(end)) + show(_outward(needed, side))

    alone = [widened(name, [other for other in asked if other != name]) for name in asked]
    if any(alone):
        return f"The smallest widening that would do: {', or '.join(filter(None, alone))}."
    for name in reversed(asked):
        if len(asked) > 1 and (only := widened(name, [])):
            return f"Widening one bound is not enough. With no other bound, {only} would do."
    return "Correct or drop one of these targets."


def _even_cap(cap: float, operation: Calibration, weights: Floats) -> float:
    """Even caps do not all grow in proportion to `cap`, so raise it until it works."""
    assert isinstance(operation.method, Dirichlet)
    for step in range(12):
        cap = _outward(cap * (1 + 1e-3 * 2**step), 1)
        try:
            replace(operation, method=replace(operation.method, cap=cap)).solve(weights, SAMPLE)
        except Unreachable:
            continue
        break
    return cap


def _outward(value: float, side: int) -> float:
    """Four significant digits, rounded to the side on which the bound is wider."""
    if value == 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 3)
    return (math.ceil(value / unit - 1e-5) if side else math.floor(value / unit + 1e-5)) * unit
