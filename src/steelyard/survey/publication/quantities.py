"""What the tables of one sample reveal, sorted by the quantity whose sums they give.

A reader is taken to know each domain's size, so a mean gives the total, and a ratio gives either total from the other.
A proportion gives a count and its base, and so does the total or mean of a 1/0 column. Columns that follow from each
other, as profit does from sales and costs, give each other's sums. Calibration targets are known to everybody.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from steelyard.numerics.confidentiality.cells import Layer, Quantity
from steelyard.numerics.core.arrays import Floats, Ints, Mask, cross, divide
from steelyard.numerics.estimands.coefficient import OfModel
from steelyard.numerics.estimands.domains import Domains
from steelyard.numerics.estimands.known import is_binary
from steelyard.numerics.estimands.lorenz import Held
from steelyard.numerics.estimands.poverty import PovertyRate
from steelyard.numerics.estimands.ratio import Mean, Ratio
from steelyard.numerics.estimands.total import Total
from steelyard.survey.data.frame import names
from steelyard.survey.data.levels import combine
from steelyard.survey.estimates import imputed
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.request import Item
from steelyard.survey.steps.calibration import CalibrationStep
from steelyard.survey.steps.pipeline import Pipeline

# A column follows from others if they leave less than this share of its spread, as rounding to thousands might.
_FOLLOWS = 1e-3


@dataclass(frozen=True)
class Term:
    """One column of one item. `estimates` numbers its rows among those of all the tables."""

    name: str
    values: Floats
    domains: Domains
    is_sum: bool
    item: Item
    table: Estimates
    estimates: Ints

    @property
    def pipeline(self) -> Pipeline:
        return self.table.basis.request.pipeline

    @property
    def is_count(self) -> bool:
        """Whether it only counts the units, by a column that is 1 for all."""
        return not self.item.estimand.is_share and bool((self.values[self.domains.inside] == 1).all())

    @property
    def columns(self) -> frozenset[str]:
        """Those that classify its units."""
        return frozenset([*self.table.basis.request.by_columns, *[self.name] * (not self.is_count)])

    def layer(self, *, answer: bool = False) -> Layer:
        """Its domains, or only the units in them that gave its answer."""
        domains = self.domains
        family = id(self.table), id(domains), self.name, answer
        if answer:
            domains = replace(domains, inside=domains.inside & (self.values == 1))
        return Layer(domains, self.estimates, self.name, family, reveals=self.is_sum, whole=not answer)


@dataclass(frozen=True)
class Sums:
    """One quantity, under the column's name, with every layer that gives its sums."""

    name: str
    quantity: Quantity
    layers: list[Layer]


def terms_of(tables: Sequence[Estimates], *, models: bool = False) -> list[Term]:
    """With `models`, also the sums that regressions give."""
    terms, start = [], 0
    for table in tables:
        for item in table.basis.items:
            estimates = np.arange(start, start := start + item.estimand.domains.count)
            terms += [Term(*each, item, table, estimates) for each in _revealed(item, table)]
            if models and isinstance(model := item.estimand, OfModel):
                terms += [
                    Term(item.labels["variable"], model.y, cells, True, item, table, estimates[domain])
                    for cells, domain in _fitted_cells(model)
                ]
    return terms


def _revealed(item: Item, table: Estimates) -> Iterator[tuple[str, Floats, Domains, bool]]:
    """The name, the values and the domains of what an item tells of, and whether it gives their sums."""
    estimand, name, domains = item.estimand, item.labels["variable"], item.estimand.domains
    weights = table.basis.request.pipeline.weights
    match estimand:
        case Total() | Mean():
            yield name, estimand.y, domains, True
        case Ratio():
            for side, values in zip(_sides(name, table), (estimand.y, estimand.x)):
                yield side, values, domains, True
        case PovertyRate():  # the mean of who is poor, or of by how much
            line = estimand.line.at(weights)
            yield f"{estimand.title} of {name} at {line}", estimand._mean(weights).y, domains, True
        case Held():  # with the total, it gives that of the few at the top
            yield name, estimand.y, domains, False
            for cut in {*estimand.part, *estimand.of} - {0, 1}:
                for part in ((0, cut), (cut, 1)):
                    yield (
                        name,
                        estimand.y,
                        replace(domains, inside=estimand._members(weights, part) > 0),
                        False,
                    )
        case _:
            yield name, estimand.y, domains, estimand.adds_up


