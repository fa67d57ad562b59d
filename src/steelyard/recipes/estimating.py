"""From a recipe's [[estimates]] to the calls of estimators that they stand for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any

import polars as pl

from steelyard.errors import Message, Option, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.recipes import modelling
from steelyard.recipes.columns import Roles, as_read
from steelyard.recipes.keys import Section
from steelyard.recipes.sections import ESTIMATORS, EstimatesSection
from steelyard.recipes.targets_file import CROSS
from steelyard.recipes.text_forms import assignments, number, parts
from steelyard.recipes.wording import about_method
from steelyard.survey.data.expressions import QUOTING, Expression
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.hypotheses import Hypotheses
from steelyard.survey.sample import Sample

_RATIO_FORM = Message('`ratio="profit/sales"`')
_ASSIGN_FORM = Message("`assign` 'profit = sales - costs'")
_STANDARD_FORM = Message("`standardize` age young=0.6 old=0.4")
_DIFFERENCE_FORM = Message("`difference` 'North*F' 'South*F'")


@dataclass(frozen=True)
class Estimator:
    """One call of a sample's method, and what is then made of its table, such as a difference between two domains."""

    method: str
    arguments: dict[str, Any]
    assigned: dict[str, str] = field(default_factory=dict)
    where: str | None = None
    then: Callable | None = None
    is_test: bool = False  # whether it gives tests, and no estimates

    def __call__(self, fit: Sample, made: dict[int, Any] | None = None) -> Any:
        """`made` keeps the tables of one sample, for the estimators that share their arguments."""
        made = {} if made is None else made
        if (call := id(self.arguments)) not in made:
            fit = fit.assign(**self.assigned)
            fit = fit if self.where is None else fit.where(self.where)
        with about_method(self.method):
            if call not in made:
                made[call] = getattr(fit, self.method)(**self.arguments)
            return made[call] if self.then is None else self.then(made[call])


def nothing_to_estimate(advice: str = "") -> SteelyardError:
    return SteelyardError(Message(t"Nothing to estimate: name columns with {_any_of(ESTIMATORS)}.", advice))


def _any_of(keys: Any) -> Message:
    *others, last = map(Option, keys)
    listed = [part for option in others for part in (option, ", ")][:-1]
    return Message(*listed, " or " * bool(others), last)


def _ratios(asked: EstimatesSection) -> list[tuple[str, ...]]:
    return [parts(item, "/", count=2, form=_RATIO_FORM) for item in asked.ratio or []]


def add_roles(estimates: Sequence[EstimatesSection], roles: Roles) -> None:
    """Note the columns that the estimates need, and refuse options that belong to none of them."""
    for asked in estimates:
        if not asked.named:
            raise nothing_to_estimate(" For weighting classes, use `adjust_by`." * bool(asked.by))
        for key in asked.given():
            owners = ["by"] if key in ("difference", "margins") else list(asked.entries[key].options)
            owners = ["regression"] if key in modelling.FURTHER_KEYS else owners
            if owners and "Request" not in owners and not asked.given(*owners):
                raise SteelyardError(t"{Option(key)} goes with {_any_of(owners)}, which was not given.")
        own = Roles()
        own.add_keys(asked)
        own.add("number", *_ratios(asked))
        own.add("level", *_standard(asked))
        modelling.add_roles(asked, own)
        for name in [name for name in own.by_name if name not in new_columns(asked)]:
            roles.by_name.setdefault(name, set()).update(own.by_name[name])


def _standard(asked: EstimatesSection) -> dict[tuple[str, ...], dict[tuple[str, ...], float]]:
    """The shares by columns and levels. An item without = names the columns of those after it."""
    typed: dict[tuple[str, ...], list[str]] = {}
    for item in asked.standardize or []:
        if len(parts(item, "=")) == 1 and parts(item, CROSS) not in typed:
            typed[parts(item, CROSS)] = []
        elif typed:
            typed[next(reversed(typed))].append(item)
        else:
            raise SteelyardError(t"Name the column before its shares, as in {_STANDARD_FORM}.")
    return {
        columns: {
            parts(level, CROSS, count=len(columns), form=_STANDARD_FORM) if columns[1:] else (level,): number(
                share, float, _STANDARD_FORM
            )
            for level, share in assignments(items, _STANDARD_FORM).items()
        }
        for columns, items in typed.items()
    }


