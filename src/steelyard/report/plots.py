"""The plots, as matplotlib figures that need no pyplot."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steelyard.errors import SteelyardError
from steelyard.numerics.core.arrays import Floats
from steelyard.report import auxiliary, scale
from steelyard.survey.data import checks
from steelyard.survey.data.wording import Labels, label, named, rounded
from steelyard.survey.steps.pipeline import Pipeline

KINDS = ("weights", "weights_by_x", "distribution")
MOST_POINTS = 1000
_EXTREMES = 20
_INK, _GREY, _BLUE, _ORANGE = "#1d2733", "#8a949f", "#17629b", "#c8691c"
_LINES = {
    auxiliary.POPULATION: (_GREY, "-", 3),
    auxiliary.FULL_SAMPLE: (_GREY, "-", 3),
    auxiliary.BEFORE: (_ORANGE, "--", 1.3),
    auxiliary.AFTER: (_BLUE, "-", 1.3),
}


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported. Its caption says how to read it."""

    caption = ""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


def plot(pipeline: Pipeline, kind: str, x: str | None, labels: Labels | None = None) -> Plot:
    """See `Sample.plot`."""
    figure = Plot(figsize=(4.7, 3.4), layout="constrained")
    if checks.choice("kind of plot", kind, KINDS) == "weights":
        if x is not None:
            raise SteelyardError('The plot "weights" has no `x`. Use "weights_by_x", or leave `x` out.')
        _weights(figure, pipeline)
    else:
        if (x := auxiliary.first_used(pipeline) if x is None else x) is None:
            raise SteelyardError(t'The weighting used no numeric column, so name one as `x` for "{kind}".')
        if not np.isfinite(pipeline.data.frame.values(x)[pipeline.data.status.respondent]).any():
            raise SteelyardError(t"No respondent has a value of {x!r}. Choose another column as `x`.")
        (_weights_by_x if kind == "weights_by_x" else _distribution)(figure, pipeline, x, named(x, labels))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(_GREY)
        axes.tick_params(which="both", color=_GREY, labelsize=9)
    return figure


