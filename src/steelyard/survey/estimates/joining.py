"""How the errors of two waves' estimates go together, by each variance method.

Samples that share nothing are independent. Replicates that are the same in both waves are taken in pairs. Otherwise the
correlation comes from linearisation, since replicates that are made for each wave alone know nothing of the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import sparse

from steelyard.errors import Option, SteelyardError
from steelyard.numerics.core.arrays import Floats, Ints, divide
from steelyard.numerics.variance.covariance import Combined, Covariance, Linearised, Replicated
from steelyard.numerics.variance.overlap import Overlap, Wave
from steelyard.numerics.variance.waves import Independent, Moments, Overlapping
from steelyard.survey.data.linking import Links
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.uncertainty import Assessment

# The replicates of a panel move a unit's weight alike in each wave, and unrelated ones have the correlation 0.
_SAME_REPLICATES = 0.5
_REPLICATES_COMPARED = 200


@dataclass(frozen=True)
class Side:
    """One wave's part in some changes: for each, a row of its table or -1, and the derivative in that estimate."""

    table: Estimates
    rows: Ints
    slopes: Floats

    @property
    def assessment(self) -> Assessment:
        return self.table.basis.assessment

    def picked(self, values: Any, absent: Any) -> Any:
        """From a value for each of the table's rows."""
        return np.where(self.rows >= 0, np.asarray(values)[self.rows], absent)

    def coefficients(self, factors: Floats | None = None) -> Any:
        """As a sparse matrix, each change's coefficients on the wave's estimands, times their `factors`."""
        (changes,) = np.nonzero(self.rows >= 0)
        shape = len(self.rows), len(self.table)
        matrix = sparse.csr_array((self.slopes[changes], (changes, self.rows[changes])), shape)
        if (functions := self.table.basis.coefficients) is not None:
            matrix = matrix @ sparse.csr_array(functions)
        return matrix if factors is None else sparse.csr_array(matrix * factors)


def joined(sides: Sequence[Side], links: Links) -> tuple[Covariance, Moments]:
    """The plain covariance of the changes, and its parts for each."""
    first, second = (side.assessment for side in sides)
    shared = len(links.units[0][0]) > 0
    if shared and first.method == "posterior":
        raise SteelyardError(
            t"{Option('variance', 'posterior')} takes no account of the design, so it cannot allow for the units that "
            t"both waves have. Estimate each wave by another method."
        )
    if shared and first.replicated and second.replicated and _have_the_same_replicates(sides, links):
        return _paired(sides, [first.replicated, second.replicated])
    if first.method != "posterior":
        earlier, later = (
            Wave(each.pipeline.linearization, ~each.pipeline.data.status.lost, lasting)
            for each, lasting in zip((first, second), links.lasting)
        )
        if not (overlap := Overlap((earlier, later), links.units, links.rows)).is_empty:
            return _linearised(sides, overlap)
    both = Independent((first.covariance(), second.covariance()), len(first.figures.se))
    variances = np.array(
        [(side.slopes * side.picked(np.nan_to_num(side.table["se"]), 0)) ** 2 for side in sides]
    )
    coefficients = sparse.hstack([side.coefficients() for side in sides], format="csr")
    return Combined(both, coefficients), Moments(variances, np.zeros(variances.shape[1]))


