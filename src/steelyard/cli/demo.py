"""steelyard demo"""

from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import polars as pl

from steelyard.cli import printing
lazy from steelyard.recipes.outputs import check_report_path, write_report
lazy from steelyard.simulation.plan import Plan
lazy from steelyard.survey.data.table import Table
lazy from steelyard.survey.data.targets import Targets
lazy from steelyard.survey.sample import Sample

UNITS, DRAWN = 5000, 400


def demo(*, report: Path | None = None, rng: int = 1, format: printing.FormatFlag = "text") -> None:
    """Sample a skewed population, weight it, and print the estimates beside the truth.

    For example:

      steelyard demo --report demo.html

    Parameters
    ----------
    report:
        Where to write the report, as one HTML page.
    rng:
        The seed of the sample.
    """
    if report:
        check_report_path(report)
    population = _businesses()
    plan = Plan(DRAWN, strata="region", response=(0.8, 0.3), response_along="staff")
    sample = plan.sample(plan.draw(population, rng=rng))
    targets = Targets.from_frame(population, counts=["region"], shape=["staff"])
    fit = sample.adjust_nonresponse(by="staff", classes=5).calibrate(targets)

    estimates, rows = _estimates(fit), []
    unadjusted = _estimates(sample.adjust_nonresponse())
    for weighted, plain, census in zip(estimates, unadjusted, _estimates(Sample(population))):
        for row, guess, truth in zip(
            weighted.rows(), plain["estimate"].tolist(), census["estimate"].tolist()
        ):
            kind = "median" if weighted.kind == "quantile" else weighted.kind
            rows.append(
                {
                    "estimand": f"{kind} of {row['variable']}",
                    "region": row.get("region", "all"),
                    "truth": truth,
                }
                | {name: row[name] for name in ("estimate", "lower", "upper")}
                | {"one_class": guess}
            )
    if report:
        write_report(fit, report, estimates, title="A simulated business survey")
    printing.notes(
        [
            f"Of {UNITS:,} simulated businesses, {DRAWN} were sampled and {(fit.weights > 0).sum()} responded, "
            "the larger ones less often.",
            "They were weighted in five classes of staff, then to the region counts and the distribution of staff.",
            "The column one_class is the estimate when the respondents only share the others' weight.",
            *fit.notes,
        ]
    )
    if report:
        printing.say("Wrote", str(report))
    printing.show([("estimates and 95% intervals", Table.of_rows(rows))], format, None)


def _businesses() -> Any:
    """Staff are lognormal, and sales grow faster than staff."""
    rng = np.random.default_rng(0)
    staff = np.ceil(rng.lognormal(2.3, 1.0, UNITS))
    return pl.DataFrame(
        {
            "region": rng.choice(["North", "South", "West"], UNITS, p=[0.5, 0.3, 0.2]),
            "staff": staff,
            "sales": 40 * staff**1.2 * rng.lognormal(0, 0.3, UNITS),
        }
    )


def _estimates(fit: Any) -> list[Any]:
    return [
        fit.total("sales"),
        fit.quantile("sales", 0.5),
        fit.ratio("sales", "staff"),
        fit.mean("sales", by="region"),
    ]
