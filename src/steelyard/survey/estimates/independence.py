"""The test that two columns are independent, in every domain."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from steelyard.errors import Message, SteelyardError
from steelyard.numerics.core.arrays import Floats, compact, sums
from steelyard.numerics.estimands.estimand import Estimand
from steelyard.numerics.estimands.ratio import Mean
from steelyard.numerics.variance.rao_scott import interaction_scores, rao_scott
from steelyard.numerics.variance.significance import FTest
from steelyard.numerics.variance.small_sample import calibration_shortfall
from steelyard.numerics.variance.units import Units
from steelyard.survey.data.declarations import Key, LevelColumns
from steelyard.survey.data.frame import names
from steelyard.survey.estimates.answered import Answered, note_of_imputation
from steelyard.survey.estimates.hypotheses import Hypotheses, Outcome
from steelyard.survey.estimates.request import Request
from steelyard.survey.estimates.uncertainty import Assessment, replicator

MOST_INTERACTIONS = 1_000
MOST_CELLS = 250_000_000  # rows times interactions
_NO_VARIANCE = 1e-16  # each score has the variance 1, so this is that of its mean over 1e16 rows


def independence(request: Request, a: LevelColumns, b: Annotated[LevelColumns, Key("against")]) -> Hypotheses:
    """Rao and Scott's F test that two columns are independent, with a row for each pair.

    a: The columns whose independence of `against` to test.
    b: The columns to test them against.
    """
    if not (pairs := [(first, second) for first in names(a) for second in names(b)]):
        raise SteelyardError("A test of independence needs two columns.")
    replicates = replicator(request.pipeline, request.variance)
    method = str(request.variance) if replicates is None else replicates.method
    outcomes, answered = list[Outcome](), []
    for pair in pairs:
        if pair[0] == pair[1]:
            raise SteelyardError(t"A test of independence needs two columns, and both are {pair[0]:column}.")
        for grouping in request.groupings:
            answered.append(Answered.of(grouping, pair))
            outcomes += _tests(grouping, pair, answered[-1], method)
    return Hypotheses(
        "test of independence",
        request,
        [{"variable": first, "against": second} for first, second in pairs],
        outcomes,
        n=np.concatenate([each.domains.respondents for each in answered]),
        missing=np.concatenate([each.missing for each in answered]),
        variance=method,
        method="Independence was tested by Pearson's statistic with Rao and Scott's second-order correction, as an F.",
    )


def _tests(request: Request, pair: tuple[str, str], answered: Answered, method: str) -> Iterator[Outcome]:
    pipeline, domains = request.pipeline, answered.domains
    tables, scores = _scored(request, pair, answered, under_null=method == "robust")
    if len(scores):
        # The robust method's allowances are for totals. Only those for leverage apply here.
        variance = "linearization" if method == "robust" else request.variance
        assessment = Assessment(pipeline, [Mean(domains, y) for y in scores], variance, request.confidence)
        factor = (
            _shortfall(request, assessment.estimands[0]) if method == "robust" else np.ones(domains.count)
        )
        covariance, figures = assessment.covariance(), assessment.figures
    for domain, table in enumerate(tables):
        if isinstance(table, Message):
            yield FTest(), Message("No test: ", table)
            continue
        shares, count = table
        rows = domain + domains.count * np.arange(count)
        if (absent := np.isnan(figures.se[rows])).any():
            yield FTest(), figures.notes[rows[absent.argmax()]]
        elif not (figures.se[rows] ** 2).sum() > _NO_VARIANCE:
            yield FTest(), "No test: the table has no sampling error."
        else:
            chosen = 1.0 * (np.arange(len(figures.se))[:, None] == rows)
            test = rao_scott(
                shares,
                factor[domain] * covariance.times(chosen)[rows],
                figures.df[rows[0]],
                unbiased=method == "robust",
            )
            yield test, note_of_imputation(request, pair) or figures.notes[rows[0]]


def _shortfall(request: Request, mean: Estimand) -> Floats:
    """By domain: a mean's variance over the linearised one, from its leverage or the calibration's if greater."""
    linearization = request.pipeline.linearization
    leverage, domains, own = (
        request.pipeline.robust.leverage,
        mean.domains,
        mean.leverage(linearization.weights),
    )
    assert own is not None
    of_mean = Units(linearization.design, domains).shortfall(own, np.sqrt(leverage.due) * domains.ones)
    return np.maximum(of_mean, calibration_shortfall(leverage))


def _scored(
    request: Request, pair: tuple[str, str], answered: Answered, *, under_null: bool
) -> tuple[list[tuple[Floats, int] | Message], list[Floats]]:
    """For each domain its table of shares and its number of scores, or why it has none. Then each row's scores."""
    weights, domains = request.pipeline.weights, answered.domains
    coded = [request.pipeline.frame.coded(name) for name in pair]
    tables, scores = list[tuple[Floats, int] | Message](), list[Floats]()
    for rows in domains.rows(where=weights != 0):
        if not len(rows):
            tables.append(Message("no respondent has both values."))
            continue
        (down, row), (across, column) = (
            compact(each.codes[rows].astype(np.intp), len(each.levels)) for each in coded
        )
        shape, cell = (len(down), len(across)), row * len(across) + column
        count = (shape[0] - 1) * (shape[1] - 1)
        if count > MOST_INTERACTIONS or count * len(weights) > MOST_CELLS:
            raise SteelyardError(
                t"{pair[0]:column} has {shape[0]:,} levels and {pair[1]:column} {shape[1]:,}. That passes the limit of "
                t"{min(MOST_INTERACTIONS, MOST_CELLS // len(weights)):,} degrees of freedom in a table. Merge levels."
            )
        shares = sums(cell, weights[rows], shape[0] * shape[1]).reshape(shape) / weights[rows].sum()
        if not count:
            tables.append(Message(t"{pair[shape.index(1)]:column} has one level."))
        elif shares.min() < 0:
            tables.append(Message("the weights of a cell add up to less than 0."))
        else:
            of_cells = interaction_scores(shares, under_null=under_null)
            scores += [np.zeros(len(weights)) for _ in range(len(of_cells) - len(scores))]
            for score, values in zip(scores, of_cells):
                score[rows] = values.take(cell)
            tables.append((shares, len(of_cells)))
    return tables, scores
