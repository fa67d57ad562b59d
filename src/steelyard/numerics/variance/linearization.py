"""Taylor linearisation through every step.

An estimate changes with a row's final weight by its influence value u. Going back through the steps, each in the
form of a `Derivative`, gives the row's *score*: how the estimate changes with that row's presence in the sample.
The variance of the estimate is that of the total of the scores (Demnati and Rao, 2004).

A score is w u plus one term of low rank for each step. That form is kept for domains, so that no array of rows by
domains is built.

A finite population correction shrinks the variance from nonresponse too, which it should not. So that part is put
back, from each row's *response score*: how the estimate changes with its responding (Shao and Steel, 1999). So is
the part from imputation, which `weighting/imputation.py` gives.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.core.arrays import Floats, Ints, sums
from steelyard.numerics.core.constraints import ConstraintMatrix
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.estimand import Influence
from steelyard.numerics.variance.stages import Design, Squares
from steelyard.numerics.weighting.derivative import Derivative

# A variance is 0 if it is this small beside the sums of squares that cancelled in it,
_CANCELLED, _CANCELLED_IN_DOMAINS = 1e-12, 1e-11
_ROUNDED_SCORES = 1e-20  # or beside the squares of w u, from which the scores were subtracted
_PASS_COST, _SMALL_JOB = 5, 1e5  # a pass for one domain costs this many products of coefficients a row

type ItemMoves = dict[int, tuple[Floats, Floats]]  # by imputation: for the recipients, and for the donors


@dataclass(frozen=True)
class _Term:
    """Part of the scores: multiplier times M' B, with B the coefficients of one of the steps."""

    step: int
    matrix: ConstraintMatrix
    multiplier: Floats
    response_multiplier: Floats | None


@dataclass(frozen=True)
class Scores:
    """Each row's score and response score for its own domain, and each domain's variance."""

    sampling: Floats
    response: Floats
    variance: Floats
    of_targets: Floats  # the part of the variance that comes from the errors of targets
    of_items: Floats  # and the part that imputation would add to a census too


