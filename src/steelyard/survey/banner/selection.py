"""Which columns become questions and headings, by what the user said and by what they hold."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from steelyard.errors import Message, SteelyardError, listing
from steelyard.survey.banner import questions, screening
from steelyard.survey.banner.answers import Answers, Reader
from steelyard.survey.banner.columns import Heading
from steelyard.survey.banner.questionnaire import mapping, matching
from steelyard.survey.banner.questions import DontKnow, Question
from steelyard.survey.data.frame import names
from steelyard.survey.data.wording import opening
from steelyard.survey.estimates.request import MOST_LEVELS, Request

_LONGEST_HEADING = (
    50  # characters. A longer label is the question as it was put, and the column's name stands for it
)


@dataclass(frozen=True)
class Selection:
    """The lists hold names of columns. `skipped` gathers those that were left out, by the reason."""

    request: Request
    read: Reader
    means: Sequence[str]
    in_full: Sequence[str]
    nets: Mapping[Any, Any]
    dont_know: DontKnow
    skipped: dict[str, list[str]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def known(self) -> list[str]:
        """The columns in their order, with each set before its first."""
        starts: dict[str, list[str]] = {}
        for name, each in self.read.questionnaire.sets.items():
            starts.setdefault(each.columns[0], []).append(name)
        return [name for column in self.read.frame.columns for name in (*starts.get(column, ()), column)]

    @property
    def notes(self) -> list[str]:
        left_out = "; ".join(
            f"{listing(map(repr, found), 20)} ({why})" for why, found in self.skipped.items()
        )
        notes = [Message(t"Not tabulated: {left_out}. To have one all the same, name it in `questions`.")]
        return [*notes * bool(left_out), *self.remarks]

    def questions(self, asked: Any, excluded: Any) -> Iterator[Question]:
        """A column that is given by a pattern, or not at all, is screened."""
        sets = self.read.questionnaire.sets
        named = {
            name
            for each in names(asked)
            if not {"*", "?"} & set(str(each)) or each in self.known
            for name in matching(each, self.known)
        }
        named |= {*self.in_full, *self.means}
        passed_over = {
            *self._of_design(),
            *(column for each in sets.values() for column in each.columns),
        } - named
        passed_over |= set(matching(excluded, self.known))
        wanted = self.known if asked is None else matching(asked, self.known)
        for name in wanted:
            if name in passed_over:
                continue
            if name in sets:
                question = self._of_set(name)
            elif (found := self._answers(name) if name in named else self._screened(name)) is not None:
                question = self._single(found)
            else:
                continue
            if question.base.any():
                yield self._with_nets(question)
            else:
                self.skipped.setdefault("blank", []).append(name)

    def _single(self, found: Answers) -> Question:
        """An imputed prediction counts in a mean, but is no answer."""
        name, answered = found.name, self.request._answers(found.name)
        if answered is not None and found.amounts is None:
            found = replace(self.read, rows=self.read.rows & answered)(name, as_levels=True)
        question = questions.single(found, self._text(name), self.dont_know, with_mean=name in self.means)
        if answered is None or found.amounts is not None:
            return question
        return replace(question, left_out=[*question.left_out, "imputed values"])

    def heading(self, by: Any) -> Heading:
        """From a column, a set, or a tuple of columns to cross."""
        columns = [name for each in names(by) for name in matching(each, self.known)]
        if len(columns) != len(names(by)) or not columns:
            raise SteelyardError(t"{by!r} in `banner.by` is not one column. Name each by itself.")
        sets, text = self.read.questionnaire.sets, " × ".join(map(self._short, columns))
        if len(columns) == 1 and columns[0] in sets:
            return Heading.of_set(self._with_nets(self._of_set(columns[0])), text)
        found = [self._answers(name, as_levels=True) for name in columns]
        return Heading.of_answers("*".join(map(str, columns)), text, found)

    def _of_design(self) -> set[str]:
        """Strata with labels may be of interest, as regions are."""
        data = self.request.pipeline.data
        labelled = set(data.columns.strata) & set(self.read.questionnaire.answers)
        return {*data.columns.columns, *(data.replicates.columns if data.replicates else ())} - labelled

    def _short(self, name: str) -> str:
        """For a heading: without the column's name before it, or an instruction to the interviewer."""
        text = re.sub(
            rf"^{re.escape(str(name))}\. | ?[(\[](?:DO NOT READ|RECORD)[A-Z ]*[)\]]",
            "",
            self._text(name),
            flags=re.IGNORECASE,
        )
        return text if 0 < len(text) <= _LONGEST_HEADING else opening(str(name))

    def _text(self, name: str) -> str:
        return " ".join(self.read.questionnaire.texts.get(name, "").split()) or str(name)

    def _answers(self, name: str, *, as_levels: bool = False) -> Answers:
        found = self.read(name, as_levels=as_levels or name in self.in_full)
        if len(found.answers) > MOST_LEVELS:
            raise SteelyardError(
                t"{name:column} has {len(found.answers):,} different answers, and the limit is {MOST_LEVELS:,}. "
                t"If it holds open text or amounts, code them into a few answers first."
            )
        if name not in self.in_full and screening.is_verbatim(found):
            raise SteelyardError(
                t"{name:column} looks like open text or ids, since most of its answers come from one or two "
                t"respondents. To print each of them all the same, name it in `in_full`."
            )
        return self._with_remarks(found)

    def _screened(self, name: str) -> Answers | None:
        try:
            found = self.read(name)
        except SteelyardError:  # such as a column of lists, or two of one name
            self.skipped.setdefault("unreadable", []).append(name)
            return None
        if why := screening.objection(found, self.read.questionnaire.texts.get(name, "")):
            self.skipped.setdefault(why, []).append(name)
            return None
        if (pooled := screening.without_written_in(found)) is not found:
            self.remarks.append(
                Message(
                    t"In {name:column}, text that fewer than {screening.FEW} respondents gave is shown as "
                    t'"All other answers". To have each, name the column in `in_full`.'
                )
            )
        return self._with_remarks(pooled)

    def _with_remarks(self, found: Answers) -> Answers:
        guessed = [
            each
            for each in found.answers
            if each.kind == "no answer" and each.number is not None and not (each.labelled or each.declared)
        ]
        if guessed:
            self.remarks.append(
                Message(
                    t"The mean of {found.name:column} leaves out {listing(f'{each.code:.15g}' for each in guessed)}, "
                    t"taken as no answer. To count such a code, give it its own number as its label in `codebook`."
                )
            )
        return found

    def _of_set(self, name: str) -> Question:
        questionnaire = self.read.questionnaire
        members = questionnaire.sets[name]
        columns = [self._answers(column, as_levels=True) for column in members.columns]
        text = questionnaire.texts.get(name, members.text)
        return questions.multiple(name, text, columns, questionnaire.texts, members.counted, self.dont_know)

    @cached_property
    def _nets(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for pattern, nets in self.nets.items():
            for name in matching(pattern, self.known):
                found.setdefault(name, {}).update(mapping("nets", nets))
        return found

    def _with_nets(self, question: Question) -> Question:
        for label, members in self._nets.get(question.name, {}).items():
            question = question.with_net(label, members)
            if len(marks := question.rows[-1].marks) > 1 and (
                filled := marks.keys() & self.request.pipeline.imputed
            ):
                raise SteelyardError(
                    t"The net {label!r} joins several columns, and {min(filled):column} among them was imputed, so it "
                    t"has no standard error. Make the net a column of its own, and impute that."
                )
        return question
