"""Errors of the library, with their rows and options put in the terms of a run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from steelyard.errors import Fact, Option, Rows, SteelyardError
from steelyard.io.contents import DataFile
from steelyard.survey import methods
from steelyard.survey.data.declarations import declared

# The keys of [reading] of which the targets or population file has its own, as targets_sheet and so on.
TARGETS_READING = ("sheet", "decimal", "encoding")


@dataclass(frozen=True, eq=False)
class FileRows(Rows):
    """Positions in the frame, with what the file's own program calls them."""

    place: str

    def __str__(self) -> str:
        return self.place


@contextmanager
def _reworded[Kind](kind: type[Kind], word: Callable[[Kind], Fact]) -> Iterator[None]:
    try:
        yield
    except SteelyardError as error:
        raise SteelyardError(error.message.reworded(kind, word)) from error


def located(table: DataFile) -> AbstractContextManager[None]:
    """Errors in the block give their rows as the lines or rows of the file."""

    def in_file(rows: Rows) -> Rows:
        if isinstance(rows, FileRows) or max(rows.positions, default=len(table)) >= len(table):
            return rows
        noun = table.line(0).split()[0]
        numbered = rows.named(noun, lambda position: table.line(position).split()[-1])
        return FileRows(rows.positions, f"{numbered} of {table.path}")

    return _reworded(Rows, in_file)


def about_targets_file() -> AbstractContextManager[None]:
    """Errors in the block name the keys that say how the targets or population file is read."""

    def for_targets(option: Option) -> Option:
        return Option(f"targets_{option.name}", option.value) if option.name in TARGETS_READING else option

    return _reworded(Option, for_targets)


def about_method(method: str) -> AbstractContextManager[None]:
    """Errors in the block mean the options of this step or estimator, where it has some of the names they give."""
    parameters = declared((methods.STEPS | methods.ESTIMATORS)[method])

    def owned(option: Option) -> Option:
        return replace(option, method=option.method or method) if option.name in parameters else option

    return _reworded(Option, owned)