def _fitted_cells(estimand: OfModel) -> Iterator[tuple[Domains, Ints]]:
    """A regression fits the sum of y at each level of a categorical term, so its coefficients give those sums.

    A coefficient goes with all the cells of its own term, and the intercept or an adjusted mean with every term's.
    Each cell comes with its domain.
    """
    model, domains = estimand.model, estimand.domains
    place = getattr(estimand, "place", 0)
    regressors = [model.regressors[place]] if place else model.regressors
    codes = np.zeros(len(estimand.y), np.intp) if domains.codes is None else domains.codes
    for columns in dict.fromkeys(tuple(name for name, _ in each.levels) for each in regressors):
        counts = [domains.count, *(len(model.levels[name]) for name in columns)]
        cell, (domain, *_) = cross([codes, *(model.values[name] for name in columns)], counts)
        yield Domains(domains.inside, cell, len(domain)), domain


def _sides(ratio: str, table: Estimates) -> tuple[str, str]:
    """The columns of "y / x", either of which may have a slash of its own."""
    words, known = ratio.split(" / "), set(map(str, table.basis.request.pipeline.frame.columns))
    splits = [(" / ".join(words[:cut]), " / ".join(words[cut:])) for cut in range(1, len(words))]
    return next((pair for pair in splits if known.issuperset(pair)), (ratio, f"1 / {ratio}"))


def sums_of(terms: Sequence[Term], contributor: Ints, *, riders: bool) -> Iterator[Sums]:
    """The counts first, then the amounts. With `riders`, a column's other statistics are withheld with its sums."""
    summed = [term for term in terms if term.is_sum]
    counted, measured = dict[str, list[Term]](), dict[str, list[Term]]()
    amounts = {term.name for term in summed if not is_binary(term.values)}
    for term in summed:
        is_amount = term.name in amounts and not term.item.estimand.is_share
        (measured if is_amount else counted).setdefault(term.name, []).append(term)
    for term in terms if riders else ():
        estimand = term.item.estimand
        if not (term.is_sum or estimand.is_share) and (term.name in measured or not estimand.is_an_answer):
            measured.setdefault(term.name, []).append(term)
    related = _related([term for term in summed if "level" not in term.item.labels])
    frequencies = [(term, term.columns) for group in counted.values() for term in group]
    # With a table of counts beside them, a mean and a total give the count.
    bases = summed if any(term.is_count for term in summed) else [term for term, _ in frequencies]
    for name, own in counted.items():
        shapes = {term.columns for term in own}
        linked = [
            term
            for term, columns in frequencies
            if term.name in related.get(name, [name]) or any(columns <= shape for shape in shapes)
        ]
        yield _counts(name, own, linked, bases, contributor)
    for name, own in measured.items():
        others = [term for term in summed if term.name != name and term.name in related.get(name, ())]
        layers = [replace(term.layer(), subject=name) for term in (*own, *others)]
        layers += _known_totals(own[0].pipeline, name)
        yield Sums(name, _quantity(own, contributor, amount=True), layers)


