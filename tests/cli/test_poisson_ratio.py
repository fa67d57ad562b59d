import polars as pl
import pytest

import steelyard as sy


@pytest.mark.parametrize("export", ["", "--replicate-weights jackknife"])
def test_from_a_register_to_a_separate_ratio_estimate_through_the_record(survey, command, export):
    register = survey.population.with_columns(prn=(pl.int_range(pl.len()) * 0.618034) % 1)
    register.write_csv("register.csv")
    command(
        "simulate register.csv --n 300 --proportional-to x --poisson --random-numbers prn --start 0.3 "
        "--response 0.8 --rng 1 --draw drawn.csv"
    )
    plan = sy.Plan(300, proportional_to="x", poisson=True, random_numbers="prn", start=0.3, response=0.8)
    targets = sy.Targets.from_frame(register, totals_by=[("x", "region")])
    fit = plan.sample(plan.draw(register, rng=1)).calibrate(targets, method="ratio")
    command(
        "weight drawn.csv --weight weight --poisson --respondent responded --population register.csv "
        f"--totals-by x:region --method ratio --output weighted.csv --report report.html {export}"
    )
    (row,) = command("estimate weighted.csv --total y --format json").rows
    expected = fit.total("y", variance="jackknife" if export else "robust")
    assert (row["estimate"], row["se"]) == pytest.approx((expected.estimate, expected.se))
    page = (survey.folder / "report.html").read_text()
    assert "Poisson sample" in page and "separate ratio estimator" in page
