"""The robust interval: linearisation, corrected for what a small sample from a skewed population hides.

Leverage. A respondent that the weighting steps fit closely has too small a residual, so its squared score is
    divided by 1 - h. Call the result V, and the plain variance V0.
The unseen tail. Calibration removed the variance G of the part of y that is linear in the numeric targets,
    trusting that line beyond the largest respondent. The allowance for that trust is

        X = (TAIL + MISSED m) (V0 G^2)^(1/3) / n,

    where m >= 0 is how many standard errors calibration had to move the estimate towards the long tail of x:
    the sign that the respondents missed it. The side of that tail gets (1 + LEAN) X, the other (1 - LEAN) X.
Skewness. The limit on the side to which the scores are skewed moves out by SKEW z^2 g sqrt(V0), where g is the
    skewness of the estimate. This is the order of the Edgeworth term. The other limit stays.

So a limit is t sqrt(V + X) from the estimate, or further, with Satterthwaite's degrees of freedom over strata.
Each correction vanishes as n grows, and all are 0 when V0 is. The four constants were fitted by simulation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, compact, divide, per, sums
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Estimand, Influence
from steelyard.numerics.estimands.intervals import Spread, student
from steelyard.numerics.variance.linearization import Linearization, Scores

TAIL, MISSED, LEAN, SKEW = 9.0, 42.0, 0.6, 1.3
_MOST_LEVERAGE = 0.95


@dataclass(frozen=True)
class Robust:
    """`uncalibrated` holds the weights before any calibration."""

    linearization: Linearization
    uncalibrated: Floats

    @cached_property
    def _exposure(self) -> Floats:
        """The square root of the share of each row's squared score that is variance."""
        response_variance = self.linearization.response_variance
        return np.sqrt(
            1 - self.linearization.design.fraction + (0 if response_variance is None else response_variance)
        )

    @cached_property
    def _leverage(self) -> Floats:
        """Each row's leverage through all the steps, or its cluster's if that is greater."""
        (cluster, clusters), _ = self.linearization.design.sampled_units
        kept = np.ones(len(self.uncalibrated))
        for step in self.linearization.steps:
            if step.disjoint:
                # Of a class's mean, only the part that stands for its nonrespondents is fitted.
                own = step.fit * step.matrix.tilt(step.solve(np.ones(step.matrix.shape[0])))
                own *= 1 - divide(1.0, np.maximum(step.gain, 1))
            elif step.numeric is None:
                continue
            else:
                own = step.fit * step.matrix.norms(step.basis)
                # A cluster's leverage is at most the sum of its rows', and in a large sample far less.
                if (
                    cluster is not None
                    and (rows := (sums(cluster, own, clusters) > 0.03).take(cluster)).any()
                ):
                    groups, fit = compact(cluster[rows], clusters)[1], step.fit[rows]
                    totals = sums(groups, fit, 0)
                    whole = step.matrix.take(rows).grouped(groups, len(totals), fit).norms(step.basis)
                    own[rows] = np.maximum(own[rows], divide(whole, totals).take(groups))
            kept *= 1 - np.minimum(own, 1)
        return 1 - kept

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
        domains, weights = estimand.domains, self.linearization.weights
        plain, layout = scores.variance, _Layout(self.linearization, domains)
        exposed = self._exposure * scores.sampling

        leverage = self._leverage
        if (own := estimand.leverage(weights)) is not None:
            leverage = np.maximum(leverage, layout.of_cluster(own))
        hidden = (self._exposure * scores.response) ** 2 * (
            1 / (1 - np.minimum(leverage, _MOST_LEVERAGE)) - 1
        )
        variance = plain * (1 + divide(domains.sum(hidden), domains.dot(exposed, exposed)))

        by_stratum, skewness = layout.moments(exposed)
        df = np.minimum(
            layout.satterthwaite(by_stratum, df),
            layout.effective_units(self._exposure * weights * domains.ones),
        )
        tail, side = self._tail(estimand, value, influence.weight, plain, layout)
        if estimand.is_share:  # its limits are binomial, which allows for its skewness
            return Spread.symmetric(variance + tail, df, confidence)

        t, z = student(df, confidence), student(np.full(1, np.inf), confidence)
        reach = SKEW * z**2 * skewness * np.sqrt(plain)
        below, above = (
            sign * (t * np.sqrt(variance + tail * (1 + LEAN * sign * side)) + np.maximum(sign * reach, 0))
            for sign in (-1, 1)
        )
        return Spread(np.sqrt(variance + tail), df, below, above)

    def _tail(
        self, estimand: Estimand, value: Floats, influence: Floats, plain: Floats, layout: _Layout
    ) -> tuple[Floats, Floats]:
        """X, and +1 or -1 for the side of the estimate on which the long tail lies.

        One line is fitted to all the domains. For a ratio it is that of the numerator.
        """
        domains, weights = estimand.domains, self.linearization.weights
        steps = [step for step in self.linearization.steps if step.numeric is not None and step.numeric.any()]
        if not steps:
            return np.zeros(domains.count), np.zeros(domains.count)
        inside = weights * domains.ones
        size = domains.sum(inside)

        def centred(values: Floats) -> Floats:
            return values - domains.by_row(divide(domains.dot(inside, values), size))

        step = steps[-1]
        per_total = estimand.in_terms_of_total(weights, value)
        y = centred(influence if per_total is None else estimand.y) * domains.ones
        line = step.matrix.tilt(step.solve(step.matrix.dot(step.fit * y)) * step.numeric)
        line -= line @ weights / weights.sum()
        pulls = self._exposure * weights * line
        squared = pulls * pulls
        side = np.sign(squared @ pulls)
        moved = -(self.uncalibrated @ line) * weights.sum() / self.uncalibrated.sum()
        missed = max(float(divide(side * moved, np.sqrt(squared.sum()))), 0)

        line = centred(line)
        removed = layout.by_domain(layout.moments(self._exposure * inside * line)[0])
        # The line explains no more of a domain's y than there is.
        removed *= np.clip(divide(domains.dot(inside * y, y), domains.dot(inside * line, line)), 0, 1)
        if per_total is not None:
            removed, side = removed * per_total**2, side * np.sign(per_total)
        # A domain has fewer units than the whole, but also fewer of the unseen ones.
        seen = layout.by_domain(layout.seen)
        units = np.sqrt(np.maximum(seen * min(seen.sum(), layout.units), 1))
        return (TAIL + MISSED * missed) * np.cbrt(plain) * np.cbrt(removed) ** 2 / units, side


