"""From a recipe's [publication] to the protected tables and their workbook."""

from collections.abc import Mapping
from pathlib import Path

from steelyard.errors import Option, SteelyardError, unknown
from steelyard.io.workbooks import check_workbook_path
from steelyard.recipes.estimating import nothing_to_estimate
from steelyard.recipes.specification import Specification
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.publication.publication import Publication, publish


def check(recipe: Specification, also_read: list[Path]) -> None:
    """What can be refused before anything is read."""
    section = recipe.publication
    if section.given() and not recipe.estimates:
        raise nothing_to_estimate(f" `{next(iter(section.given()))}` is for tables of those.")
    if section.tables:
        check_workbook_path(section.tables, [*recipe.inputs, *also_read])
        check_apart(section.tables, recipe.output.output)


def check_apart(tables: Path | None, output: Path | None) -> None:
    if tables and output and tables.expanduser().resolve() == output.expanduser().resolve():
        raise SteelyardError(
            t"`tables` and {Option('output')} are both {tables}. Give each a name of its own."
        )


def published(
    recipe: Specification, estimates: list[Estimates], labels: Mapping[str, str]
) -> Publication | None:
    """`labels` are the file's own. The workbook is written, if there is to be one."""
    if not (section := recipe.publication).given():
        return None
    arguments = section.arguments_for("publish") | recipe.report.given("title")
    known = {name for table in estimates for name in table.basis.request.pipeline.frame.columns}
    for name in arguments.get("labels", {}).keys() - known:
        raise unknown("column", name, sorted(known))
    arguments["labels"] = {**labels, **arguments.get("labels", {})}
    publication = publish(estimates, **arguments)
    if section.tables:
        publication.save(section.tables)
    return publication
