"""Why targets cannot be reached, in the user's terms.

First the targets are tried without the user's bounds: if they conflict even then, no widening can help. Otherwise
the message names the targets that conflict under the bounds, and the least widening with which the method succeeds.
"""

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

Box = tuple[Floats, Floats]  # the least and the greatest value of each weight

_LOWER, _UPPER = 0, 1  # the sides of a box, or of a pair of bounds
_DIGITS, _ALL_DIGITS = 7, 15  # shown of a total; all of them if its column varies little about a large value
_BOUND_DIGITS = 4  # shown of a bound that is advised
_ROUNDING = 1e-5  # of its last digit, by which such a bound may be rounded inwards
_WIDE_OPEN = 1e4  # times an upper bound: as good as none
_ROOMS = (0.0, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)  # shares of itself by which a bound is widened, in turn
_CLOSE_ENOUGH = 0.01  # the relative precision of the least bound that works


def explain(
    failure: Unreachable, operation: Calibration, weights: Floats, constraints: list[Constraint]
) -> str:
    """The few targets and bounds that conflict, the range that could be reached, and a widening that would do."""
    reach, count = Reach(failure.problem), len(failure.problem.start)
    opening = "The targets cannot be reached (infeasible)."
    least = 0.0 if isinstance(operation.method, Dirichlet) else LEAST[operation.method]
    box = np.full(count, least), np.full(count, np.inf)
    if (conflict := reach.conflict(*box)) is not None:
        few = ""
        if count < len(conflict) or count == 1:
            few = f" There are too few respondents for these targets: {count}."
        kind = "weights" if least < 0 else "positive weights"
        fault = _describe_conflict(reach, box, conflict, constraints)
        return f"{opening} No {kind} {fault}{few} Correct or drop one of these targets."

    stated = _stated_bounds(operation, failure, weights)
    # The box takes in whatever else held the weights: certainty units, or the bounds of an earlier step.
    stated_lower, stated_upper = _within(box, stated)
    lower = np.where(failure.lower > stated_lower, failure.lower, least)
    upper = np.where(failure.upper < stated_upper, failure.upper, np.inf)
    box = lower, upper
    tight = _within(box, stated)
    causes = list(map(str, stated))
    if (lower > least).any() or np.isfinite(upper).any():
        causes.append(
            "the limits of the earlier steps"
            if operation.trims
            else "the certainty units held at their weights"
        )
    limits = " and ".join(causes)

    if (crossed := tight[_LOWER] > tight[_UPPER]).any():
        fault = f"With {limits}, the lower bound lies above the upper one for {int(crossed.sum()):,} of the weights."
    elif (conflict := reach.conflict(*tight)) is not None:
        fault = f"With {limits}, no weights {_describe_conflict(reach, tight, conflict, constraints)}"
    else:
        return (
            f"The targets lie on the very edge of what {limits or 'positive weights'} can reach, or nearly repeat "
            "each other, and this method cannot meet them. Widen the bounds a little, or drop a target."
        )
    return f"{opening} {fault} {_remedy(reach, box, stated, operation, weights)}"


@dataclass(frozen=True)
class _Bound:
    """A bound that the user gave: `value` times `unit`, on one side of the weights."""

    option: str
    side: int
    value: float
    unit: Floats

    def __str__(self) -> str:
        noun = "ratios" if self.option == "ratio_bounds" else "weights"
        what = "a cap of" if self.option == "cap" else f"{noun} of at {('least', 'most')[self.side]}"
        return f"{what} {show(self.value)}"

    def set_in(self, operation: Calibration) -> Calibration:
        """The calibration with this bound in place of its own."""
        if self.option == "cap":
            assert isinstance(operation.method, Dirichlet)
            return replace(operation, method=replace(operation.method, cap=self.value))
        ends = list(getattr(operation, self.option))
        ends[self.side] = self.value
        return replace(operation, **{self.option: tuple(ends)})  # type: ignore[arg-type]


def _stated_bounds(operation: Calibration, failure: Unreachable, weights: Floats) -> list[_Bound]:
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
        bounds.append(_Bound("cap", _UPPER, cap, failure.cap / cap))
    return [bound for bound in bounds if math.isfinite(bound.value)]


def _within(box: Box, bounds: list[_Bound]) -> Box:
    lower, upper = box
    for bound in bounds:
        limit = bound.value * bound.unit
        if bound.side == _UPPER:
            upper = np.minimum(upper, limit)
        else:
            lower = np.maximum(lower, limit)
    return lower, upper


def _describe_conflict(reach: Reach, box: Box, conflict: Ints, constraints: list[Constraint]) -> str:
    """The last of the conflicting targets, and the range that the others leave it."""
    last, others = constraints[conflict[-1]], conflict[:-1]
    shift = last.centre * constraints[last.anchor].low if last.centre else 0
    low, high = (end + shift for end in reach.span(*box, int(conflict[-1]), others))
    digits = _ALL_DIGITS if shift else _DIGITS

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


def _remedy(reach: Reach, box: Box, stated: list[_Bound], operation: Calibration, weights: Floats) -> str:
    """Advice on the bounds: each that would do if widened alone, or else one with the others wide open."""

    def widened(bound: _Bound, operation: Calibration, rest: list[_Bound]) -> str | None:
        lower, upper = _within(box, rest)
        if (lower > upper).any():
            return None
        needed = reach.stretch(lower, upper, bound.unit, bound.side)
        found = None if needed is None else _working_bound(replace(bound, value=needed), operation, weights)
        return None if found is None else str(found)

    alone = [widened(bound, operation, [other for other in stated if other is not bound]) for bound in stated]
    if any(alone):
        return f"The smallest widening that would do: {', or '.join(filter(None, alone))}."
    for bound in reversed(stated if len(stated) > 1 else []):
        opened = operation
        for other in stated:
            far = other.value * _WIDE_OPEN if other.side == _UPPER else min(other.value, 0)
            opened = replace(other, value=far).set_in(opened)
        if only := widened(bound, opened, []):
            return f"Widening one bound is not enough. With the others wide open, {only} would do."
    return "Widen the bounds, or correct or drop one of these targets."


def _working_bound(bound: _Bound, operation: Calibration, weights: Floats) -> _Bound | None:
    """The bound, widened further until the method really works with it.

    A method may need room that a linear programme does not, and even caps do not grow in proportion to `cap`.
    """

    def at(room: float) -> _Bound:
        outwards = 1 if bound.side == _UPPER else -1
        return replace(
            bound, value=_rounded_outwards(bound.value + outwards * room * abs(bound.value), bound.side)
        )

    def works(room: float) -> bool:
        try:
            at(room).set_in(operation).solve(weights, FULL_SAMPLE)
        except Unreachable:
            return False
        return True

    too_little = 0.0
    for room in _ROOMS:
        if works(room):
            while room - too_little > _CLOSE_ENOUGH * (1 + too_little):
                middle = (too_little + room) / 2
                too_little, room = (too_little, middle) if works(middle) else (middle, room)
            return at(room)
        too_little = room
    return None


def _rounded_outwards(value: float, side: int) -> float:
    """A bound in a few significant digits, and no tighter for it."""
    if value == 0:
        return 0.0
    last_digit = 10.0 ** (math.floor(math.log10(abs(value))) - _BOUND_DIGITS + 1)
    if side == _UPPER:
        return math.ceil(value / last_digit - _ROUNDING) * last_digit
    return math.floor(value / last_digit + _ROUNDING) * last_digit
