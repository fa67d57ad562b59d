"""The regression that says what each respondent's value should be, for the treatment of influential units.

Its terms are the last calibration's targets, since the error of a calibrated total is that of its residuals, and any
further predictors. Without a numeric term, the strata take the place of size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import csc_array, vstack

from steelyard.numerics.core.arrays import Floats, Ints, Mask, cross
from steelyard.numerics.core.constraints import SMALL_TABLE, ConstraintMatrix, Margin
from steelyard.numerics.weighting.huber import relative
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.matching import MOST_ROWS
from steelyard.survey.steps.pipeline import Pipeline

_FOLLOWS = 0.3  # the correlation of logs from which the design weights are taken to follow a column


@dataclass(frozen=True)
class Terms:
    """On the respondents with a weight. Errors grow with `size`, if there is one."""

    matrix: ConstraintMatrix
    size: Floats | None
    columns: list[Floats]  # the numeric ones
    disjoint: bool

    @classmethod
    def of(cls, pipeline: Pipeline, rows: Mask, using: Sequence[str]) -> Terms:
        frame, count = pipeline.frame, np.count_nonzero(rows)
        extra = [frame.numbers(name, rows)[rows] for name in using]
        first = pipeline.data.design.stages[0]
        strata = first.by_row(first.group)[rows]
        if calibrations := pipeline.of_kind(CalibrationStep):
            last = calibrations[-1]
            matrix = last.operation.matrix.rows(np.array([each.kind != "shape" for each in last.constraints]))
            matrix = matrix if rows.all() else matrix.take(rows)
            columns = [column.values[rows] for column in last.sizes.values()]
            if not (columns or extra) and 1 < len(first.drawn) <= MOST_ROWS:
                matrix = _with_groups(matrix, strata, len(first.drawn))
        elif extra:
            matrix, columns = ConstraintMatrix(np.ones((1, count))), []
        else:
            matrix = ConstraintMatrix.from_margins([Margin(strata, len(first.drawn))], np.zeros((0, count)))
            return cls(matrix, None, [], disjoint=True)
        if extra:
            matrix = ConstraintMatrix(np.vstack([matrix.dense, *extra]), matrix.table, matrix.cell)
        columns += extra
        size = (
            _size(columns, pipeline.data.weights[rows], np.abs(pipeline.weights[rows])) if columns else None
        )
        return cls(matrix, size, columns, disjoint=False)


def _size(columns: list[Floats], design: Floats, weights: Floats) -> Floats:
    """The column that the design weights follow, as they do a register's measure of size, or else the mean of all."""
    sizes = [relative(column, weights) for column in columns]
    if len(sizes) > 1 and design.min() > 0 and np.ptp(design):
        with np.errstate(invalid="ignore", divide="ignore"):
            follows = np.nan_to_num(-np.corrcoef(np.log([design, *sizes]))[0, 1:])
        if follows.max() > _FOLLOWS:
            return sizes[follows.argmax()]
    return np.mean(sizes, axis=0)


def _with_groups(matrix: ConstraintMatrix, groups: Ints, count: int) -> ConstraintMatrix:
    if not matrix.split:
        return ConstraintMatrix.from_margins([Margin(groups, count)], matrix.dense)
    cells = np.arange(len(groups)) if matrix.cell is None else matrix.cell
    cell, (old, group) = cross([cells, groups], [matrix.table.shape[1], count])
    members = csc_array((np.ones(len(group)), (group, np.arange(len(group)))), shape=(count, len(group)))
    table = vstack([csc_array(matrix.table)[:, old], members], format="csc")
    return ConstraintMatrix(
        matrix.dense, table.toarray() if np.prod(table.shape) <= SMALL_TABLE else table, cell
    )