def _counts(name: str, own: list[Term], linked: list[Term], bases: list[Term], contributor: Ints) -> Sums:
    layers = [term.layer() for term in linked]
    layers += [term.layer(answer=True) for term in linked if not term.is_count]
    is_count, seen = any(term.is_count for term in own), set(map(id, linked))
    for term in bases:
        gives_base = not isinstance(term.item.estimand, Total) and id(term) not in seen
        if gives_base and (is_count or name in term.table.basis.request.by_columns):
            everyone = replace(term.domains, inside=term.table.basis.request._respondents.inside)
            layers.append(replace(term.layer(), domains=everyone, subject=None))
    pipeline, columns = own[0].pipeline, frozenset().union(*(term.columns for term in own))
    margins: list[list[str]] = [[]] * is_count  # the sum of the weights is in every report
    for step in pipeline.of_kind(CalibrationStep):
        crossed = map(names, step.options["targets"].counts)
        margins += [by for by in crossed if columns.issuperset(by) and (is_count or name in by)]
    layers += [_known(pipeline, by, name) for by in margins]
    return Sums(name, _quantity(own, contributor, amount=False), layers)


def _quantity(own: list[Term], contributor: Ints, *, amount: bool) -> Quantity:
    pipeline = own[0].pipeline
    weights, values = pipeline.weights, np.zeros(len(contributor))
    answered = np.ones(len(contributor), bool)
    if amount and own[0].name in pipeline.frame.columns:
        values = np.nan_to_num(pipeline.frame.values(own[0].name), posinf=0, neginf=0)
    for term in own:
        np.copyto(values, term.values, where=term.domains.inside)
        answered &= ~imputed.rows(term.pipeline, term.item.estimand)
    return Quantity(weights, values if amount else None, answered, contributor, pipeline.data.design.fraction)


def _known_totals(pipeline: Pipeline, name: str) -> Iterator[Layer]:
    for targets in (step.options["targets"] for step in pipeline.of_kind(CalibrationStep)):
        if name in targets.totals:
            yield _known(pipeline, [], name)
        yield from (_known(pipeline, [by], name) for column, by in targets.totals_by if column == name)


def _known(pipeline: Pipeline, by: list[str], subject: str) -> Layer:
    respondent = pipeline.data.status.respondent
    domains = Domains(respondent, None, 1)
    if by:
        cells = combine([pipeline.frame.coded(name) for name in by])
        domains = Domains(respondent, cells.codes, len(cells.levels))
    return Layer(domains, None, subject, family=tuple(by))


def _related(terms: Sequence[Term]) -> dict[str, list[str]]:
    """For each column, those that share a linear identity with it, as reported or as the steps left them."""
    pipelines = {term.name: term.pipeline for term in terms if term.name in term.pipeline.frame.columns}
    if len(pipelines) < 2:
        return {}
    respondent = terms[0].pipeline.data.status.respondent
    versions = [[each.frame.values(name) for name, each in pipelines.items()]]
    if any(name in each.values for name, each in pipelines.items()):
        frames = (
            each.data.frame if name in each.data.frame.columns else each.frame
            for name, each in pipelines.items()
        )
        versions.append([frame.values(name) for name, frame in zip(pipelines, frames)])
    links = sum(_identities(np.column_stack(columns)[respondent]) for columns in versions)
    group = dict(zip(pipelines, connected_components(links, directed=False)[1]))
    return {name: [other for other in group if group[other] == group[name]] for name in group}


def _identities(values: Floats) -> Mask:
    """Columns by columns: whether the one follows from earlier ones, with the other among them."""
    count, known = values.shape[1], np.isfinite(values)
    complete = known.all(axis=1)
    values = values[complete] if complete.sum() > 2 * count else np.where(known, values, 0)
    values = values - values.mean(axis=0)
    values = np.linalg.qr(divide(values, np.linalg.norm(values, axis=0)), mode="r")
    basis, links = list[int](), np.zeros((count, count), bool)
    for place, column in enumerate(values.T):
        slopes = np.linalg.lstsq(values[:, basis], column)[0]
        if np.linalg.norm(column - values[:, basis] @ slopes) > _FOLLOWS:
            basis.append(place)
        else:
            links[place, basis] = np.abs(slopes) > _FOLLOWS
    return links
