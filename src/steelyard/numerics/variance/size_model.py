"""A working model of how an outcome's errors grow with size, and of how its line bends.

For each size u and each power p, the residuals get a line in u by weighted least squares, with errors of standard
deviation sigma u^p. The models are averaged in proportion to the root of their likelihoods, because skewed errors
make a normal likelihood too sure. The average gives each size a variance and a third moment.

The *bend* adds u log u and log u to that regression. Their coefficients, times the weights' imbalance in those terms,
estimate the bias from trusting a straight line. A line u^(1 + c) has the term c u log u, and c has a normal prior.
"""

from dataclasses import dataclass

import numpy as np

from steelyard.numerics.core.arrays import Floats, divide
from steelyard.numerics.variance.sizes import Sizes

POWERS = np.array([0, 0.5, 0.75, 1, 1.25])
BEND = 0.5  # the prior standard deviation of c: lines between the root of u and its power 1.5 are usual
_LINE, _BEND = slice(0, 2), slice(2, 4)  # of the terms
_ROUNDING = 1e-12  # of a sum of squares
_RIDGE = 1e-10  # so that a size with two or three distinct values leaves no singular matrix


@dataclass(frozen=True)
class SizeModel:
    """Functions on the grid of sizes have one row a column, and are shares of the average: their sum is the function.

    `chances` are the columns' weights in the average. `bias` is that of the total, and `doubt` its variance.
    """

    chances: Floats
    variance: Floats
    third_moment: Floats
    line: Floats  # of the outcome itself, in each column alone
    slope: Floats
    bias: float
    doubt: float

    @classmethod
    def fit(cls, sizes: Sizes, inside: Floats, y: Floats, residuals: Floats, fitted: int) -> SizeModel:
        """`residuals` are those of y from a calibration that `fitted` so many parameters. Both are 0 outside.

        Arrays run over columns, powers, and then terms or the grid.
        """
        squared = residuals * residuals
        count, first, second, third = map(sizes.sums, (inside, residuals, squared, squared * residuals))
        units, size, logs = count[0].sum(), sizes.grid, np.log(sizes.grid)
        terms, scale = np.array([np.ones(len(size)), size, size * logs, logs]), np.exp(POWERS[:, None] * logs)
        precision = 1 / (scale * scale)
        weighted = precision[:, None] * terms
        gram = (weighted * count[:, None, None]) @ terms.T * (1 + _RIDGE * np.eye(len(terms)))
        right, squares = np.matvec(weighted, first[:, None]), second @ precision.T

        inverse = np.linalg.inv(gram[..., _LINE, _LINE])
        refit = np.matvec(inverse, right[..., _LINE])
        left = np.maximum(squares - np.vecdot(refit, right[..., _LINE]), _ROUNDING * squares)
        noise = left / max(units - fitted, 1)
        log_likelihood = -units / 2 * np.log(noise) - np.outer(count @ logs, POWERS)
        chances = np.exp((log_likelihood - log_likelihood.max()) / 2)
        chances /= chances.sum()

        fit, cubed = refit @ terms[_LINE], scale * scale * scale
        cubes = third[:, None] - fit * (
            3 * second[:, None] - fit * (3 * first[:, None] - fit * count[:, None])
        )
        line = np.matvec(inverse, np.matvec(weighted[:, _LINE], sizes.sums(y)[:, None]))
        average = divide(np.vecmat(chances, line), chances.sum(axis=1, keepdims=True))

        # The bend's terms, less what the line explains of them.
        through = inverse @ gram[..., _LINE, _BEND]
        curvature = gram[..., _BEND, _BEND] - gram[..., _BEND, _LINE] @ through
        evidence, imbalance = (
            part[..., _BEND] - np.vecmat(part[..., _LINE], through)
            for part in (right, (sizes.imbalance @ terms.T)[:, None])
        )
        explained = np.vecdot(evidence, np.linalg.solve(curvature, evidence[..., None])[..., 0])
        rest = np.maximum(left - explained, _ROUNDING * left) / max(units - fitted - 2, 1)
        curvature[..., 0, 0] += rest / ((BEND * line[..., 1]) ** 2 + _ROUNDING * rest)
        solved = np.linalg.solve(curvature, imbalance[..., None])[..., 0]
        biases, doubts = np.vecdot(solved, evidence), rest * np.vecdot(solved, imbalance)
        bias = (chances * biases).sum()
        return cls(
            chances=chances.sum(axis=1),
            variance=(chances * noise) @ (scale * scale),
            third_moment=(chances * np.vecdot(cubes, 1 / cubed) / units) @ cubed,
            line=average @ terms[_LINE],
            slope=average[:, 1],
            bias=bias,
            doubt=(chances * (doubts + (biases - bias) ** 2)).sum(),
        )