def _weights(figure: Plot, pipeline: Pipeline) -> None:
    axes, stages = figure.subplots(), scale.stages(pipeline)
    shown = [auxiliary.spaced(weights, max(MOST_POINTS // len(stages), 2)) for weights in stages.values()]
    for row, (weights, dots) in enumerate(zip(stages.values(), shown)):
        scatter = (np.arange(len(dots)) * 0.618034 + 0.5) % 1 - 0.5
        axes.plot(dots, row + 0.4 * scatter, ".", color=_BLUE, alpha=0.4, markeredgewidth=0)
        low, middle, high = np.quantile(weights, [0.25, 0.5, 0.75])
        axes.plot([low, high], [row + 0.32] * 2, color=_INK, linewidth=2)
        axes.plot(middle, row + 0.32, "o", color=_INK, markerfacecolor="white", markersize=5)
    axes.set_yticks(range(len(stages)), [name.capitalize() for name in stages])
    axes.set_ylim(len(stages) - 0.4, -0.5)
    _axis(axes, "x", "Weight", np.concatenate(shown))
    meaning = "respondents" if len(shown[0]) == len(stages["design"]) else "evenly spaced quantiles"
    figure.caption = f"The weights at each step. Dots are {meaning}, and bars show the median and quartiles."
    figure.caption += _rescaled(float(scale.jumps(pipeline).prod()))


def _rescaled(factor: float) -> str:
    note = f" All are on the final weights' scale, so design weights are multiplied by {rounded(factor)}."
    return note * (factor != 1)


def _weights_by_x(figure: Plot, pipeline: Pipeline, name: str, shown: str) -> None:
    axes, values = figure.subplots(), pipeline.data.frame.values(name)
    rows = np.flatnonzero(pipeline.data.status.respondent & np.isfinite(values))
    figure.caption = f"The respondents' weights against {shown}."
    if len(rows) > MOST_POINTS:
        ends = np.r_[:_EXTREMES, -_EXTREMES:0]
        extreme = [
            rows[np.argpartition(key[rows], [_EXTREMES, -_EXTREMES])[ends]]
            for key in (values, pipeline.weights)
        ]
        chosen = np.random.default_rng(0).choice(rows, MOST_POINTS - 4 * _EXTREMES, replace=False)
        total, rows = len(rows), np.unique(np.concatenate([chosen, *extreme]))
        figure.caption += f" Of {total:,}, it shows the most extreme on each axis and others at random."
    factor = float(scale.jumps(pipeline).prod())
    figure.caption += _rescaled(factor)
    x, design, final = values[rows], factor * pipeline.data.weights[rows], pipeline.weights[rows]
    axes.plot(x, design, "+", color=_GREY, markersize=4, markeredgewidth=0.7, label="Design weight")
    if pipeline.steps:
        axes.plot(x, final, ".", color=_BLUE, alpha=0.6, markeredgewidth=0, label="Final weight")
    _axis(axes, "x", shown, x)
    _axis(axes, "y", "Weight", np.append(design, final))
    figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=9, markerscale=1.6)


def _distribution(figure: Plot, pipeline: Pipeline, name: str, shown: str) -> None:
    found = auxiliary.distribution(pipeline, name)
    (base_name, base), *others = found.curves.items()
    panels = figure.subplots(2, sharex=True, height_ratios=[3, 2]) if others else [figure.subplots()]
    figure.set_figheight(4.2 if others else 3.4)
    for title, shares in found.curves.items():
        style: Any = dict(zip(("color", "linestyle", "linewidth"), _LINES[title]), drawstyle="steps-post")
        panels[0].plot(
            np.append(found.points[0], found.points), np.append(0, 100 * shares), label=title, **style
        )
        if others:
            panels[1].plot(found.points, 100 * (shares - base), **style)
    panels[0].set_ylabel("% at or below")
    quantiles = np.searchsorted(np.maximum.accumulate(base)[:-1], np.linspace(0, 1, 21))
    _axis(panels[-1], "x", shown, np.append(found.points[quantiles], found.points[-1]))
    figure.legend(loc="outside upper left", ncols=1, frameon=False, fontsize=9)
    figure.caption = f"The distribution of {shown}. {found.source}"
    if others:
        panels[1].set_ylabel("Gap, points")
        figure.caption += f" The lower panel shows each curve less that for “{base_name}”."


def _axis(axes: Axes, side: str, name: str, values: Floats) -> None:
    """Title an axis as plain text, and give it a logarithmic scale if the values would crowd into one end."""
    axis, set_scale = (axes.xaxis, axes.set_xscale) if side == "x" else (axes.yaxis, axes.set_yscale)
    least, low, high, most = np.quantile(values, [0, 0.25, 0.75, 1])
    sizes, title = np.abs(values[values != 0]), label(name, 36)
    if most - least <= 6 * (high - low) or sizes.max() < 30 * np.quantile(sizes, 0.1):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif least > 0:
        set_scale("log")
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3) if most < 300 * least else (1,), numticks=8))
        title += " (log scale)"
    else:
        linear = 10 ** np.ceil(np.log10(np.quantile(sizes, 0.1)))
        set_scale("symlog", linthresh=linear)
        stride = max(round(np.log10(sizes.max() / linear) * (2 if least < 0 else 1) / 4), 1)
        ticks = linear * 10.0 ** np.arange(stride - 1, np.log10(sizes.max() / linear) + 1, stride)
        axis.set_major_locator(ticker.FixedLocator([*-ticks[::-1], 0, *ticks]))
        axes.autoscale_view()
        title += f" (log scale past {_tick(linear)})"
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: _tick(value)))
    axis.set_label_text(title, parse_math=False, usetex=False)


def _tick(value: float) -> str:
    for size, suffix in ((1e15, None), (1e12, "T"), (1e9, "B"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return (
                f"{value:.6g}"
                if suffix is None
                else f"{value / (1e3 if suffix == 'k' else size):.8g}{suffix}"
            )
    return f"{value:z,.8g}"
