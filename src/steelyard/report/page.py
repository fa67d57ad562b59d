"""The report as one HTML page that loads nothing and runs nothing."""

import re
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from io import StringIO
from os import PathLike
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style

from steelyard.errors import SteelyardError
from steelyard.io.atomic import atomic_write
from steelyard.report import auxiliary, hypotheses, tables, targets
from steelyard.report import publication as layout
from steelyard.report.influence import influential
from steelyard.report.methods import paragraph
from steelyard.report.plots import plot
from steelyard.survey.data.wording import Labels, display_names, for_readers, label, percent, rounded
from steelyard.survey.estimates.estimates import Estimates
from steelyard.survey.estimates.hypotheses import Hypotheses
from steelyard.survey.publication import disclosure
from steelyard.survey.publication.disclosure import Withheld
from steelyard.survey.publication.publication import Publication, texts
from steelyard.survey.steps import diagnostics
from steelyard.survey.steps.diagnostics import adjustment
from steelyard.survey.steps.pipeline import Pipeline

_WIDEST = 8  # columns of figures that fit the page, on paper too
_drawing = threading.Lock()


def report(
    pipeline: Pipeline,
    path: str | PathLike[str] | None,
    given: Iterable[Estimates | Hypotheses] | Publication,
    title: str,
    labels: Mapping[str, str] | None = None,
) -> str:
    """See `Sample.report`. `labels` gives, by column, the words to show in place of its name."""
    publication = given if isinstance(given, Publication) else None
    results: list[Any] = list(given._estimates if isinstance(given, Publication) else given)
    _check(pipeline, results)
    estimates = [table for table in results if isinstance(table, Estimates)]
    labels = texts("labels", labels)
    summary = list(diagnostics.weight_summary(pipeline).rows())
    if publication is None:
        labels, withheld = display_names(pipeline.data.frame.columns, labels), disclosure.withheld(estimates)
        most = max(tables.MOST_ESTIMATES // max(len(estimates), 1), 1)
        grids, blocks = [tables.estimates(*each, most, labels) for each in zip(estimates, withheld)], []
    else:
        labels = display_names(publication.labels, {**publication.labels, **labels})
        withheld, grids, blocks = (
            publication._withheld,
            [],
            [
                block
                for table in layout.blocks(replace(publication, labels=labels), _WIDEST)
                for block in table
            ],
        )
    # Classes, targets, changed values, plots and influential units are sums or single values that nothing protects.
    discreet = publication is not None and publication.withholds
    environment = Environment(
        loader=PackageLoader("steelyard.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html.jinja").render(
        title=label(title, 300),
        headlines=_headlines(pipeline, summary[-1]),
        estimates=grids,
        published=blocks,
        tests=[hypotheses.grid(table, labels) for table in results if isinstance(table, Hypotheses)],
        response=tables.response(pipeline),
        weights=tables.weights(summary),
        details=None if discreet else _details(pipeline, estimates, withheld, labels),
        methods=paragraph(pipeline, estimates, summary[-1], labels),
    )
    if path is not None:
        with atomic_write(path) as scratch:
            scratch.write_text(page, encoding="utf-8")
    return page


def _details(
    pipeline: Pipeline, estimates: Sequence[Estimates], withheld: Sequence[Withheld], labels: Labels
) -> dict[str, Any]:
    x = auxiliary.first_used(pipeline)
    return {
        "notes": _notices(pipeline),
        "classes": tables.classes(pipeline, labels),
        "targets": targets.grids(pipeline, labels),
        "steps": tables.of_steps(pipeline, labels),
        "weight_plots": [
            _drawn(pipeline, "weights", None, labels),
            *([] if x is None else [_drawn(pipeline, "weights_by_x", x, labels)]),
        ],
        "distribution": None if x is None else _drawn(pipeline, "distribution", x, labels),
        "influential": influential(pipeline, estimates, withheld, labels),
    }


def _check(pipeline: Pipeline, estimates: Sequence[Any]) -> None:
    for number, table in enumerate(estimates, 1):
        if not isinstance(table, Estimates | Hypotheses):
            raise SteelyardError(
                t'`estimates` takes results such as fit.total("y"), not {type(table).__name__}.'
            )
        request = table.request if isinstance(table, Hypotheses) else table.basis.request
        if not np.array_equal(request.pipeline.weights, pipeline.weights):
            raise SteelyardError(
                t"Item {number} of `estimates` was made with other weights than this report describes. "
                t"Estimate from the sample that you report on."
            )
        theirs = request.pipeline.values
        subjects = (
            table.rows() if isinstance(table, Hypotheses) else (item.labels for item in table.basis.items)
        )
        for name in {subject["variable"] for subject in subjects} & set(pipeline.frame.columns):
            if not np.array_equal(theirs.get(name, []), pipeline.values.get(name, []), equal_nan=True):
                raise SteelyardError(
                    t"Item {number} of `estimates` was made with other values of {name:column} than this report "
                    t"describes. Estimate from the sample that you report on."
                )


def _notices(pipeline: Pipeline) -> list[str]:
    """The steps' notes, but for those that stand under the table of classes."""
    tabled = step if (step := adjustment(pipeline)) is not None and step.classes is not None else None
    return [for_readers(note) for step in pipeline.steps if step is not tabled for note in step.notes]


def _headlines(pipeline: Pipeline, final: dict[str, Any]) -> dict[str, str]:
    out = {"Respondents": f"{final['n']:,}"}
    if pipeline.data.status.lost.any():
        unweighted, weighted = diagnostics.response_rates(pipeline).rows()
        out["Response rate"] = percent(unweighted["rr1"])
        if tables.r_indicator_known(pipeline):
            out["R-indicator"] = f"{weighted['r_indicator']:.2f}"
    return out | {
        "Sum of weights": rounded(final["sum"]),
        "Effective size": f"{final['effective_n']:,.0f}",
        "Kish effect": f"{final['kish_effect']:,.2f}",
    }


def _drawn(pipeline: Pipeline, kind: str, x: str | None, labels: Labels) -> dict[str, str]:
    """A plot as inline SVG, with its caption.

    Matplotlib takes its SVG options only from its settings, so they are changed for the moment and put back.
    Text stays text, so the browser supplies any letters that matplotlib's font lacks.
    """
    picture = StringIO()
    with (
        _drawing,
        style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": kind}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = plot(pipeline, kind, x, labels)
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = picture.getvalue()
    # The groups' ids would repeat from one plot to the next.
    return {"svg": re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]), "caption": figure.caption}