class Linearization:
    """`response_variance` is the share of each row's squared response score that is to be put back.

    `observed` is each row's chance of being sampled and responding, as far as population counts tell.
    """

    def __init__(
        self,
        design: Design,
        start: Floats,
        steps: list[Derivative],
        response_variance: Floats | None,
        observed: Floats | float = 0.0,
    ) -> None:
        self.design, self.steps, self.response_variance = design, steps, response_variance
        self.observed = observed
        self.incoming = [start]  # the weights that enter each step, and then the final ones
        for step in steps:
            self.incoming.append(self.incoming[-1] * step.gain)
        self.weights = self.incoming[-1]

    @cached_property
    def terms(self) -> list[_Term]:
        out = []
        for index, (step, incoming) in enumerate(zip(self.steps, self.incoming)):
            multiplier = incoming * step.shift
            response = multiplier if step.response_shift is step.shift else incoming * step.response_shift
            out.append(_Term(index, step.predictors, multiplier, response))
            if step.sample_targets is not None:
                out.append(_Term(index, *step.sample_targets, None))
        return out

    @property
    def _meets_imputed_totals(self) -> bool:
        return any(step.imputed_totals for step in self.steps)

    def _through_totals(self, index: int, coefficients: dict[int, Floats], values: dict[str, Floats]) -> None:
        for name, row in self.steps[index].imputed_totals.items():
            values[name] = values.get(name, 0) - self.incoming[index + 1] * coefficients[index][row]

    def is_quicker_together(self, count: int) -> bool:
        """Whether the low-rank form beats a pass for each of so many domains."""
        if self._meets_imputed_totals:  # through which every row's value counts in every domain
            return False
        width = sum(term.matrix.shape[0] for term in self.terms)
        return count > 2 and width * (width + count) < _PASS_COST * count * len(self.weights) + _SMALL_JOB

    def scores(self, influence: Influence, domains: Domains) -> Scores:
        codes, count = domains.codes, domains.count
        if codes is None:
            return self.whole(influence)
        if self.is_quicker_together(count):
            return self._all_domains(influence, codes, count)
        (sampling, response), parts = np.zeros((2, len(codes))), np.zeros((3, count))
        for index in range(count):
            inside = codes == index
            one = self.whole(influence.times(inside))
            sampling[inside], response[inside] = one.sampling[inside], one.response[inside]
            parts[:, index] = one.variance[0], one.of_targets[0], one.of_items[0]
        return Scores(sampling, response, *parts)

    def _of_targets(self, coefficients: dict[int, Floats], count: int) -> Floats:
        variance = np.zeros(count)
        for index, step in enumerate(self.steps):
            if step.target_variance is not None:
                variance += step.target_variance @ coefficients[index] ** 2
        return variance

    @cached_property
    def item_variances(self) -> dict[int, tuple[Floats, Floats]]:
        """For each imputation, what multiplies the squares of a recipient's v and of a donor's M' B."""
        return {
            index: (
                self.observed * errors.variance,
                (self.observed + errors.excess) * self.incoming[index] ** 2 / (1 - errors.leverage),
            )
            for index, step in enumerate(self.steps)
            if (errors := step.errors) is not None and (errors.excess or np.any(self.observed))
        }

    @property
    def has_item_errors(self) -> bool:
        return bool(self.item_variances)

    def value_influences(
        self, influence: Influence, coefficients: dict[int, Floats] | None = None
    ) -> dict[int, Floats]:
        """v, for each step that changes a column. Without the coefficients, it leaves out the way through targets."""
        values, found = dict(influence.values), {}
        for index, step in reversed(list(enumerate(self.steps))):
            if step.column is not None:
                found[index] = _regressand(step, influence.weight, values)
            elif coefficients is not None:
                self._through_totals(index, coefficients, values)
        return found

    def _of_items(
        self, influence: Influence, coefficients: dict[int, Floats], codes: Ints | None, count: int
    ) -> Floats:
        v = self.value_influences(influence, coefficients) if self.has_item_errors else {}
        variance = np.zeros(count)
        for index, (own, lent) in self.item_variances.items():
            matrix, fitted = self.steps[index].predictors, coefficients[index]
            if codes is None:
                variance += own @ v[index] ** 2 + lent @ matrix.tilt(fitted) ** 2
            else:
                variance += sums(codes, own * v[index] ** 2, count) + np.vecdot(
                    fitted.T, fitted.T @ matrix.gram(lent)
                )
        return variance

    def _item_moves(self, influence: Influence, coefficients: dict[int, Floats]) -> ItemMoves:
        v = self.value_influences(influence, coefficients) if self.has_item_errors else {}
        return {
            index: (own * v[index], lent * self.steps[index].predictors.tilt(coefficients[index]))
            for index, (own, lent) in self.item_variances.items()
        }

    def item_covariation(self, influence: Influence) -> Influence:
        """The part of `covariation` that imputation would add to a census too."""
        return self.item_forwards(self._item_moves(influence, self.backwards(influence)[0]))

    def item_forwards(self, moves: ItemMoves) -> Influence:
        """The transpose of taking an influence to some imputations' v and M' B."""
        none = np.zeros(len(self.weights))
        coefficients = {index: np.zeros(step.matrix.shape[0]) for index, step in enumerate(self.steps)}
        return self.forwards(coefficients, none, none, moves)

    def backwards(self, influence: Influence) -> tuple[dict[int, Floats], Floats, Floats]:
        """Each step's coefficients B, the scores and the response scores, for one estimate."""
        coefficients, fitted = {}, {}
        u, values = influence.weight, dict(influence.values)
        for index, step in reversed(list(enumerate(self.steps))):
            coefficients[index] = step.coefficients(_regressand(step, u, values))
            self._through_totals(index, coefficients, values)
            fitted[index] = step.predictors.tilt(coefficients[index])
            if index:
                u = step.gain * u + step.shift * fitted[index]
        sampling = response = self.weights * influence.weight
        for term in self.terms:
            if term.response_multiplier is None:
                sampling = sampling + term.multiplier * term.matrix.tilt(coefficients[term.step])
            elif response is sampling and term.response_multiplier is term.multiplier:
                sampling = response = sampling + term.multiplier * fitted[term.step]
            else:
                sampling = sampling + term.multiplier * fitted[term.step]
                response = response + term.response_multiplier * fitted[term.step]
        return coefficients, sampling, response

    def whole(self, influence: Influence) -> Scores:
        """The scores of one estimate, which may rest on any of the rows."""
        coefficients, sampling, response = self.backwards(influence)
        parts = [squares.coefficients @ squares.totals(sampling) ** 2 for squares in self.design.squares]
        if self.response_variance is not None:
            parts.append(self.response_variance @ response**2)
        parts.extend(of_targets := self._of_targets(coefficients, 1))
        parts.extend(of_items := self._of_items(influence, coefficients, None, 1))
        direct = self.weights * influence.weight
        rounding = _CANCELLED * np.abs(parts).sum() + _ROUNDED_SCORES * (direct @ direct)
        variance = np.array([sum(parts) if sum(parts) > rounding else 0.0])
        return Scores(sampling, response, variance, *np.minimum([of_targets, of_items], variance))

    def covariation(self, influence: Influence) -> Influence:
        """The covariance of one estimate with each final weight and each changed value.

        Its sum of products with any other estimate's influence is the covariance of the two. So one pass back through
        the steps and one forward give a whole column of a covariance matrix, however many domains there are.
        """
        coefficients, sampling, response = self.backwards(influence)
        sampling = sum(
            (squares.gradient(sampling) for squares in self.design.squares), np.zeros(len(sampling))
        )
        response = response * (0 if self.response_variance is None else self.response_variance)
        return self.forwards(coefficients, sampling, response, self._item_moves(influence, coefficients))

    def forwards(
        self,
        coefficients: dict[int, Floats],
        sampling: Floats,
        response: Floats,
        of_items: ItemMoves | None = None,
    ) -> Influence:
        """The transpose of `backwards`, but that the coefficients count only by the variances of any targets.

        `of_items` are further moves of the values that imputations give.
        """
        weight, values = np.zeros(len(sampling)), dict[str, Floats]()
        for index, step in enumerate(self.steps):
            moved = step.shift * weight + self.incoming[index] * (
                step.shift * sampling + step.response_shift * response
            )
            right = step.predictors.dot(moved)
            if step.sample_targets is not None:
                matrix, design_weights = step.sample_targets
                right = right + matrix.dot(design_weights * sampling)
            if step.target_variance is not None:
                right = right + step.target_variance * coefficients[index]
            for name, row in step.imputed_totals.items():
                right[row] -= self.incoming[index + 1] @ values[name]
            own: Floats | float = 0.0
            if of_items and index in of_items:
                own, lent = of_items[index]
                right = right + step.predictors.dot(lent)
            change = own + step.fit * step.matrix.tilt(step.solve(right))
            weight = step.gain * weight + change if step.column is None else step.gain * weight
            _carry(step, change, values)
        return Influence(weight + self.weights * (sampling + response), values)

    def domain_coefficients(self, influence: Influence, codes: Ints, count: int) -> dict[int, Floats]:
        """Each step's B, with one column a domain."""
        return self.many_coefficients(
            influence, lambda matrix, values: matrix.grouped(codes, count, values).toarray()
        )

    def many_coefficients(
        self, influence: Influence, totals: Callable[[ConstraintMatrix, Floats], Floats]
    ) -> dict[int, Floats]:
        """Each step's B, with one column an estimate. u is a multiple of `direct`, plus a term for each later step.

        `totals(M, v)` is M diag(v) U, where U holds each row's multiple in each estimate.
        """
        coefficients: dict[int, Floats] = {}
        direct, values = influence.weight, dict(influence.values)
        later: list[tuple[int, Floats]] = []
        for index, step in reversed(list(enumerate(self.steps))):
            right = totals(step.matrix, step.fit * _regressand(step, direct, values))
            for other, multiplier in later if step.column is None else []:
                through = step.matrix.cross(self.steps[other].predictors, step.fit * multiplier)
                right = right + through @ coefficients[other]
            coefficients[index] = step.solve(right)
            if index:
                direct = step.gain * direct
                later = [
                    *((other, step.gain * multiplier) for other, multiplier in later),
                    (index, step.shift),
                ]
        return coefficients

    def _all_domains(self, influence: Influence, codes: Ints, count: int) -> Scores:
        """With scores S + L B, a sum of squares is that of S, plus twice its products with L B, plus that of L B."""
        coefficients = self.domain_coefficients(influence, codes, count)
        direct = sampling = response = self.weights * influence.weight
        for term in self.terms:
            fitted = term.matrix.tilt_within(coefficients[term.step], codes)
            sampling = sampling + term.multiplier * fitted
            if term.response_multiplier is not None:
                response = response + term.response_multiplier * fitted

        stacked = np.vstack([np.zeros((0, count)), *(coefficients[term.step] for term in self.terms)])
        variance, magnitude = np.zeros(count), np.zeros(count)
        for level in self.levels:
            square, products = level.of_direct(direct, codes, count)
            variance += square + 2 * (products * stacked).sum(axis=0)
            magnitude += np.abs(square)
        if self.terms and self.levels:
            variance += ((sum(level.gram for level in self.levels) @ stacked) * stacked).sum(axis=0)
        variance += (of_targets := self._of_targets(coefficients, count))
        variance += (of_items := self._of_items(influence, coefficients, codes, count))
        variance[variance < _CANCELLED_IN_DOMAINS * magnitude] = 0
        return Scores(sampling, response, variance, *np.minimum([of_targets, of_items], variance))

    @cached_property
    def levels(self) -> list[Level]:
        matrices = [term.matrix for term in self.terms]
        levels = [
            Level.of(squares, matrices, [t.multiplier for t in self.terms]) for squares in self.design.squares
        ]
        if self.response_variance is not None:
            none = np.zeros(len(self.weights))
            multipliers = [
                none if t.response_multiplier is None else t.response_multiplier for t in self.terms
            ]
            levels.append(Level.of(Squares(None, self.response_variance), matrices, multipliers))
        return levels


