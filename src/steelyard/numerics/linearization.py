"""Linearisation through every weighting step.

An estimate changes with a row's final weight by its influence value u. Going back through the steps gives the
row's *score*: how the estimate changes with that row's presence in the sample. Every step acts alike,

    u_in = gain u + shift M' B,    B = solve(M (fit u)),

where M is the step's matrix of classes, predictors or constraints, and B a regression of u on them. So a score
is w u plus one low-rank term a step. That form is kept for domains, and no array of rows by domains is built.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.numerics.arrays import Floats, Ints, Mask, sums
from steelyard.numerics.constraints import ConstraintMatrix, whitening
from steelyard.numerics.stages import Design, Squares


@dataclass(frozen=True)
class Sensitivity:
    """One step in the form above.

    `response_shift` takes the place of `shift` for the change with a row's response. `direct` is added to the
    scores as it stands, for targets that were estimated with the design weights. `uncertainty` is the variance
    of targets that come from elsewhere. With `diagonal`, no unit is in two rows of the matrix.
    """

    matrix: ConstraintMatrix
    gain: Floats
    fit: Floats
    shift: Floats
    response_shift: Floats
    curvature: Floats | None = None  # the regression's weights, if they are not `fit`
    softness: Floats | None = None
    direct: tuple[ConstraintMatrix, Floats] | None = None
    uncertainty: Floats | None = None
    diagonal: bool = False
    own: ConstraintMatrix | None = None  # the M of M' B, if the regression's M holds household means
    numeric: Mask | None = None  # for a calibration: the rows that are totals of numeric columns

    @property
    def columns(self) -> ConstraintMatrix:
        return self.own or self.matrix

    @cached_property
    def basis(self) -> Floats:
        gram = self.matrix.gram(self.fit if self.curvature is None else self.curvature)
        return whitening(gram if self.softness is None else gram + np.diag(self.softness))

    @cached_property
    def _class_totals(self) -> Floats:
        totals = self.matrix.dot(self.fit)
        return np.where(totals > 0, totals, np.inf)

    def solve(self, right: Floats) -> Floats:
        return (right.T / self._class_totals).T if self.diagonal else self.basis @ (self.basis.T @ right)


@dataclass(frozen=True)
class _Term:
    """Part of the scores: multiplier times M' B, with B the coefficients of one of the steps."""

    step: int
    matrix: ConstraintMatrix
    multiplier: Floats
    response: Floats | None


@dataclass(frozen=True)
class Scores:
    """Each row's score for its own domain, and each domain's variance."""

    own: Floats
    own_response: Floats
    variance: Floats


