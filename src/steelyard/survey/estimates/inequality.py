"""From the options of `poverty`, `share` and `quintile_ratio` to their estimands."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from steelyard.errors import SteelyardError
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.lorenz import Held, Part, Ties
from steelyard.numerics.estimands.poverty import Line, PovertyRate
from steelyard.survey.data import checks
from steelyard.survey.data.frame import names, show
from steelyard.survey.estimates.request import Item, Request

EUROPEAN_LINE = 0.6  # of the median: the European Union's at-risk-of-poverty threshold
_HIGHEST_LINE = 5  # times the median. A greater number is surely an amount of money
MOST_CELLS = 100_000_000  # domains times rows, since each row counts in every domain through the line


def poverty(request: Request, kind: type[PovertyRate], y: str, line: Any, fixed_line: Any) -> Iterator[Item]:
    pipeline, relative = request.pipeline, fixed_line is None
    if not relative and line is not None:
        raise SteelyardError("Give `line` or `fixed_line`, not both.")
    amount = (EUROPEAN_LINE if line is None else line) if relative else fixed_line
    amount = checks.between("line" if relative else "fixed_line", amount, 0, np.inf)
    if relative and amount > _HIGHEST_LINE:
        raise SteelyardError(
            t"`line` is a fraction of the median, such as 0.6. For an amount such as {show(amount)}, give `fixed_line`."
        )
    make = partial(kind, line=None)  # type: ignore[arg-type]
    everybody = replace(request, pipeline=pipeline.with_same_steps(subpopulation=None), by=None)
    whole = replace(everybody, missing=request.missing if relative else request.missing and "skip").item(
        make, y
    )
    values, own = whole.estimand.y, request.item(make, y)
    drawn = Line(
        whole.estimand.domains,
        values,
        pipeline.weights,
        amount,
        relative,
        request.variance == "linearization",
    )
    if relative and not drawn.median > 0:
        raise SteelyardError(t"{y:column} has no positive median to draw a line from. Give `fixed_line`.")
    estimand = replace(own.estimand, y=values, line=drawn, elsewhere=None)  # type: ignore[call-arg]
    labels = own.labels | {
        "measure": kind.title.split()[-1],
        "line": f"{amount:g} of the median" if relative else "fixed",
    }
    domains = estimand.domains
    if not relative or domains.codes is None:
        yield Item(labels, estimand, own.missing)
        return
    if domains.count * len(values) > MOST_CELLS:
        raise SteelyardError(
            t"With an estimated line, {domains.count:,} domains times {len(values):,} rows pass the limit of "
            t"{MOST_CELLS:,}. Take some of the domains at a time with `where`."
        )
    for code in range(domains.count):
        one = Domains(domains.inside & (domains.codes == code), None, 1)
        yield Item(labels, replace(estimand, domains=one), own.missing[code : code + 1])


def held(request: Request, y: str, part: Part, of: Part, ties: Ties) -> Item:
    return request.item(partial(Held, part=part, of=of, ties=ties, weights=request.pipeline.weights), y)


def shares(request: Request, y: str, top: Any, bottom: Any, ties: Ties) -> Iterator[Item]:
    if not names(top) + names(bottom):
        raise SteelyardError(
            "Say whose share: give `top` or `bottom`, such as 0.1 for a tenth of the population."
        )
    for end, sizes in (("top", top), ("bottom", bottom)):
        for size in (checks.between(end, each, 0, 1) for each in names(sizes)):
            item = held(request, y, (1 - size, 1) if end == "top" else (0, size), (0, 1), ties)
            yield replace(item, labels=item.labels | {"part": f"{end} {100 * size:g}%"})
