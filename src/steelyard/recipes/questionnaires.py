"""The labels of the questions: from an SPSS, Stata or SAS file, or from a codebook that was typed as a table."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from steelyard.errors import SteelyardError
from steelyard.io.atomic import FilePath
from steelyard.io.contents import DataFile
from steelyard.io.formats import LABELLED, format_of
from steelyard.io.layout import name_key
from steelyard.io.tables import read_table
from steelyard.survey.banner.questionnaire import Questionnaire, ResponseSet, matching
from steelyard.survey.data.levels import spelling

_TYPED = ("variable", "code", "label")


def read(path: FilePath, columns: Sequence[str], under: Questionnaire | None = None) -> Questionnaire:
    """For a frame with these columns. What the file says goes on top of `under`."""
    if not isinstance(path, str | PathLike):
        raise SteelyardError(
            t"`codebook` is the name of a file, not {type(path).__name__}. For a dict, use `answers`."
        )
    is_stored = format_of(Path(path)) in LABELLED
    found = stored_in(read_table(path), columns) if is_stored else _typed(path, columns)
    if not (found.texts or found.answers):
        raise SteelyardError(
            t"{path} has labels for none of the sample's columns. Check that it is the right file."
        )
    if under is None:
        return found
    return replace(
        under,
        **{
            name: own or vars(under)[name] if name == "title" else vars(under)[name] | own
            for name, own in vars(found).items()
        },
    )


def stored_in(table: DataFile, columns: Sequence[str]) -> Questionnaire:
    """What a file holds beside its data, with what the user said of its codes."""
    book = table.codebook
    in_file = {name: found[0] for name in columns if len(found := table.matches(str(name))) == 1}
    in_frame = {name_key(column): name for name, column in in_file.items()}
    answers, missing, amounts = {}, {}, {}
    for name, column in in_file.items():
        tagged = {
            code: text for code, text in book.value_labels.get(column, {}).items() if isinstance(code, str)
        }
        if labels := table.labels(column) or tagged:
            labels |= tagged if table.data[column].dtype.is_numeric() else {}
            is_numeric = not any(isinstance(spelling(code), str) for code in labels.keys() - tagged.keys())
            answers[name] = dict(sorted(labels.items(), key=_code_order)) if is_numeric else labels
        numbers = book.labelled_numbers(column)
        ruled, _ = table.rulings.sort_out(numbers, list(numbers), lambda typed: table.find(typed) == column)  # noqa: B023
        codes = [*ruled, *book.missing_tags.get(column, ())]
        spans = [(span["lo"], span["hi"]) for span in book.missing_ranges.get(column, ())]
        if spans or codes:
            missing[name] = [*spans, *zip(codes, codes)]
        amounts[name] = {
            code
            for (typed, code), ruling in table.rulings.by_code.items()
            if ruling == "values" and (typed is None or table.find(typed) == column)
        } | (set(numbers) - set(ruled) if table.rulings.rest == "values" else set())
    sets = {
        name.lstrip("$"): ResponseSet(
            [in_frame[key] for key in keys],
            each["label"] or "",
            each["counted_value"] if each["is_dichotomy"] else None,
        )
        for name, each in book.response_sets.items()
        if (keys := list(map(name_key, each["variable_list"]))) and set(keys) <= in_frame.keys()
    }
    return Questionnaire(
        book.file_label,
        {
            name: book.column_labels[column]
            for name, column in in_file.items()
            if column in book.column_labels
        },
        answers,
        missing,
        amounts,
        {f"${name}" if name in columns else name: each for name, each in sets.items()},
    )


def _code_order(item: tuple[str, str]) -> tuple[bool, Any]:
    key = spelling(item[0])
    return isinstance(key, str), key


def _typed(path: FilePath, columns: Sequence[str]) -> Questionnaire:
    """A row without a code has a question's words. One without a label only gives its answer a place in the order."""
    table = read_table(path, columns=_TYPED, hand_typed=True)
    texts, answers = dict[str, str](), dict[str, dict[Any, str]]()
    fitting: dict[str, list[str]] = {}
    for row, (variable, code, label) in enumerate(zip(*map(table.text, _TYPED))):
        if variable is None:
            raise SteelyardError(t"{table.where(row)} names no variable. Fill it in.")
        if variable not in fitting:
            try:
                fitting[variable] = matching(variable, columns)
            except SteelyardError:  # a codebook may describe more than this sample has
                fitting[variable] = []
        for name in fitting[variable]:
            if code is None:
                texts[name] = label or ""
            else:
                answers.setdefault(name, {})[code] = label or code
    return Questionnaire(texts=texts, answers=answers)
