"""Why targets cannot be reached, in the user's terms."""

import math
from dataclasses import dataclass, replace

import numpy as np

from steelyard.errors import listing
from steelyard.numerics.core.arrays import Floats, Ints, compact
from steelyard.numerics.core.feasibility import Reach
from steelyard.numerics.core.problem import Unreachable
from steelyard.numerics.weighting.calibration import Calibration
from steelyard.numerics.weighting.distances import LEAST
from steelyard.numerics.weighting.replicate import FULL_SAMPLE
from steelyard.numerics.weighting.weighted_dirichlet import Dirichlet
from steelyard.survey.data.frame import show
from steelyard.survey.steps.matching import Constraint

Box = tuple[Floats, Floats]


def explain(
    failure: Unreachable, operation: Calibration, weights: Floats, constraints: list[Constraint]
) -> str:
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
        fault = _conflict(reach, box, conflict, constraints)
        return f"{opening} No {kind} {fault}{few} Correct or drop one of these targets."

    asked = _asked(operation, failure, weights)
    # Whatever else held the weights: certainty units, or the bounds of an earlier step.
    own = _within(box, asked)
    box = (
        np.where(failure.lower > own[0], failure.lower, box[0]),
        np.where(failure.upper < own[1], failure.upper, box[1]),
    )
    tight = _within(box, asked)
    causes = list(map(str, asked))
    if (box[0] > least).any() or np.isfinite(box[1]).any():
        causes.append(
            "the limits of the earlier steps"
            if operation.trims
            else "the certainty units held at their weights"
        )
    limits = " and ".join(causes)

    if (crossed := tight[0] > tight[1]).any():
        fault = f"With {limits}, the lower bound lies above the upper one for {int(crossed.sum()):,} of the weights."
    elif (conflict := reach.conflict(*tight)) is not None:
        fault = f"With {limits}, no weights {_conflict(reach, tight, conflict, constraints)}"
    else:
        return (
            f"The targets lie on the very edge of what {limits or 'positive weights'} can reach, or nearly repeat "
            "each other, and this method cannot meet them. Widen the bounds a little, or drop a target."
        )
    return f"{opening} {fault} {_remedy(reach, box, asked, operation, weights)}"


@dataclass(frozen=True)
class _Bound:
    """A bound that the user gave: `end` times `unit`, below the weights (side 0) or above them (side 1)."""

    option: str
    side: int
    end: float
    unit: Floats

    def __str__(self) -> str:
        noun = "ratios" if self.option == "ratio_bounds" else "weights"
        what = "a cap of" if self.option == "cap" else f"{noun} of at {('least', 'most')[self.side]}"
        return f"{what} {show(self.end)}"

    def set_in(self, operation: Calibration) -> Calibration:
        if self.option == "cap":
            assert isinstance(operation.method, Dirichlet)
            return replace(operation, method=replace(operation.method, cap=self.end))
        ends = list(getattr(operation, self.option))
        ends[self.side] = self.end
        return replace(operation, **{self.option: tuple(ends)})  # type: ignore[arg-type]


def _asked(operation: Calibration, failure: Unreachable, weights: Floats) -> list[_Bound]:
    starts = [failure.problem.start] * 2
    if operation.households is not None:  # a ratio binds on the member with the greatest or the least weight
        groups = compact(operation.households[operation.counted], len(weights))[1]
        starts = [start.copy() for start in starts]
        for extreme, start in zip((np.maximum, np.minimum), starts):
            extreme.at(start, groups, weights[operation.counted])
    bounds = [
        _Bound("ratio_bounds", side, end, starts[side]) for side, end in enumerate(operation.ratio_bounds)
    ]
    ones = np.ones(len(starts[0]))
    bounds += [_Bound("weight_bounds", side, end, ones) for side, end in enumerate(operation.weight_bounds)]
    cap = operation.method.cap if isinstance(operation.method, Dirichlet) else None
    if failure.cap is not None and cap is not None and math.isfinite(cap):
        bounds.append(_Bound("cap", 1, cap, failure.cap / cap))
    return [bound for bound in bounds if math.isfinite(bound.end)]


