"""The robust method's limits. They allow for skewness and for the unseen tail, so that the standard error need not.

They lie t sqrt(W + U) from the estimate, where U is the variance of the bias b that a bent line would give. W is the
variance V, raised towards the size model's M where few units decide the error, since their residuals may be small by
chance. On the side of the long tail, it also allows for the largest unobserved unit to be off its line by half.

Then one limit or the other moves out, and never in:

- by b^3 / (b^2 + U), against the bias;
- by a multiple of z^2 g sqrt(W + U) towards the skewness g, which is the order of the Edgeworth term;
- for a domain, by the value of the largest unobserved unit, if it may well belong there.

The constants are round numbers, chosen on the populations of benchmarks/intervals.py.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.intervals import Spread, student
from steelyard.numerics.variance.unseen import Unseen

BEND_DOUBT = 1.5  # U over the variance that the regression gives, since the form of the bend is a guess too
FEW_UNITS = 10  # where this many units in effect decide the error, W lies halfway between V and M
OFF_THE_LINE = 0.5  # how far a giant may be from its line, as a share of its value there
MOST_WIDENING = 3  # for that giant, so that the interval of an outcome that follows x closely stays short
MODEL_SKEW = 0.25  # the multiple of z^2 for the size model's skewness, which counts the unobserved units
SAMPLE_SKEW = 1.25  # and for the scores' own, which is least in just those samples that missed the tail
CAUGHT = 0.4  # a sample whose scores are more skewed than this has caught the tail, and needs no more
LIKELY = 0.2  # the chance from which a domain's limit allows for the whole of an unobserved giant


@dataclass(frozen=True)
class Caution:
    """By domain, and in the units of y. A domain with no variance gets none of it."""

    variance: Floats
    raised: Floats | float = 0.0  # what W adds to V, but for the giant
    off_the_line: Floats | float = 0.0  # with the sign of the long tail
    imputed: Floats | float = 0.0  # the same for the largest imputed value, on either side
    doubt: Floats | float = 0.0
    skews: tuple[Floats, ...] = ()  # multiples of z^2 sqrt(W + U), of which the greatest on each side counts
    moves: tuple[Floats, ...] = ()

    def for_bend(self, unseen: Unseen) -> Self:
        against = -divide(unseen.bias**3, unseen.bias**2 + unseen.doubt)
        return replace(self, doubt=BEND_DOUBT * unseen.doubt, moves=(*self.moves, against))

    def for_blanks(self, bias: Floats, giant: Floats) -> Self:
        """For the bias from which rows were imputed, as far as it stands out, and for the largest imputed value."""
        return replace(
            self,
            imputed=OFF_THE_LINE * giant,
            moves=(*self.moves, -divide(bias**3, bias**2 + self.variance)),
        )

    def for_skewness(self, skewness: Floats) -> Self:
        """For the part of the scores' skewness that no size model explains."""
        return replace(self, skews=(*self.skews, SAMPLE_SKEW * np.clip(skewness, -CAUGHT, CAUGHT)))

    def for_tail(self, unseen: Unseen, deciding: Floats) -> Self:
        """`deciding` is the effective number of units behind the variance."""
        return replace(
            self,
            raised=FEW_UNITS / (FEW_UNITS + deciding) * np.maximum(unseen.variance - self.variance, 0),
            off_the_line=np.sqrt(unseen.chance) * OFF_THE_LINE * unseen.giant,
            skews=(*self.skews, MODEL_SKEW * np.clip(unseen.skewness, -1, 1)),
            moves=(*self.moves, unseen.outside * unseen.giant * np.minimum(unseen.chance / LIKELY, 1)),
        )

    def spread(self, per_y: Floats, of_targets: Floats, df: Floats, confidence: float) -> Spread:
        """`per_y` takes the units of y to those of the estimate, and `of_targets` is the variance from the targets."""
        per_y = per_y * (self.variance > 0)
        cautious, sides = self.variance + self.raised, np.array([[-1.0], [1.0]])
        giant = np.maximum(sides * np.sign(per_y) * self.off_the_line, self.imputed) ** 2
        widened = np.minimum(cautious + giant, MOST_WIDENING**2 * cautious) + self.doubt
        reach = student(df, confidence) * np.sqrt(widened * per_y**2 + of_targets)
        if self.skews:
            skew = np.maximum(sides * per_y * np.array(self.skews)[:, None], 0).max(axis=0)
            reach += skew * student(np.inf, confidence) ** 2 * np.sqrt(cautious + self.doubt)
        for move in self.moves:
            reach += np.maximum(sides * per_y * move, 0)
        return Spread(np.sqrt(self.variance * per_y**2 + of_targets), df, *sides * reach)
