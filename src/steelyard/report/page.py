"""The report as one HTML page that loads nothing and runs nothing."""

import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from io import StringIO
from os import PathLike
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style

from steelyard.errors import SteelyardError
from steelyard.files.atomic import atomic_write
from steelyard.report import auxiliary, disclosure, tables, targets
from steelyard.report.influence import influential
from steelyard.report.methods import paragraph
from steelyard.report.plots import plot
from steelyard.report.wording import Labels, display_names, for_readers, label, percent, rounded
from steelyard.survey import diagnostics
from steelyard.survey.estimation import Estimates
from steelyard.survey.state import State

_drawing = threading.Lock()


def report(
    state: State,
    path: str | PathLike[str] | None,
    estimates: Sequence[Estimates],
    title: str,
    labels: Mapping[str, str] | None = None,
) -> str:
    """See `Sample.report`. `labels` gives, by column, the words to show in place of its name."""
    _check(state, estimates, labels)
    labels, withheld = display_names(state.origin.frame.columns, labels or {}), disclosure.withheld(estimates)
    summary, x = list(diagnostics.weight_summary(state).rows()), auxiliary.first_used(state)
    environment = Environment(
        loader=PackageLoader("steelyard.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html.jinja").render(
        title=label(title, 300),
        headlines=_headlines(state, summary[-1]),
        notes=_notices(state),
        estimates=[
            tables.estimates(table, hidden, max(tables.MOST_ESTIMATES // len(estimates), 1), labels)
            for table, hidden in zip(estimates, withheld)
        ],
        response=tables.response(state),
        classes=tables.classes(state, labels),
        targets=targets.grids(state, labels),
        weights=tables.weights(summary),
        weight_plots=[
            _drawn(state, "weights", None, labels),
            *([] if x is None else [_drawn(state, "weights_by_x", x, labels)]),
        ],
        distribution=None if x is None else _drawn(state, "distribution", x, labels),
        influential=influential(state, estimates, withheld, labels),
        methods=paragraph(state, estimates, summary[-1], labels),
    )
    if path is not None:
        with atomic_write(path) as scratch:
            scratch.write_text(page, encoding="utf-8")
    return page


def _check(state: State, estimates: Sequence[Any], labels: Any) -> None:
    if labels is not None and not (
        isinstance(labels, Mapping) and all(isinstance(text, str | None) for text in labels.values())
    ):
        raise SteelyardError('`labels` takes a text for each column, as in {"q1": "Approves of the mayor"}.')
    for number, table in enumerate(estimates, 1):
        if not isinstance(table, Estimates):
            raise SteelyardError(
                f'`estimates` takes results such as fit.total("y"), not {type(table).__name__}.'
            )
        if not np.array_equal(table._request.state.weights, state.weights):
            raise SteelyardError(
                f"Item {number} of `estimates` was made with other weights than this report describes. "
                "Estimate from the sample that you report on."
            )


def _notices(state: State) -> list[str]:
    """The steps' notes, but for those that stand under the table of classes."""
    tabled = state.response is not None and state.response.classes is not None
    return [
        for_readers(note) for step in (state.calibrations if tabled else state.steps) for note in step.notes
    ]


def _headlines(state: State, final: dict[str, Any]) -> dict[str, str]:
    out = {"Respondents": f"{final['n']:,}"}
    if state.origin.status.lost.any():
        unweighted, weighted = diagnostics.response_rates(state).rows()
        out["Response rate"] = percent(unweighted["rr1"])
        if tables.r_indicator_known(state):
            out["R-indicator"] = f"{weighted['r_indicator']:.2f}"
    return out | {
        "Sum of weights": rounded(final["sum"]),
        "Effective size": f"{final['effective_n']:,.0f}",
        "Kish effect": f"{final['kish_effect']:,.2f}",
    }


def _drawn(state: State, kind: str, x: str | None, labels: Labels) -> dict[str, str]:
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
        figure = plot(state, kind, x, labels)
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = picture.getvalue()
    # The groups' ids would repeat from one plot to the next.
    return {"svg": re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]), "caption": figure.caption}