def _within(box: Box, bounds: list[_Bound]) -> Box:
    lower, upper = box
    for bound in bounds:
        limit = bound.end * bound.unit
        lower, upper = (lower, np.minimum(upper, limit)) if bound.side else (np.maximum(lower, limit), upper)
    return lower, upper


def _conflict(reach: Reach, box: Box, conflict: Ints, constraints: list[Constraint]) -> str:
    last, others = constraints[conflict[-1]], conflict[:-1]
    shift = last.centre * constraints[last.anchor].low if last.centre else 0
    low, high = (end + shift for end in reach.span(*box, int(conflict[-1]), others))
    digits = 15 if shift else 7

    def span(low: float, high: float) -> str:
        ends = [show(float(f"{end:.{digits}g}")) for end in (low, high)]
        if ends[0] == ends[1]:
            return f"must be {ends[0]}"
        if math.isinf(low) or math.isinf(high):
            return f"is at most {ends[1]}" if math.isinf(low) else f"is at least {ends[0]}"
        return f"can only lie between {ends[0]} and {ends[1]}"

    if not len(others):
        subject = "the sum of the weights" if last.kind == "size" else "it"
        return f"meet {last}: {subject} {span(low, high)}."
    text = f"meet {last} together with {listing(constraints[index] for index in others)}. "
    text += f"Given {'that' if len(others) == 1 else 'those'}, {last.title} {span(low, high)}."
    if constraints[others[0]].kind == "size" and last.kind in ("total", "range") and last.level is None:
        size, wanted = constraints[0].low, last.low if last.low > high else last.high
        text += f" That is, the mean would be {wanted / size:.{digits - 1}g}, but {span(low / size, high / size)}."
    return text


def _remedy(reach: Reach, box: Box, asked: list[_Bound], operation: Calibration, weights: Floats) -> str:
    def widened(bound: _Bound, operation: Calibration, rest: list[_Bound]) -> str | None:
        lower, upper = _within(box, rest)
        if (lower > upper).any():
            return None
        needed = reach.stretch(lower, upper, bound.unit, bound.side)
        found = None if needed is None else _tried(replace(bound, end=needed), operation, weights)
        return None if found is None else str(found)

    alone = [widened(bound, operation, [other for other in asked if other is not bound]) for bound in asked]
    if any(alone):
        return f"The smallest widening that would do: {', or '.join(filter(None, alone))}."
    for bound in reversed(asked if len(asked) > 1 else []):
        opened = operation
        for other in asked:
            opened = replace(other, end=other.end * 1e4 if other.side else min(other.end, 0)).set_in(opened)
        if only := widened(bound, opened, []):
            return f"Widening one bound is not enough. With the others wide open, {only} would do."
    return "Widen the bounds, or correct or drop one of these targets."


def _tried(bound: _Bound, operation: Calibration, weights: Floats) -> _Bound | None:
    """The bound, widened further until the method really works with it.

    A method may need room that a linear programme does not, and even caps do not grow in proportion to `cap`.
    """

    def at(room: float) -> _Bound:
        return replace(
            bound, end=_outward(bound.end + (2 * bound.side - 1) * room * abs(bound.end), bound.side)
        )

    def works(room: float) -> bool:
        try:
            at(room).set_in(operation).solve(weights, FULL_SAMPLE)
        except Unreachable:
            return False
        return True

    short = 0.0
    for room in (0.0, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0):
        if works(room):
            while room - short > 0.01 * (1 + short):
                middle = (short + room) / 2
                short, room = (short, middle) if works(middle) else (middle, room)
            return at(room)
        short = room
    return None


def _outward(value: float, side: int) -> float:
    """Four significant digits, rounded to the side on which the bound is wider."""
    if value == 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 3)
    return (math.ceil(value / unit - 1e-5) if side else math.floor(value / unit + 1e-5)) * unit
