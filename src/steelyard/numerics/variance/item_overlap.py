"""The part of two waves' covariance that imputing would give even to two censuses.

A wave's variance has a square for each donor and for each recipient (`weighting/imputation.py`). A shared unit that is
a donor twice adds the product of its two terms. One that is a recipient twice adds that of its errors: the standard
deviations times the correlation of the shared donors' residuals, and the two deviations that it was given. A unit that
answers once has no product to show, so the others count by

    (p12 / (p1 p2) - 1) / (p12 q1 q2 / (p1 p2) + q12),

where p and q are the shares of the shared units that answered and did not. That is 1 if the same units answer twice and
0 if they do so by chance, and it makes the sum right on average for a mean imputed at random.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, divide
from steelyard.numerics.variance.linearization import Linearization
from steelyard.numerics.weighting.derivative import ItemErrors


@dataclass(frozen=True)
class ItemProducts:
    """For an imputation in each wave: what multiplies the shared rows' products of v, and those of M' B."""

    steps: tuple[int, int]
    own: Floats
    lent: Floats


def item_products(waves: Sequence[Linearization], rows: Sequence[Ints]) -> Iterator[ItemProducts]:
    """Imputations are paired by their column, and any others in their order."""
    earlier, later = ({index: wave.steps[index].column for index in wave.item_variances} for wave in waves)
    pairs = []
    for same_name in (True, False):
        for index, column in list(earlier.items()):
            partner = next((j for j, name in later.items() if name == column or not same_name), None)
            if partner is not None:
                pairs.append((index, partner))
                del earlier[index], later[partner]
    for steps in pairs if len(rows[0]) else ():
        first, second = (_Shared.of(*each) for each in zip(waves, steps, rows))
        present, donors = first.present & second.present, (first.residual != 0) & (second.residual != 0)
        persistence = _persistence(first.imputed[present], second.imputed[present])
        e1, e2 = first.residual * donors, second.residual * donors
        correlation = divide(e1 @ e2, np.sqrt((e1 @ e1) * (e2 @ e2)))
        own = correlation * first.noise * second.noise + first.given * second.given
        yield ItemProducts(steps, persistence * own, persistence * first.lent * second.lent)


@dataclass(frozen=True)
class _Shared:
    """One wave's figures for the shared rows. The squares of the last three are its coefficients in the variance."""

    present: Floats
    imputed: Floats
    residual: Floats
    noise: Floats
    given: Floats
    lent: Floats

    @classmethod
    def of(cls, wave: Linearization, step: int, rows: Ints) -> _Shared:
        errors: ItemErrors = wave.steps[step].errors  # type: ignore[assignment]
        own, lent = (each.take(rows) for each in wave.item_variances[step])
        given = errors.deviation.take(rows) * np.sqrt(divide(own, errors.variance.take(rows)))
        noise = np.sqrt(np.maximum(own - given**2, 0))
        present = wave.weights.take(rows) != 0
        return cls(
            present, errors.imputed.take(rows), errors.residual.take(rows), noise, given, np.sqrt(lent)
        )


def _persistence(first: Floats, second: Floats) -> float:
    """From whether each unit was imputed in each wave."""
    if not (first.any() or second.any()):
        return 0.0
    q1, q2, q12 = first.mean(), second.mean(), (first & second).mean()
    together = divide(1 - q1 - q2 + q12, (1 - q1) * (1 - q2))
    return float(np.clip(divide(together - 1, together * q1 * q2 + q12), -1, 1))
