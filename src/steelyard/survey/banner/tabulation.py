"""The methods `banner` and `topline` of a sample."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Annotated, Any

import numpy as np

from steelyard import presenters
from steelyard.errors import Message, SteelyardError
from steelyard.survey.banner.answers import Reader
from steelyard.survey.banner.columns import Banner, Compare
from steelyard.survey.banner.comparing import Comparer
from steelyard.survey.banner.questionnaire import Questionnaire, mapping, matching
from steelyard.survey.banner.questions import DontKnow, Question, described_base
from steelyard.survey.banner.selection import Selection
from steelyard.survey.banner.tables import BannerTables, Bases, Crosstab, Line, Rules, lines
from steelyard.survey.data import checks
from steelyard.survey.data.declarations import Key, Names, check_choices
from steelyard.survey.data.frame import names
from steelyard.survey.estimates.replication import Replication
from steelyard.survey.estimates.request import Request

_FILTERS_TRIED = 12  # the earlier questions among which a filter is sought


def banner(
    self: Any,
    questions: Names | None = None,
    *,
    by: Annotated[str | Sequence[str | tuple[str, ...]], Key(written=list[str])] | None = None,
    exclude: Names | None = None,
    nets: Annotated[Mapping[Any, Mapping[str, Any]], Key(written=list[str])] | None = None,
    sets: Annotated[Mapping[str, Any], Key(written=list[str])] | None = None,
    means: Names | None = None,
    in_full: Names | None = None,
    dont_know: DontKnow = "declared",
    compare: Compare = "within",
    confidence: float = 0.95,
    small_base: float = 100,
    least_base: float = 30,
    hide_below: int = 5,
    labels: Mapping[str, str] | None = None,
    answers: Mapping[Any, Any] | None = None,
    codebook: str | PathLike[str] | Questionnaire | None = None,
    variance: str | Replication = "robust",
) -> BannerTables:
    """Each question's column percentages or mean, in total and by a banner, with bases and significance letters.

    In Python, `nets` is like {"q3": {"Agree": [1, 2]}} and `sets` like {"news": ["tv", "radio"]}. A tuple in `by`
    crosses its columns. `answers` gives a column's labels by code, or lists its answers in order. `codebook` is the
    SPSS or Stata file that has the labels, or a file with the columns variable, code and label.

    questions: The columns or sets to tabulate, where * stands for any text. By default all, but for ids, weights,
        dates and open text.
    by: The columns or sets of the banner, side by side. 'sex*age' crosses two.
    exclude: Columns to leave out of the questions.
    nets: Rows for several answers together, by code or label, as in 'q3*:Agree=1,2'.
    sets: Multiple-response sets, as in 'news=tv,radio,web' or 'news=q5_*'. An SPSS file's own need no naming.
    means: Questions that also get the mean of their codes.
    in_full: Columns of which every value gets a row, even if they look like amounts or open text.
    dont_know: Whether "don't know" and refusals are rows of the base (show) or outside it (skip). With declared, they
        are shown unless the file declares them missing.
    compare: The columns that letters compare: those within each heading, each also with the total, or all.
    confidence: The level of the tests.
    small_base: A column with a smaller effective base is marked *.
    least_base: A column with a smaller effective base is marked ** and is not tested.
    hide_below: A column with fewer respondents shows no figures.
    labels: The words for questions and headings, as in sex=Gender.
    """
    check_choices(banner, {"dont_know": dont_know, "compare": compare})
    rules = Rules(
        confidence,
        checks.between("small_base", small_base, 0, np.inf, closed=True),
        checks.between("least_base", least_base, 0, np.inf, closed=True),
        int(checks.between("hide_below", hide_below, 0, 1e9, closed=True)),
    )
    request = Request(self._pipeline, variance=variance, confidence=confidence, missing="skip")
    frame, rows = request.pipeline.frame, request._respondents.inside
    if not isinstance(codebook, Questionnaire):
        codebook = Questionnaire() if codebook is None else presenters.questionnaire(codebook, frame.columns)
    questionnaire = codebook.amended(frame.columns, labels, answers, sets)
    selection = Selection(
        request,
        Reader(frame, rows, questionnaire),
        matching(means, frame.columns),
        matching(in_full, frame.columns),
        mapping("nets", nets),
        dont_know,
    )
    layout = Banner.of(
        rows, [selection.heading(each) for each in dict.fromkeys(map(_hashable, names(by)))], compare
    )
    if questions is not None:
        questions = [*names(questions), *(sets or ())]
    if not (chosen := list(selection.questions(questions, exclude))):
        raise SteelyardError(
            Message("There is no question to tabulate.", *(t" {n}" for n in selection.notes[:1]))
        )
    part = request.pipeline.subpopulation
    where = f" where {part.text}" if part else ""
    comparer = Comparer(request, layout.columns)
    compared = comparer(outcomes for question in chosen for outcomes in question.outcomes())

    def lines_of(question: Question) -> list[Line]:
        parts = [([(row.label, row.kind) for row in question.rows], question.base)] * bool(question.rows)
        if question.scores is not None:
            parts.append(([("Mean", "mean")], ~np.isnan(question.scores)))
        return [
            line
            for labelled, base in parts
            for line in lines(
                question,
                labelled,
                next(compared),
                Bases.of(layout, request.pipeline.weights, base),
                layout,
                rules,
            )
        ]

    crosstabs = [
        Crosstab(
            question.name,
            question.text,
            described_base(question, rows, chosen[max(place - _FILTERS_TRIED, 0) : place], where),
            lines_of(question),
            question.notes,
        )
        for place, question in enumerate(chosen)
    ]
    return BannerTables(
        crosstabs,
        banner=layout,
        rules=rules,
        pipeline=request.pipeline,
        method=comparer.method,
        title=questionnaire.title,
        notes=list(dict.fromkeys(selection.notes)),
        caveats=list(dict.fromkeys(comparer.notes)),
    )


def _hashable(by: Any) -> Any:
    return tuple(by) if isinstance(by, list) else by


def topline(self: Any, questions: Names | None = None, **options: Any) -> BannerTables:
    """Each question's percentages or mean among all respondents. It takes the options of `banner`."""
    if "by" in options:
        raise SteelyardError("A topline has only the total. For `by`, use the method banner.")
    return banner(self, questions, **options)
