"""What the size model says of each domain's error.

The error of a total is sum (w - 1) e over the respondents, less sum e over the unobserved units. So under the model
its variance is

    M = sum (w - 1)^2 v + sum over the unobserved of v,

which sees a giant that was not observed, as the design's variance cannot (Royall and Cumberland, 1978, have this form).

One model is fitted to all the domains, and scaled to any domain whose values are clearly on another scale. What the
weights miss of the population's tail goes to the domains that hold the larger respondents, unless they seem to be
classes of size. Whether a unit is in a domain is an error too. It adds q times the square of the unit's line to v,
where q is the share of the weight outside the domain, or 0 if the domain was calibrated to its own total of x.
"""

from dataclasses import dataclass, replace

import numpy as np

from steelyard.numerics.core.arrays import Floats, Mask, divide
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Influence
from steelyard.numerics.variance.leverage import Leverage
from steelyard.numerics.variance.size_model import SizeModel
from steelyard.numerics.variance.sizes import Sizes

# Soft targets take the curve out of the variance, which then has no slack for a bend that grows beyond the sample.
SOFT_MARGIN = 2
# By chance alone, the squared log of a domain's scale seldom passes this over its respondents.
_SCALE_NOISE = 50
_ROUNDING = 1e-20  # residuals whose squares are this small beside those of y are none
_BOUNDED = 0.02  # the prior odds that a domain ends just above its largest respondent
_FIXED = 1e-9  # the share of the variance of a domain's x that a calibration to it leaves by rounding
_TINY = 1e-300


@dataclass(frozen=True)
class Unseen:
    """By domain, but for `by_row`, and in the units of y."""

    by_row: Floats  # v
    variance: Floats  # M
    skewness: Floats
    bias: Floats
    doubt: Floats  # the variance of `bias`
    giant: Floats  # about the value of the largest unobserved unit on the line
    chance: Floats  # that such a unit is in the domain
    outside: Floats  # q

    @classmethod
    def of(
        cls, sizes: Sizes, leverage: Leverage, domains: Domains, y: Floats, reported: Mask | None = None
    ) -> Unseen | None:
        """y is 0 outside the domains. There is no model where the calibration leaves no residuals.

        If only some rows are `reported`, it is fitted to those.
        """
        step, weights, ones = leverage.calibration, leverage.linearization.weights, domains.ones
        assert step is not None
        coefficients, observed = step.coefficients(y), y
        if reported is not None:
            ones, observed = ones * reported, y * reported
        residuals = (y - step.matrix.tilt(coefficients)) * ones
        if ones.sum() <= step.basis.shape[1] or residuals @ residuals <= _ROUNDING * (y @ y):
            return None
        model = SizeModel.fit(sizes, ones, observed, residuals, step.basis.shape[1])
        if step.softness is not None and step.softness.any():
            # Soft targets are not quite met, so the curve that they fitted still counts in the bias.
            curved = residuals + step.matrix.tilt(coefficients * (step.softness > 0)) * ones
            bend = SizeModel.fit(sizes, ones, observed, curved, step.basis.shape[1])
            model = replace(model, bias=SOFT_MARGIN * bend.bias, doubt=bend.doubt)
        giant = model.chances @ (model.slope * (sizes.unseen @ sizes.grid**4) ** 0.25)
        if domains.count > 1 or domains.respondents[0] < np.count_nonzero(weights):
            fixed = np.zeros(domains.count, bool)
            if step.numeric is not None and step.numeric[: step.matrix.split].any():  # totals within groups
                x = Influence(np.where(domains.inside, sizes.columns[model.chances.argmax()].values, 0))
                total = leverage.linearization.scores(x, domains).variance
                fixed = total <= _FIXED * domains.dot(leverage.due, x.weight**2)
            return cls._of_domains(sizes, model, domains, y, fixed, giant)
        variance, third = (
            np.vdot(*each) for each in zip(sizes.exposure, (model.variance, model.third_moment))
        )
        figures = variance, divide(third, variance**1.5), model.bias, model.doubt, giant, 1, 0
        return cls(sizes.by_row(model.variance), *np.array(figures)[:, None])

    @classmethod
    def _of_domains(
        cls, sizes: Sizes, model: SizeModel, domains: Domains, y: Floats, fixed: Mask, giant: float
    ) -> Unseen:
        ones, weights, chances = domains.ones, sizes.weights, model.chances[:, None]
        large = sizes.by_row(chances * sizes.large) * (weights != 0)
        chance = divide(domains.dot(ones, large), large.sum()) * (model.chances @ _unbounded(sizes, domains))
        outside = np.clip(1 - domains.size(weights) / weights.sum(), 0, 1) * ~fixed

        def total(function: Floats, multiplier: Floats) -> tuple[Floats, Floats]:
            """The function by row, and its sum over a domain's respondents and unobserved units."""
            by_row, unseen = sizes.by_row(function), np.vdot(sizes.unseen, function)
            stood_for, everywhere = domains.dot(ones * sizes.others, by_row), sizes.others @ by_row
            overdone = abs(everywhere) > abs(unseen)
            own = stood_for * unseen / everywhere if overdone else stood_for + chance * (unseen - everywhere)
            return by_row, domains.dot(ones * multiplier, by_row) + own

        (noise, of_noise), (line, of_line) = (
            total(function, sizes.multipliers[0]) for function in (model.variance, chances * model.line**2)
        )
        third, cube = (
            total(function, sizes.multipliers[1])[1]
            for function in (model.third_moment, chances * model.line**3)
        )
        variance = of_noise + outside * of_line
        relative, respondents = domains.sum(y * y / (noise + line)), domains.respondents
        logs = np.log(np.maximum(divide(relative, respondents) * respondents.sum() / relative.sum(), _TINY))
        scale = np.exp(logs * np.maximum(1 - divide(_SCALE_NOISE, respondents * logs**2), 0))
        return cls(
            by_row=(noise + domains.by_row(outside) * line) * domains.by_row(scale),
            variance=scale * variance,
            skewness=divide(third + outside * (2 * outside - 1) * cube, variance**1.5),
            bias=np.sqrt(scale) * chance * model.bias,
            doubt=scale * chance**2 * model.doubt,
            giant=np.sqrt(scale) * giant,
            chance=chance,
            outside=outside,
        )


def _unbounded(sizes: Sizes, domains: Domains) -> Floats:
    """By column, the chance that a domain has units of every size.

    If it has, and holds a share p of the respondents up to its largest, the k above all miss it with chance (1 - p)^k.
    """
    chances = []
    for place, up_to in zip(sizes.place, sizes.ranks):
        below = up_to[(-domains.least(-place * domains.ones)).clip(0).astype(int)]
        missed = (1 - divide(domains.respondents, below).clip(0, 1)) ** (up_to[-1] - below)
        chances.append(missed * (1 + _BOUNDED) / (missed + _BOUNDED))
    return np.array(chances)
