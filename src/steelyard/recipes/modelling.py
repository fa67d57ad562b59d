"""The keys of [[estimates]] that ask for more of a regression than its coefficients."""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

import polars as pl

from steelyard.errors import Message
from steelyard.io.contents import DataFile
from steelyard.recipes.columns import Roles, as_read
from steelyard.recipes.sections import EstimatesSection
from steelyard.recipes.text_forms import number
from steelyard.survey.estimates.terms import term_of

FURTHER_KEYS = ("odds_ratios", "rate_ratios", "adjusted_means", "joint_test")
_AT_FORM = Message("`adjusted_means` region age=20,40")


def add_roles(asked: EstimatesSection, roles: Roles) -> None:
    roles.add("predictor", *(term_of(term, ()) for term in asked.predictors or []))
    if asked.family != "binomial":
        roles.add("number", asked.regression)


def matched(arguments: dict[str, Any], table: DataFile, frame: pl.DataFrame) -> dict[str, Any]:
    """With the bases as the frame has them."""
    base = {
        name: as_read(table, frame, name, [level])[0] if name in frame.columns else level
        for name, level in arguments.get("base", {}).items()
    }
    return arguments | {"base": base}


def further_tables(asked: EstimatesSection) -> Iterator[Callable]:
    """What makes each from the table of coefficients."""
    yield from map(methodcaller, asked.given("odds_ratios", "rate_ratios"))
    for item in asked.adjusted_means or []:
        name, _, values = item.partition("=")
        at = [number(text, float, _AT_FORM) for text in values.split(",")] if values else None
        yield methodcaller("adjusted_means", name.strip(), at)


def tests(asked: EstimatesSection) -> Iterator[Callable]:
    """The same for that of each term, and for any joint one."""
    if asked.predictors:
        yield methodcaller("test")
    if asked.joint_test:
        yield methodcaller("test", asked.joint_test)