class Linearization:
    """`unseen` is the share of each respondent's squared response score that the fpc wrongly removed."""

    def __init__(
        self, design: Design, start: Floats, steps: list[Sensitivity], unseen: Floats | None
    ) -> None:
        self.design, self.steps, self.unseen = design, steps, unseen
        # before[t] turns u as it enters step t into a score.
        self.before = [start]
        for step in steps:
            self.before.append(self.before[-1] * step.gain)
        self.weights = self.before[-1]

    @cached_property
    def terms(self) -> list[_Term]:
        out = []
        for index, (step, before) in enumerate(zip(self.steps, self.before)):
            multiplier = before * step.shift
            response = multiplier if step.response_shift is step.shift else before * step.response_shift
            out.append(_Term(index, step.columns, multiplier, response))
            if step.direct is not None:
                out.append(_Term(index, *step.direct, None))
        return out

    def scores(self, influence: Floats, domain: Ints | None, count: int) -> Scores:
        """`influence` holds each row's u for its own domain. With no domains, `domain` is None."""
        if domain is None:
            return self._whole(influence)
        width = sum(term.matrix.shape[0] for term in self.terms)
        if count > 2 and width * (width + count) < 5 * count * len(domain) + 1e5:
            return self._domains(influence, domain, count)
        own, own_response, variance = np.zeros(len(domain)), np.zeros(len(domain)), np.zeros(count)
        for index in range(count):
            inside = domain == index
            one = self._whole(influence * inside)
            own[inside], own_response[inside] = one.own[inside], one.own_response[inside]
            variance[index] = one.variance[0]
        return Scores(own, own_response, variance)

    def _whole(self, influence: Floats) -> Scores:
        coefficients, fitted, u = {}, {}, influence
        for index, step in reversed(list(enumerate(self.steps))):
            coefficients[index] = step.solve(step.matrix.dot(step.fit * u))
            fitted[index] = step.columns.tilt(coefficients[index])
            if index:
                u = step.gain * u + step.shift * fitted[index]
        plain = own = own_response = self.weights * influence
        for term in self.terms:
            values = term.matrix.tilt(coefficients[term.step]) if term.response is None else fitted[term.step]
            own = own + term.multiplier * values
            if term.response is not None:
                own_response = own_response + term.response * values
        parts = [part.coefficients @ part.totals(own) ** 2 for part in self.design.squares]
        if self.unseen is not None:
            parts.append(self.unseen @ own_response**2)
        parts += [
            s.uncertainty @ coefficients[t] ** 2
            for t, s in enumerate(self.steps)
            if s.uncertainty is not None
        ]
        noise = 1e-12 * np.abs(parts).sum() + 1e-20 * (plain @ plain)
        variance = np.array([sum(parts) if sum(parts) > noise else 0.0])
        return Scores(own, own_response, variance)

    def _domains(self, influence: Floats, domain: Ints, count: int) -> Scores:
        # u is `carried` in its own domain, plus a term for each later step.
        coefficients: dict[int, Floats] = {}
        carried = influence
        later: list[tuple[int, Floats]] = []
        for index, step in reversed(list(enumerate(self.steps))):
            right = step.matrix.grouped(domain, count, step.fit * carried).toarray()
            for other, multiplier in later:
                right = (
                    right
                    + step.matrix.cross(self.steps[other].columns, step.fit * multiplier)
                    @ coefficients[other]
                )
            coefficients[index] = step.solve(right)
            if index:
                carried = step.gain * carried
                later = [
                    *((other, step.gain * multiplier) for other, multiplier in later),
                    (index, step.shift),
                ]

        plain = own = own_response = self.weights * influence
        for term in self.terms:
            values = term.matrix.tilt_within(coefficients[term.step], domain)
            own = own + term.multiplier * values
            if term.response is not None:
                own_response = own_response + term.response * values

        stacked = np.vstack([np.zeros((0, count)), *(coefficients[term.step] for term in self.terms)])
        variance, size = np.zeros(count), np.zeros(count)
        for squares, matrices, weights, _ in self._levels:
            values = plain if squares.multiplier is None else plain * squares.multiplier
            if squares.codes is None:
                scaled = values * squares.coefficients
                square = sums(domain, scaled * values, count)
                mixed = [m.grouped(domain, count, scaled * w).toarray() for m, w in zip(matrices, weights)]
            else:
                groups = len(squares.coefficients)
                totals = ConstraintMatrix.of_groups(domain, count, squares.codes, groups, values)
                square = (totals.table * totals.table) @ squares.coefficients
                mixed = [matrix.cross(totals, squares.coefficients) for matrix in matrices]
            variance += square
            size += np.abs(square)
            if mixed:
                variance += 2 * (np.vstack(mixed) * stacked).sum(axis=0)
        if self.terms:
            variance += (
                ((sum(level[3] for level in self._levels) @ stacked) * stacked).sum(axis=0)
                if self._levels
                else 0
            )
        for index, step in enumerate(self.steps):
            if step.uncertainty is not None:
                variance += step.uncertainty @ coefficients[index] ** 2
        variance[variance < 1e-11 * size] = 0
        return Scores(own, own_response, variance)

    @cached_property
    def _levels(self) -> list[tuple[Squares, list[ConstraintMatrix], list[Floats], Floats]]:
        """For each sum of squares: the terms' matrices at its level, their weights, and their part of it."""
        levels = [(squares, [term.multiplier for term in self.terms]) for squares in self.design.squares]
        if self.unseen is not None:
            none = np.zeros(len(self.unseen))
            levels.append(
                (Squares(None, self.unseen), [none if t.response is None else t.response for t in self.terms])
            )
        out = []
        for squares, weights in levels:
            matrices = [term.matrix for term in self.terms]
            if squares.multiplier is not None:
                weights = [squares.multiplier * w for w in weights]
            if squares.codes is not None:
                groups = len(squares.coefficients)
                matrices = [matrix.grouped(squares.codes, groups, w) for matrix, w in zip(matrices, weights)]
                weights = [np.ones(groups)] * len(matrices)
            blocks: dict[tuple[int, int], Floats] = {}
            for i, (left, v) in enumerate(zip(matrices, weights)):
                for j, (right, w) in enumerate(zip(matrices[: i + 1], weights)):
                    blocks[i, j] = left.cross(right, squares.coefficients * v * w)
                    blocks[j, i] = blocks[i, j].T
            count = range(len(matrices))
            gram = np.block([[blocks[i, j] for j in count] for i in count]) if matrices else np.zeros((0, 0))
            out.append((squares, matrices, weights, gram))
        return out