def _regressand(step: Derivative, u: Floats, values: dict[str, Floats]) -> Floats:
    """What a step regresses on its matrix. The influence of a column that it changes is taken back through it."""
    if step.column is None:
        return u
    found = values.get(step.column, 0 * u)
    values[step.column] = step.value_gain * found
    for name, slope in step.passed.items():
        values[name] = values.get(name, 0) + slope * found
    return found


def _carry(step: Derivative, change: Floats, values: dict[str, Floats]) -> None:
    """Take the moves of the changed columns forward through a step, which adds `change` to its own."""
    if step.column is not None:
        passed = sum(slope * values.get(name, 0) for name, slope in step.passed.items())
        values[step.column] = step.value_gain * values.get(step.column, 0) + passed + change


@dataclass(frozen=True)
class Level:
    """One sum of squares, with the terms' matrices and multipliers summed over its groups."""

    squares: Squares
    matrices: list[ConstraintMatrix]
    multipliers: list[Floats]

    @classmethod
    def of(cls, squares: Squares, matrices: list[ConstraintMatrix], multipliers: list[Floats]) -> Level:
        if squares.multiplier is not None:
            multipliers = [squares.multiplier * multiplier for multiplier in multipliers]
        if squares.codes is None:
            return cls(squares, matrices, multipliers)
        groups = len(squares.coefficients)
        grouped = [matrix.grouped(squares.codes, groups, each) for matrix, each in zip(matrices, multipliers)]
        return cls(squares, grouped, [np.ones(groups)] * len(matrices))

    @cached_property
    def gram(self) -> Floats:
        """L' C L."""
        terms, blocks = list(zip(self.matrices, self.multipliers)), {}
        for i, (left, v) in enumerate(terms):
            for j, (right, w) in enumerate(terms[: i + 1]):
                blocks[i, j] = left.cross(right, self.squares.coefficients * v * w)
                blocks[j, i] = blocks[i, j].T
        return np.block([[blocks[i, j] for j in range(len(terms))] for i in range(len(terms))])

    def of_direct(self, direct: Floats, codes: Ints, count: int) -> tuple[Floats, Floats]:
        """By domain: S' C S, and the column L' C S."""
        squares = self.squares
        direct = direct if squares.multiplier is None else direct * squares.multiplier
        if squares.codes is None:
            scaled = direct * squares.coefficients
            square = sums(codes, scaled * direct, count)
            products = [
                m.grouped(codes, count, scaled * w).toarray() for m, w in zip(self.matrices, self.multipliers)
            ]
        else:
            totals = ConstraintMatrix.of_groups(
                codes, count, squares.codes, len(squares.coefficients), direct
            )
            square = (totals.table * totals.table) @ squares.coefficients
            products = [matrix.cross(totals, squares.coefficients) for matrix in self.matrices]
        return square, np.vstack([np.zeros((0, count)), *products])
