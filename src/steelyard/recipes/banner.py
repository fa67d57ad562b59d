"""From a recipe's [banner] to the tables that it stands for, and their workbook."""

import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from steelyard.errors import Message, SteelyardError, SteelyardWarning, listing
from steelyard.io import numbers
from steelyard.io.contents import DataFile
from steelyard.io.workbooks import check_workbook_path
from steelyard.recipes import questionnaires
from steelyard.recipes.columns import Roles
from steelyard.recipes.estimating import new_columns
from steelyard.recipes.sections import BannerSection
from steelyard.recipes.specification import Specification
from steelyard.recipes.targets_file import CROSS
from steelyard.recipes.text_forms import parts
from steelyard.survey.banner.tables import BannerTables
from steelyard.survey.sample import Sample

_NET_FORM = Message("`nets` 'q3:Agree=1,2'")
_SET_FORM = Message("`sets` 'news=tv,radio,web'")
# Quotes must outlast the first splits, since they are around single names.
_NET = re.compile(r'((?:"[^"]*"|[^:"])+):((?:"[^"]*"|[^="])+)=(.+)', re.DOTALL)
_SET = re.compile(r"([^=]+)=(.+)", re.DOTALL)
_PLAIN_CODE = r"^(?:-?(?:0|[1-9][0-9]{0,8})(?:\.0)?)?$"
_WEIGHT = re.compile(r"weight|wgt|\bwt", re.IGNORECASE)


def check(recipe: Specification, also_read: list[Path]) -> None:
    """What can be refused before anything is read."""
    section = recipe.banner
    _nets(section)
    _sets(section)
    if section.given() and recipe.publication.given():
        raise SteelyardError(
            "The rules of [publication] do not protect banner tables. Give those a recipe of their own."
        )
    if path := section.output:
        if recipe.output.output and recipe.output.output.resolve() == path.resolve():
            raise SteelyardError(
                t"{path} is named for both the weighted file and the tables. Choose another."
            )
        check_workbook_path(path, [*recipe.inputs, *also_read])


@dataclass(frozen=True)
class Questions:
    """A run's frame with the rest of its file's columns, and what there was to say in reading each."""

    table: DataFile
    frame: pl.DataFrame
    remarks: dict[str, list[Any]]
    unreadable: dict[str, Message]

    @classmethod
    def of(cls, table: DataFile, frame: pl.DataFrame, used: list[str]) -> Questions:
        """`used` are the columns that `frame` has from the file, under the names that the run gives them."""
        table = replace(table, roles={})  # which decide how a column is written to the weighted file
        names = {table.find(name): name for name in used}
        columns, remarks, unreadable = {name: frame[name] for name in used}, {}, {}
        for column in table.columns:
            if column in names:
                columns[names[column]] = columns.pop(names[column])
                continue
            if not table.matches(column):  # a later column of a repeated name, of which the first tells
                continue
            with warnings.catch_warnings(record=True, action="always", category=SteelyardWarning) as caught:
                try:
                    columns[column] = _answers(table, column)
                except SteelyardError as error:
                    unreadable[column] = error.message
            remarks[column] = [each.message for each in caught or ()]
        return cls(table, pl.DataFrame(columns), remarks, unreadable)

    def tabulated(self, section: BannerSection, fit: Sample, variance: Any) -> BannerTables:
        """The tables, which are also written if the section says where."""
        for name in [*(section.questions or ()), *(section.by or ())]:
            if name in self.unreadable:
                raise SteelyardError(self.unreadable[name])
        fit = fit.assign(**new_columns(section))
        fit = fit if section.where is None else fit.where(section.where)
        columns = fit._pipeline.frame.columns
        codebook = questionnaires.stored_in(self.table, columns)
        if section.codebook:
            codebook = questionnaires.read(section.codebook, columns, codebook)
        by = [name if name in columns else parts(name, CROSS) for name in section.by or ()]
        arguments: dict[str, Any] = section.arguments_for("banner") | {
            "by": by,
            "nets": _nets(section),
            "sets": _sets(section),
        }
        tables = fit.banner(**arguments, codebook=codebook, variance=variance)
        shown = [
            *(each.name for each in tables.crosstabs),
            *(n for h in tables.layout.headings for n in h.sources),
        ]
        for remark in (remark for name in dict.fromkeys(shown) for remark in self.remarks.get(name, ())):
            warnings.warn(remark, stacklevel=2)
        if self.unreadable and not section.questions:
            tables.notes += [Message(t"Not tabulated: {why}") for why in self.unreadable.values()]
        if not (fit._pipeline.data.columns.weight or fit.steps) and (
            likely := list(filter(_WEIGHT.search, columns))
        ):
            remark = Message(
                t"The tables are unweighted, though the file has {listing(map(repr, likely))}. See `weight`."
            )
            warnings.warn(SteelyardWarning(remark), stacklevel=2)
        if section.output:
            tables.to_excel(section.output, title=section.title)
        return tables


def _answers(table: DataFile, column: str) -> pl.Series:
    """A labelled column keeps its codes, even those that are declared missing, so that the tables can name them."""
    table.use(column)
    book, cells = table.codebook, table.data[column]
    if column in book.missing_tags and not cells.dtype.is_temporal():
        tags = pl.Series(
            [each if isinstance(each, str) else None for each in book.raw[column]], dtype=pl.String
        )
        return (
            numbers.as_text(cells).fill_null(tags)
            if table.labels(column) or column in book.value_labels
            else cells
        )
    if table.labels(column):
        return numbers.stripped(cells) if cells.dtype == pl.String else cells
    is_plain = cells.dtype == pl.String and not (
        table.missing_numbers or table.decimal or column in table.number_cells
    )
    if is_plain and cells.unique().str.contains(_PLAIN_CODE).all():  # as most are, and far quicker to read
        return cells.cast(pl.Float64, strict=False)
    return Roles({column: {"level"}}).frame(table)[column]


def _nets(section: BannerSection) -> dict[Any, dict[str, Any]]:
    nets: dict[Any, dict[str, Any]] = {}
    for item in section.nets or ():
        if not (found := _NET.fullmatch(item)):
            raise SteelyardError(
                t"Cannot read {item!r}. Write it as in {_NET_FORM}, with double quotes around text that has a comma."
            )
        nets.setdefault(parts(found[1], ","), {})[found[2].strip().strip('"')] = parts(found[3], ",")
    return nets


def _sets(section: BannerSection) -> dict[str, Any]:
    sets = {}
    for item in section.sets or ():
        if not (found := _SET.fullmatch(item)):
            raise SteelyardError(t"Cannot read {item!r}. Write it as in {_SET_FORM}.")
        sets[found[1].strip()] = parts(found[2], ",")
    return sets