class _Layout:
    """The rows of each domain by sampled unit (a *piece*), and the pieces by stratum (a *block*)."""

    def __init__(self, linearization: Linearization, domains: Domains) -> None:
        (cluster, clusters), (stratum, strata) = linearization.design.sampled_units
        assert stratum is not None
        self.count, self.units = domains.count, clusters
        self.piece = None if cluster is None else _pairs(domains, cluster, clusters)[1]
        blocks, block = _pairs(domains, stratum, strata)
        self.block = block if self.piece is None else per(self.piece, block)
        self.domain, self.drawn = blocks // strata, linearization.design.units_drawn[blocks % strata]
        self.seen = self._by_block(self._by_piece(domains.ones) > 0)

    def _by_piece(self, values: Floats) -> Floats:
        return values if self.piece is None else sums(self.piece, values, len(self.block))

    def _by_block(self, values: Floats) -> Floats:
        return (
            values.sum(keepdims=True) if len(self.drawn) == 1 else sums(self.block, values, len(self.drawn))
        )

    def by_domain(self, values: Floats) -> Floats:
        return sums(self.domain, values, self.count)

    def of_cluster(self, values: Floats) -> Floats:
        return values if self.piece is None else self._by_piece(values).take(self.piece)

    def moments(self, scores: Floats) -> tuple[Floats, Floats]:
        """The sum of squared deviations of the units' totals by block, and the skewness of their sum by domain.

        A sampled unit with no row in the domain has the total 0.
        """
        totals = self._by_piece(scores)
        squared = totals * totals
        first, second, third = map(self._by_block, (totals, squared, squared * totals))
        mean = first / self.drawn
        squares = second - first * mean
        real = squares > 1e-9 * second
        squares, cubes = squares * real, (third - 3 * mean * second + 2 * first * mean * mean) * real
        return squares, np.clip(divide(self.by_domain(cubes), self.by_domain(squares) ** 1.5), -1, 1)

    def effective_units(self, weights: Floats) -> Floats:
        """The degrees of freedom that units of unequal weight leave, if each one's error grows with its weight.

        Single rows get twice that, because a design gives small weights to the rows with large values.
        """
        squared = self._by_piece(weights) ** 2
        second, fourth = (self.by_domain(self._by_block(power)) for power in (squared, squared * squared))
        return np.where(fourth > 0, divide(second**2, fourth) * (2 if self.piece is None else 1), np.inf)

    def satterthwaite(self, squares: Floats, df: Floats) -> Floats:
        """The degrees of freedom of a sum of the strata's variances, in the form that is nearly unbiased."""
        shares = divide(squares, self.by_domain(squares)[self.domain])
        noise = self.by_domain(shares**2 / (self.seen + 1))
        most = np.maximum(df, self.by_domain(self.seen) // 2)
        return np.where(noise > 0, np.clip(divide(1.0, noise) - 2, 1, np.maximum(most, 1)), df)


def _pairs(domains: Domains, codes: Ints, span: int) -> tuple[Ints, Ints]:
    return compact(codes if domains.codes is None else domains.codes * span + codes, domains.count * span)
