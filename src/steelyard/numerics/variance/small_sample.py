"""The robust method for a regression: Bell and McCaffrey's (2002) correction, and degrees of freedom for each test.

A fit leans towards its clusters, so their residuals are too small. In coordinates where the information is I, let H_g
be the part of it in cluster g, and M the mean of those parts over the n clusters of its stratum. The cluster's scores
are multiplied by

    (I - (H_g - M) n / (n - 1))^(-1/2).

That is their (I - H_g)^(-1/2), less what the design's factor n / (n - 1) already makes up for. So equal clusters need
no correction for a mean, nor for a predictor that is the stratum. Without clusters, each row is one.

The variance is a quadratic form in the errors. Its degrees of freedom are Satterthwaite's, for errors with the model's
variance function and one correlation within clusters, which is estimated (Imbens and Kolesár, 2016). For q
combinations together, they are those of the Wishart law whose entries have the same total variance (Pustejovsky and
Tipton, 2018).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, compact, divide, per, sums
from steelyard.numerics.core.constraints import ConstraintMatrix, whitening
from steelyard.numerics.estimands.glm import Fit
from steelyard.numerics.variance.leverage import Leverage

# Up to this leverage a cluster is corrected row by row, which misses at most that share of its variance.
_SLIGHT = 0.02
_SLIGHT_ROW = 0.2  # the same without clusters, where little is missed but the stratum's part
_MOST_WORK = 1e10  # the clusters that are corrected whole, times the cube of the number of coefficients
_WHOLE = 1e-8  # a cluster that shows less of its variance in some direction has fixed the fit there
_MOST_EXACT = 100  # clusters whose residuals' covariances count in the degrees of freedom: the largest
_MANY = 300  # degrees of freedom beyond which those covariances move no limit by a part in 10,000


def calibration_shortfall(leverage: Leverage) -> float:
    """The variance over the mean of its estimate, as far as the steps were fitted to the same rows or clusters."""
    return max(leverage.of_clusters, float(divide(leverage.due.sum(), leverage.shown.sum())), 1)


def corrector(leverage: Leverage) -> Callable[[Fit, Ints], SmallSample]:
    """What gives the correction of a fit to some rows."""
    return partial(SmallSample.of, leverage, calibration_shortfall(leverage) ** 0.5)


@dataclass(frozen=True)
class SmallSample:
    """The correction of one fit. Clusters and strata are numbered among those that its rows have."""

    fit: Fit
    cluster: Ints | None  # each row's, unless the rows are the clusters
    stratum: Ints  # each cluster's
    drawn: Floats  # n, for each stratum. It is infinite where nothing is centred
    correction: Floats  # each row's finite population correction
    stretch: float  # the root of the `calibration_shortfall`
    _members: dict[int, tuple[Ints, Floats]] = field(default_factory=dict)

    @classmethod
    def of(cls, leverage: Leverage, stretch: float, fit: Fit, rows: Ints) -> SmallSample:
        design = leverage.linearization.design
        (cluster, clusters), (stratum, strata) = design.sampled_units
        assert stratum is not None
        present, stratum = compact(stratum[rows], strata)
        if cluster is not None:
            cluster = compact(cluster[rows], clusters)[1]
            stratum = per(cluster, stratum)
        drawn = design.units_drawn[present]
        return cls(
            fit, cluster, stratum, np.where(drawn > 1, drawn, np.inf), leverage.correction[rows], stretch
        )

    @property
    def _is_clustered(self) -> bool:
        return len(self.stratum) < len(self.correction)

    def _totals(self, values: Floats) -> Floats:
        """By cluster, along the last axis."""
        if self.cluster is None:
            return values
        return sums(self.cluster, values, 0) if values.ndim == 1 else np.array([*map(self._totals, values)])

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints]:
        """The rows in the order of their clusters, and where each cluster starts."""
        cluster = np.arange(len(self.stratum)) if self.cluster is None else self.cluster
        return np.argsort(cluster, kind="stable"), np.append(0, np.bincount(cluster).cumsum())

    def _rows(self, cluster: int) -> tuple[Ints, Floats]:
        """A cluster's, with their regressors."""
        if cluster not in self._members:
            order, starts = self._sorted
            rows = order[starts[cluster] : starts[cluster + 1]]
            self._members[cluster] = rows, self.fit.problem.x[:, rows]
        return self._members[cluster]

    @cached_property
    def _precision(self) -> Floats:
        """w v."""
        return self.fit.weights * self.fit.variance

    @cached_property
    def _corrected(self) -> tuple[Floats, Floats]:
        """The corrected H^-1 x of each row, and the part of H^-1 that single clusters fix."""
        x, basis, precision = self.fit.problem.x, self.fit.basis, self._precision
        loadings, identity = self.fit.inverse @ x, np.eye(basis.shape[1])
        own = precision * np.einsum("ij,ij->j", loadings, x)
        leverage = self._totals(own)
        heavy = np.flatnonzero(leverage > (_SLIGHT if self._is_clustered else _SLIGHT_ROW))
        heavy = heavy[np.argsort(-leverage[heavy])[: int(_MOST_WORK / len(identity) ** 3)]]
        shown = np.clip((1 - own) / (1 - 1 / max(self.drawn.sum(), 2)), _WHOLE, 1)
        loadings *= self.stretch / np.sqrt(shown)
        lost = np.zeros_like(identity)
        row_stratum = self.stratum if self.cluster is None else self.stratum.take(self.cluster)
        for stratum in np.unique(self.stratum[heavy]).tolist():
            inside, n = row_stratum == stratum, self.drawn[stratum]
            mean = (
                basis.T
                @ ConstraintMatrix(x if inside.all() else x[:, inside]).gram(precision[inside])
                @ basis
                / n
            )
            for rows, regressors in map(self._rows, heavy[self.stratum[heavy] == stratum].tolist()):
                part = basis.T @ regressors
                excess = ((part * precision[rows]) @ part.T - mean) / (1 - 1 / n)
                shown, directions = np.linalg.eigh(identity - excess)
                scale = self.stretch / np.sqrt(np.where(shown > _WHOLE, shown, np.inf))
                loadings[:, rows] = basis @ (directions * scale) @ directions.T @ part
                fixed = directions[:, shown <= _WHOLE]
                lost += fixed @ fixed.T * self.correction[rows].any()
        return loadings, basis @ lost @ basis.T

    def loadings(self, combinations: Floats) -> Floats:
        """What multiplies each row's residual in the influence on some combinations of the centred coefficients."""
        loadings, used = self._corrected[0], np.flatnonzero(np.atleast_2d(combinations).any(axis=0))
        if (
            len(used) == 1 and combinations.size == len(loadings) and combinations.sum() == 1
        ):  # one coefficient
            return loadings[used[0]].reshape(*combinations.shape[:-1], -1)
        return combinations @ loadings

    def share_unseen(self, combination: Floats) -> float:
        """The share of a combination's variance that no residual shows, since single clusters fix it."""
        return float(
            divide(
                combination @ self._corrected[1] @ combination, combination @ self.fit.inverse @ combination
            )
        )

    @cached_property
    def _correlation(self) -> float:
        """That of two errors in one cluster."""
        residuals, variance = self.fit.residuals, self.fit.variance
        seen, possible = (
            (self._totals(each) ** 2).sum() - each @ each for each in (residuals, np.sqrt(variance))
        )
        return (
            float(np.clip(divide(seen * variance.sum(), possible * (residuals @ residuals)), 0, 1))
            * self._is_clustered
        )

    @cached_property
    def _noise(self) -> Floats:
        """The standard deviation of each row's weighted error, but for a constant."""
        return self.fit.weights * np.sqrt(self.fit.variance * self.correction)

    @cached_property
    def _shared_scores(self) -> Floats:
        """By cluster: the scores of an error that its rows share."""
        return np.array([self._totals(row * self._noise) for row in self.fit.problem.x])

    @cached_property
    def _model_covariance(self) -> Floats:
        """That of the centred coefficients."""
        rho, shared = self._correlation, self._shared_scores
        scores = (1 - rho) * self.fit.problem.gram(self._noise**2) + rho * shared @ shared.T
        return self.fit.inverse @ scores @ self.fit.inverse

    def degrees_of_freedom(self, combinations: Floats) -> float:
        """Those of the covariance of some combinations of the centred coefficients, one a row."""
        rho, loadings = self._correlation, self.loadings(combinations)
        own = loadings * self._noise
        shared = self._totals(own)
        standard = whitening((1 - rho) * (own @ own.T) + rho * (shared @ shared.T)).T
        if not (q := len(standard)):
            return np.inf
        own, shared = (
            np.multiply(own, standard, out=own) if len(own) == 1 else standard @ own,
            standard @ shared,
        )

        def products(s: int, t: int) -> Floats:
            """By cluster: the covariance of two combinations' totals of errors."""
            independent = self._totals(own[s] * own[t])
            return (1 - rho) * independent + rho * shared[s] * shared[t] if rho else independent

        pairs = list(combinations_with_replacement(range(q), 2))
        trace = sum((products(s, s) for s in range(1, q)), products(0, 0))
        mean, variance = float(q), self._spread_of_squares(trace)
        variance += (
            variance
            if q == 1
            else sum((2 - (s == t)) * self._spread_of_squares(products(s, t)) for s, t in pairs)
        )
        if q * (q + 1) / variance > _MANY:
            return q * (q + 1) / variance

        # Among the largest clusters, the residuals take the place of the errors.
        top = np.argsort(-trace)[:_MOST_EXACT]
        n = self.drawn[self.stratum[top]]
        centring = (np.eye(len(top)) - (self.stratum[top] == self.stratum[top, None]) / n) / (1 - 1 / n)
        fitted, with_fit = self._through_fit(top, standard @ loadings, own, shared)
        traces = np.zeros((2, len(top), len(top)))
        for s, t in pairs:
            errors = np.diag(products(s, t)[top])
            forms = centring @ np.array(
                [errors - with_fit[s] @ fitted[t].T - fitted[s] @ with_fit[t].T, errors]
            )
            variance += (2 - (s == t)) * np.subtract(*np.einsum("kij,kji->k", forms, forms))
            traces += forms * (s == t)
        variance += np.subtract(*np.einsum("kij,kji->k", traces, traces))
        mean += np.subtract(*np.einsum("kii->k", traces))
        return max(float(divide((q + 1) * mean**2, q * variance)), 1)

    def _spread_of_squares(self, variances: Floats) -> float:
        """Half the variance of the design's sum of squares, for independent totals with these variances."""
        first, second = (sums(self.stratum, each, len(self.drawn)) for each in (variances, variances**2))
        return float((second + (first**2 - second) / (self.drawn - 1) ** 2).sum())

    def _through_fit(
        self, clusters: Ints, loadings: Floats, own: Floats, shared: Floats
    ) -> tuple[Floats, Floats]:
        """F and K, by combination, cluster and coefficient. F is how a cluster's total falls with the coefficients.

        The totals of residuals have the covariance of the totals of errors, less K F' + F K'.
        """
        rho = self._correlation
        fitted, with_scores = np.empty((2, len(own), len(clusters), len(self.fit.basis)))
        for place, (rows, x) in enumerate(map(self._rows, clusters.tolist())):
            fitted[:, place] = (loadings[:, rows] * self._precision[rows]) @ x.T
            with_scores[:, place] = (own[:, rows] * self._noise[rows]) @ x.T
        with_scores = (1 - rho) * with_scores + rho * shared[:, clusters, None] * self._shared_scores[
            :, clusters
        ].T
        return fitted, with_scores @ self.fit.inverse - fitted @ self._model_covariance / 2
