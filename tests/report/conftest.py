import numpy as np
import polars as pl
import pytest

import steelyard as sy


@pytest.fixture(scope="session")
def population():
    rng = np.random.default_rng(5)
    x = rng.lognormal(1, 1, 4000)
    return pl.DataFrame(
        {
            "x": x,
            "y": rng.normal(3 * x, 2),
            "region": rng.choice(["east", "north", "west"], 4000),
            "owns": x > 6,
        }
    )


@pytest.fixture(scope="session")
def drawn(population):
    return sy.Plan(400, response=(0.7, 0.3), response_along="x").draw(population, rng=2)


@pytest.fixture(scope="session")
def sample(drawn):
    return sy.Sample(drawn, weight="weight", respondent="responded")


@pytest.fixture(scope="session")
def targets(population):
    return sy.Targets.from_frame(population, counts="region", totals="x")


@pytest.fixture(scope="session")
def fit(sample, targets):
    return sample.adjust_nonresponse(by="x", classes=4).calibrate(targets)


@pytest.fixture(scope="session")
def hostile(drawn):
    """A fit whose every name is markup, mathematics, a formula or outside matplotlib's font."""
    x, group = "$x^$ <script>売上", "<img src=x onerror=alert(1)>"
    levels = {
        "east": "<script>document.title='run'</script>",
        "north": "=1+1",
        "west": "{{ 7 * 7 }} & </table>",
    }
    df = drawn.with_columns(pl.col("region").replace(levels)).rename({"x": x, "region": group})
    targets = sy.Targets(counts={group: dict(zip(levels.values(), [1300, 1300, 1400]))}, totals={x: 18_000})
    fit = (
        sy.Sample(df, weight="weight", respondent="responded").adjust_nonresponse(by=group).calibrate(targets)
    )
    page = fit.report(estimates=fit.mean("y", by=group), title="</title><b>Q1</b>")
    return page, [x, group, *levels.values(), "</title><b>Q1</b>"]
