"""The report as one HTML page that loads nothing and runs nothing."""

import re
import threading
import warnings
from collections.abc import Sequence
from io import StringIO
from os import PathLike
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import style

from steelyard.errors import SteelyardError
from steelyard.files.atomic import atomic_write
from steelyard.report import auxiliary, tables
from steelyard.report.influence import influential
from steelyard.report.methods import paragraph
from steelyard.report.plots import plot
from steelyard.report.wording import label, percent, rounded
from steelyard.survey import diagnostics
from steelyard.survey.estimation import Estimates
from steelyard.survey.state import State

_ADVICE = re.compile(r" [A-Z][^.]*`.*")  # the end of a note that names options, which a reader cannot set
_drawing = threading.Lock()


def report(state: State, path: str | PathLike[str] | None, estimates: Sequence[Estimates], title: str) -> str:
    """See `Sample.report`."""
    _check(state, estimates)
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
        notes=[_ADVICE.sub("", note) for step in state.calibrations for note in step.notes],
        estimates=[
            tables.estimates(table, max(tables.MOST_ESTIMATES // len(estimates), 1)) for table in estimates
        ],
        response=tables.response(state),
        classes=tables.classes(state),
        targets=tables.targets(state),
        weights=tables.weights(summary),
        weight_plots=[
            _drawn(state, "weights", None),
            *([] if x is None else [_drawn(state, "weights_by_x", x)]),
        ],
        distribution=None if x is None else _drawn(state, "distribution", x),
        influential=influential(state, estimates),
        methods=paragraph(state, estimates, summary[-1]),
    )
    if path is not None:
        with atomic_write(path) as scratch:
            scratch.write_text(page, encoding="utf-8")
    return page


def _check(state: State, estimates: Sequence[Any]) -> None:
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


def _drawn(state: State, kind: str, x: str | None) -> dict[str, str]:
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
        figure = plot(state, kind, x)
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = picture.getvalue()
    # The groups' ids would repeat from one plot to the next.
    return {"svg": re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]), "caption": figure.caption}