def _have_the_same_replicates(sides: Sequence[Side], links: Links) -> bool:
    """Replicates that came with the data must be, since nothing else tells the design."""
    first, second = (side.table.basis.request for side in sides)
    earlier, later = first.pipeline.data, second.pipeline.data
    if earlier.replicates is None and later.replicates is None:
        response: list[Any] = [request.pipeline.response_variance for request in (first, second)]
        scales: list[Any] = [side.assessment.replicated.scales for side in sides]  # type: ignore[union-attr]
        same = earlier.design is later.design and first.variance == second.variance
        same &= not any(side.assessment.pipeline.imputed for side in sides)  # whose second term they lack
        return same and np.array_equal(*response) and np.array_equal(*scales)
    advice = (
        "Declare `strata` and `cluster` in their place, or leave out `id` to take the waves as independent."
    )
    if earlier.replicates is None or later.replicates is None:
        raise _unpaired("Only one wave came with replicate weights", advice)
    if earlier.replicates.scales.shape != later.replicates.scales.shape or not np.allclose(
        earlier.replicates.scales, later.replicates.scales
    ):
        raise _unpaired("The waves' replicate weights differ in their number or their scales", advice)
    products = np.zeros((2, 2))
    for pair in list(zip(earlier.replicates.columns.values(), later.replicates.columns.values()))[
        :_REPLICATES_COMPARED
    ]:
        moves = np.array(
            [
                divide(column[rows] - data.weights[rows], data.weights[rows])
                for column, data, rows in zip(pair, (earlier, later), links.rows)
            ]
        )
        products += moves @ moves.T
    if products[0, 1] < _SAME_REPLICATES * np.sqrt(products[0, 0] * products[1, 1]):
        raise _unpaired("The waves' replicate weights do not treat the units that they share alike", advice)
    return True


def _unpaired(cause: str, advice: str) -> SteelyardError:
    return SteelyardError(
        f"{cause}, so the replicates cannot tell how the waves' errors go together. {advice}"
    )


def _factors(assessment: Assessment, plain: Floats) -> Floats:
    """What takes the error of each estimand's proxy, whose variance is `plain`, to the estimand's own units."""
    signs = assessment.signs
    return np.where(signs < 0, -np.nan_to_num(divide(assessment.figures.se, np.sqrt(plain))), 1)


def _paired(sides: Sequence[Side], replicates: Sequence[Replicated]) -> tuple[Covariance, Moments]:
    scales, parts = replicates[1].scales, []
    for side, each in zip(sides, replicates):
        coefficients = side.coefficients(_factors(side.assessment, each.variance)).T
        parts.append([np.nan_to_num(values) @ coefficients for values in (each.from_estimate, each.centre)])
    first, second = (deviations - centre for deviations, centre in parts)
    moments = Moments(np.array([scales @ first**2, scales @ second**2]), scales @ (first * second))
    return Replicated(parts[0][0] + parts[1][0], parts[0][1] + parts[1][1], scales), moments


def _linearised(sides: Sequence[Side], overlap: Overlap) -> tuple[Covariance, Moments]:
    assessments = [side.assessment for side in sides]
    plain = [np.nan_to_num(each.linearised_variance()) for each in assessments]
    left, right = (side.coefficients(_factors(side.assessment, each)) for side, each in zip(sides, plain))
    first, second = (
        Linearised(each.proxies, each.pipeline.weights, each.pipeline.linearization) for each in assessments
    )
    both = Overlapping((first, second), len(plain[0]), overlap)
    if sides[0].table.basis.coefficients is None:
        variances = [left**2 @ plain[0], right**2 @ plain[1]]
        covariance = left.sum(axis=1) * right.sum(axis=1) * _covariances_by_domain(sides, overlap)
    else:
        earlier, later = left.toarray().T, right.toarray().T
        variances = [(earlier * first.times(earlier)).sum(axis=0), (later * second.times(later)).sum(axis=0)]
        covariance = (later * both.across(0, earlier)).sum(axis=0)
    return Combined(both, sparse.hstack([left, right], format="csr")), Moments(
        np.maximum(variances, 0), covariance
    )


def _covariances_by_domain(sides: Sequence[Side], overlap: Overlap) -> Floats:
    """Those of the proxies behind each change, for all of a subject's domains at once."""
    (items, earlier), (partners, later) = (side.assessment.locate(side.rows) for side in sides)
    covariances, in_both = np.zeros(len(items)), np.flatnonzero((items >= 0) & (partners >= 0))
    for changes in np.split(in_both, np.flatnonzero(np.diff(items[in_both])) + 1) if len(in_both) else ():
        proxies = [side.assessment.proxies[of[changes[0]]] for side, of in zip(sides, (items, partners))]
        weights = [side.assessment.pipeline.weights for side in sides]
        influences = [proxy.linearised(w, proxy.value(w)) for proxy, w in zip(proxies, weights)]
        pairs = earlier[changes], later[changes]
        covariances[changes] = overlap.by_domain(influences, [proxy.domains for proxy in proxies], pairs)
    return covariances
