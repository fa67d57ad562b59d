"""Nonresponse adjustments as functions of the weights d: weighting classes and response propensities (Little 1986).

In a weighting class c with respondents r, a respondent's new weight is

    d_i sum_c(d) / sum_r(d),    or sum_c(d) / n_r if the weight is shared equally.

With a propensity it is d_i / p_i, where p_i = 1 / (1 + exp(-x_i'b)) and b solves the weighted score equations

    sum d_i (R_i - p_i) x_i = 0,    R_i = 1 for a respondent and 0 otherwise.

Each `derivative` allows for the class totals, or b, being estimated from the same weights.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core import newton
from steelyard.numerics.core.arrays import Floats, Ints, Mask, divide, sums
from steelyard.numerics.core.constraints import ConstraintMatrix, Margin
from steelyard.numerics.weighting.derivative import Derivative
from steelyard.numerics.weighting.replicate import FULL_SAMPLE, Replicate

_FITTED = 1e-13  # the gain in log-likelihood, for each unit of weight, at which the fit stops
_UNLIKELY = 1e-3  # a propensity below this share of the response rate is as good as none
_NEGLIGIBLE = 0.01  # the share of the weight that nonrespondents with such propensities may hold
_LARGEST_LOGIT = 700  # exp overflows soon after


@dataclass(frozen=True)
class ClassAdjustment:
    """Within each class, the receivers take the weight of the donors: in proportion to their own, or equally.

    Rows that are neither keep theirs. Raises `NoSolution` if a class has weight to give and nobody to take it.
    """

    classes: Ints
    count: int
    donors: Mask
    receivers: Mask
    equal: bool = False
    is_response: bool = True  # False when the donors are of unknown eligibility

    @cached_property
    def _involved(self) -> Mask:
        return self.donors | self.receivers

    def apply(self, weights: Floats, replicate: Replicate = FULL_SAMPLE) -> Floats:
        claims = (replicate.copies(weights) if self.equal else weights) * self.receivers
        if self.is_response:
            claims = replicate.responding(claims)
        class_weight = sums(self.classes, weights * self._involved, self.count)
        class_claims = sums(self.classes, claims, self.count)
        if ((class_weight > 0) & (class_claims <= 0)).any():
            raise newton.NoSolution
        factors = divide(class_weight, class_claims)
        return np.where(self._involved, claims * factors.take(self.classes), weights)

    def derivative(self, before: Floats, after: Floats) -> Derivative:
        """More weight in a row adds to its class's total, and in a receiver also dilutes the others' shares."""
        gain = divide(after, before)
        taken = gain * self.receivers
        shift = self._involved - taken
        matrix = ConstraintMatrix.from_margins([Margin(self.classes, self.count)], np.zeros((0, len(gain))))
        # Eligibility is settled before anyone responds, so a response does not move that adjustment.
        response_shift = -taken if self.is_response else np.zeros(len(gain))
        return Derivative(matrix, gain, after * self.receivers, shift, response_shift, disjoint=True)


@dataclass(frozen=True)
class Propensity:
    """Each respondent's weight is divided by its chance of responding, from a weighted logistic regression."""

    predictors: ConstraintMatrix
    asked: Mask
    responded: Mask

    def chances(self, weights: Floats, replicate: Replicate = FULL_SAMPLE) -> Floats:
        """The score equations are calibration equations with a logistic link."""
        asked = weights * self.asked

        def link(tilt: Floats) -> tuple[Floats, Floats]:
            chance = _logistic(tilt)
            return asked * chance, asked * chance * (1 - chance)

        observed = self.predictors.dot(replicate.responding(weights * self.responded))
        fit = newton.solve(self.predictors, observed, link, decrement=_FITTED * asked.sum())
        return _logistic(fit.tilt)

    def hopeless(self, weights: Floats, chances: Floats) -> Mask:
        """The rows for which dividing by the chance cannot work.

        They are a kind of unit that never responds, whose weight would vanish, and any respondent whom the
        model gives almost no chance, whose weight would swamp the rest.
        """
        asked, responded = weights * self.asked, weights * self.responded
        unlikely = (asked > 0) & (chances * asked.sum() < _UNLIKELY * responded.sum())
        if unlikely @ asked > _NEGLIGIBLE * asked.sum():
            return unlikely
        silent_levels = (self.predictors.dot(asked) > 0) & (self.predictors.dot(responded) == 0)
        silent_levels[self.predictors.split :] = False  # numeric predictors have no levels
        in_silent_level = (asked > 0) & (self.predictors.tilt(1.0 * silent_levels) > 0)
        return (unlikely & self.responded) | in_silent_level

    def apply(self, weights: Floats, replicate: Replicate = FULL_SAMPLE) -> Floats:
        chances = self.chances(weights, replicate)
        if self.hopeless(weights, chances).any():
            raise newton.NoSolution
        return np.where(self.asked, divide(replicate.responding(weights * self.responded), chances), weights)

    def derivative(self, before: Floats, after: Floats) -> Derivative:
        chance = self.chances(before)
        return Derivative(
            self.predictors,
            gain=divide(after, before),
            fit=after * self.responded * (1 - chance),
            shift=self.asked * (chance - self.responded),
            response_shift=-1.0 * self.responded,
            curvature=before * self.asked * chance * (1 - chance),
        )


def _logistic(tilt: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.clip(tilt, -_LARGEST_LOGIT, _LARGEST_LOGIT)))


def equal_counts(values: Floats, sampled: Mask, count: int) -> Floats:
    """The upper limits of all but the last of `count` groups of equal size. Ties stay together."""
    ordered = np.sort(values[sampled])
    below_greatest = ordered[np.append(np.diff(ordered) > 0, False)]  # each distinct value but the last
    if len(below_greatest) < count:
        return below_greatest
    ranks = (np.arange(1, count) * len(ordered) + count - 1) // count  # k n / count, rounded up
    limits = np.unique(ordered[ranks - 1])
    return limits[limits < ordered[-1]]


def merge_thin(levels: Ints, respondents: Floats, least: float) -> Ints:
    """Merge each class that has too few respondents with a neighbour, and return the new number of each.

    `levels` holds the classes in lexical order, one row each. A class joins a neighbour that agrees with it in
    all but the last column if it can, then in all but the last two, and so on.
    """
    runs = [[index, count] for index, count in enumerate(respondents.tolist())]  # first class, respondents
    keys = levels.tolist()
    for depth in reversed(range(levels.shape[1])):
        merged: list[list] = []
        for first, count in runs:
            is_neighbour = merged and keys[first][:depth] == keys[merged[-1][0]][:depth]
            if is_neighbour and min(count, merged[-1][1]) < least:
                merged[-1][1] += count
            else:
                merged.append([first, count])
        runs = merged
    return np.searchsorted([first for first, _ in runs], np.arange(len(keys)), side="right") - 1
