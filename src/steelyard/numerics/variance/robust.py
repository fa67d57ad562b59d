"""The robust method: a standard error that estimates the true error, and limits that carry the caution.

Linearisation gives the variance V0. Under a working model, V0 has the mean E (`leverage.py`) while the error has the
variance M (`unseen.py`), so the variance is V = V0 M / E. Without numeric targets the model is that of equal variances.
A respondent that is alone in its cell gets its variance from `lone.py`. `caution.py` gives the limits,
and `imputed_rows.py` says what changes with imputation.

Clusters of unequal weight leave fewer degrees of freedom than the design's: Satterthwaite's, for errors that the rows
of a cluster share. A share keeps the design's. It has no long tail, and its binomial limits allow for its skewness.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.estimands.estimand import Estimand, Influence
from steelyard.numerics.estimands.intervals import Spread
from steelyard.numerics.variance.caution import Caution
from steelyard.numerics.variance.imputed_rows import ImputedRows
from steelyard.numerics.variance.leverage import Leverage
from steelyard.numerics.variance.linearization import Linearization, Scores
from steelyard.numerics.variance.lone import Lone
from steelyard.numerics.variance.sizes import SizeColumn, Sizes
from steelyard.numerics.variance.units import Units
from steelyard.numerics.variance.unseen import Unseen

MOST_MISFIT = 4  # of V0 / E. Beyond it the variance comes from what the size model lacks, such as clusters


@dataclass(frozen=True)
class Robust:
    linearization: Linearization
    columns: Sequence[SizeColumn]

    @cached_property
    def leverage(self) -> Leverage:
        return Leverage(self.linearization)

    @cached_property
    def _sizes(self) -> Sizes | None:
        return Sizes.of(self.columns, self.linearization)

    @property
    def is_proportional(self) -> bool:
        """Whether V over V0 is the same for every outcome that was not imputed."""
        return self._sizes is None and not self.leverage.lone.any()

    def spread(
        self,
        estimand: Estimand,
        value: Floats,
        influence: Influence,
        scores: Scores,
        df: Floats,
        confidence: float,
    ) -> Spread:
        """`df` holds the design's degrees of freedom."""
        domains, weights, leverage = estimand.domains, self.linearization.weights, self.leverage
        units = Units(self.linearization.design, domains)
        # The domains are modelled together, in the units of y.
        per_y = estimand.in_terms_of_total(weights, value)
        per_y = np.ones(domains.count) if per_y is None else per_y
        y = influence.weight * domains.by_row(divide(1.0, per_y)) * domains.ones
        plain = divide(np.maximum(scores.variance - scores.of_targets - scores.of_items, 0), per_y**2)
        imputed = ImputedRows.of(leverage, influence, domains)
        reported = None if imputed is None else imputed.reported
        unseen = None if self._sizes is None else Unseen.of(self._sizes, leverage, domains, y, reported)

        model = domains.ones if unseen is None else unseen.by_row * domains.ones
        lone = Lone.of(leverage, domains, y, plain, model)
        variance = self._corrected(plain, estimand, units, model, unseen) + (lone.variance if lone else 0)
        due = leverage.due
        if imputed is not None:
            variance = variance + divide(scores.of_items + imputed.hidden, per_y**2)
            due, df = due * imputed.gain**2, np.minimum(df, max(domains.ones @ imputed.reported - 1, 1))
            if unseen is not None:
                inflation = np.maximum(divide(domains.dot(due, model), domains.dot(leverage.due, model)), 1)
                unseen = replace(unseen, variance=inflation * unseen.variance)
        df = np.minimum(df, max(leverage.residual_df + (lone.collapsed if lone else 0), 1))
        if units.piece is not None and not estimand.is_share:
            df = np.minimum(df, units.effective(leverage.due * domains.ones))

        caution = Caution(variance)
        if unseen is not None:
            caution = caution.for_bend(unseen)
        if not estimand.is_share:
            if unseen is None or unseen.outside.any():
                skewness = units.skewness(np.sqrt(leverage.correction) * scores.sampling) * np.sign(per_y)
                caution = caution.for_skewness(skewness * (1 if unseen is None else unseen.outside))
            if lone:  # the residuals of small cells show little skewness
                caution = caution.for_skewness(lone.share**1.5 * units.skewness(lone.scores))
            if unseen is not None:
                caution = caution.for_tail(unseen, units.effective(due * model))
        if imputed is not None:
            giant = -domains.least(-np.abs(y) * ~imputed.reported) * (not estimand.is_share)
            caution = caution.for_blanks(divide(imputed.mismatch + imputed.off_the_line, per_y), giant)
        return caution.spread(per_y, scores.of_targets, df, confidence)

    def _corrected(
        self, plain: Floats, estimand: Estimand, units: Units, model: Floats, unseen: Unseen | None
    ) -> Floats:
        """V0 M / E, but for the lone respondents. A mean's own leverage, or the clusters', counts if it is greater."""
        domains, leverage = estimand.domains, self.leverage
        due, shown = (domains.dot(part, model) for part in (leverage.due, leverage.shown))
        accounted = due - (domains.dot(leverage.lost, model) if leverage.lone.any() else 0)
        misfit = divide(plain, shown)
        if unseen is None:
            variance, beyond = np.where(shown > 0, misfit * accounted, plain), 0 * plain
        else:
            misfit = np.minimum(misfit, MOST_MISFIT)
            variance, beyond = plain + misfit * (accounted - shown), misfit * (unseen.variance - due)
        factor = np.full(domains.count, leverage.of_clusters)
        if (own := estimand.leverage(self.linearization.weights)) is not None:
            factor = np.maximum(factor, units.shortfall(own, np.sqrt(leverage.due) * domains.ones))
        return np.maximum(np.where(factor > 1, np.maximum(variance, factor * plain), variance) + beyond, 0)