def _as_read(
    table: DataFile, frame: pl.DataFrame, columns: Sequence[str], cells: Iterable[tuple]
) -> list[tuple]:
    """Combinations of levels, as the frame has them."""
    return list(zip(*(as_read(table, frame, name, levels) for name, levels in zip(columns, zip(*cells)))))


def new_columns(asked: Section) -> dict[str, str]:
    """The SQL of each new column. Only the first = ends its name."""
    found = {}
    for item in asked.assign or []:
        name, _, text = map(str.strip, item.partition("="))
        if not (name and text) or name in found:
            raise SteelyardError(t"Cannot read {item!r}. Name each new column once, as in {_ASSIGN_FORM}.")
        found[name] = text
    return found


def add_expression_roles(estimates: Sequence[Section], roles: Roles, table: DataFile) -> None:
    """Note the columns that `where` and `assign` read. Only the file can tell a column's name from SQL."""
    for asked in estimates:
        assigned = new_columns(asked)
        if taken := [name for name in assigned if table.matches(name)]:
            raise SteelyardError(
                t"{table.path} already has a column {taken[0]:column}. `assign` needs a new name."
            )
        read = [name for text in assigned.values() for name in Expression(text).columns]
        if asked.where is not None:
            read += [asked.where] if table.matches(asked.where) else Expression(asked.where).columns
        for name in read:
            if name not in assigned and name not in roles.by_name:
                try:
                    table.find(name)
                except SteelyardError as error:
                    raise SteelyardError(t"{error}{QUOTING}") from None
                roles.add("flag" if name == asked.where else "predictor", name)


def estimators(
    estimates: Sequence[EstimatesSection], variance: Any, table: DataFile, frame: pl.DataFrame
) -> list[Estimator]:
    """`variance` is what the estimators take under that name."""
    found = []
    for asked in estimates:
        shared = asked.arguments_for("Request") | {"variance": variance}
        differences = [methodcaller("difference", *_domains(asked, table, frame))] if asked.difference else []
        for method in asked.named:
            for arguments in _calls(asked, method, table, frame):
                if method == "regression":
                    arguments = modelling.matched(arguments, table, frame)
                call = Estimator(
                    method,
                    shared | arguments,
                    new_columns(asked),
                    asked.where,
                    is_test=method == "independence",
                )
                found += [call, *(replace(call, then=then) for then in differences if not call.is_test)]
                if method == "regression":
                    found += [replace(call, then=then) for then in modelling.further_tables(asked)]
                    found += [replace(call, then=then, is_test=True) for then in modelling.tests(asked)]
    return found


def results(estimators: Sequence[Estimator], fit: Sample) -> tuple[list[Estimates], list[Hypotheses]]:
    """The tables of estimates, and those of tests."""
    made: dict[int, Any] = {}
    estimates, tests = (
        [each(fit, made) for each in estimators if each.is_test == kind] for kind in (False, True)
    )
    return estimates, tests


def _calls(asked: EstimatesSection, method: str, table: DataFile, frame: pl.DataFrame) -> Iterator[dict]:
    """The arguments of each call: one call for all the columns, where the estimator can take them together."""
    arguments, columns = asked.arguments_for(method), asked.named[method]
    subject = asked.entries[method].options[method]
    if "standardize" in arguments:
        arguments["standardize"] = {
            names: dict(zip(_as_read(table, frame, names, shares), shares.values()))
            for names, shares in _standard(asked).items()
        }
    if method == "ratio":
        yield from (arguments | {"y": y, "x": x} for y, x in _ratios(asked))
    elif "level" in arguments:  # each column has its own value labels
        for name in columns:
            yield arguments | {subject.name: name, "level": as_read(table, frame, name, asked.level)}
    elif subject.written is str:
        yield from (arguments | {subject.name: name} for name in columns)
    else:
        yield arguments


def _domains(asked: EstimatesSection, table: DataFile, frame: pl.DataFrame) -> list[Any]:
    """The two domains of a difference, as the frame has them."""
    if len(asked.by) == 1:
        return as_read(table, frame, asked.by[0], asked.difference)
    typed = [parts(domain, CROSS, count=len(asked.by), form=_DIFFERENCE_FORM) for domain in asked.difference]
    return _as_read(table, frame, asked.by, typed)
