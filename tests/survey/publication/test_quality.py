import numpy as np
import polars as pl
import pytest
from scipy import stats

import steelyard as sy
from steelyard.survey.publication.quality import nchs


def marks(share, se, n, df):
    found = nchs(*(np.array([value], float) for value in (share, se, n, df)))
    return "".join(mark for (mark, _), rows in found.items() if rows[0])


@pytest.mark.parametrize(
    ("yes", "n", "expected"),
    [
        (14, 29, "u"),  # too few
        (20, 40, "u"),  # 0.338 to 0.662 is too wide
        (25, 50, ""),  # 0.355 to 0.645
        (5, 100, "u"),  # 0.016 to 0.113 is 193% of the share
        (12, 100, ""),  # 0.064 to 0.200 is 114% of it
        (95, 100, "†"),
        (2, 400, ""),  # 0.001 to 0.018 is narrow
        (0, 50, "‡"),
        (0, 20, "u"),
    ],
)
def test_the_standard_on_simple_random_samples(yes, n, expected):
    assert marks(yes / n, np.sqrt(yes * (n - yes) / n**3), n, n - 1) == expected


def test_the_standard_allows_for_the_design():
    assert marks(0.5, 0.1, 1000, 100) == "u"  # an effective size of 25
    assert marks(0.5, 0.01, 29, 28) == "u"  # which is never taken as more than n
    assert marks(0.5, 0.02, 1000, 7) == "‡"
    assert [marks(0.5, 0.065, 1000, df) for df in (100, 8)] == ["", "u"]
    assert marks(0.5, np.nan, 1000, 0) == "u"


def test_the_preset_agrees_with_the_limits_of_a_clustered_sample():
    rng = np.random.default_rng(0)
    g = rng.choice(40, 4000, p=np.arange(1, 41) / 820)
    df = pl.DataFrame(
        {"g": g, "y": rng.random(4000) < rng.uniform(0.1, 0.6, 40)[g], "psu": rng.integers(60, size=4000)}
    )
    table = sy.Sample(df, cluster="psu").proportion("y", by="g", limits="nchs")
    (published,) = sy.publish(table, quality="nchs", least_count=1).tables
    p, n, width = table.estimate, table.n, table.upper - table.lower
    with np.errstate(all="ignore"):
        fails = (np.fmin(p * (1 - p) / table.se**2, n) < 30) | (width >= 0.3) | (width > 1.3 * p)
    assert 5 < fails.sum() < 35
    assert [flag == "u" for flag in published["flag"]] == fails.tolist()
    assert np.isnan(published["estimate"]).tolist() == np.isnan(published["se"]).tolist() == fails.tolist()


def test_flags_by_cv_and_size():
    def group(name, n, cv):
        z = stats.zscore(np.arange(n), ddof=1)
        return pl.DataFrame({"g": name, "y": 1 + cv * np.sqrt(n) * z})

    sizes = {"a": (400, 0.1), "b": (400, 0.2), "c": (400, 0.4), "d": (20, 0.01), "e": (8, 0.01)}
    sample = sy.Sample(pl.concat(group(name, *each) for name, each in sizes.items()))
    table = sample.mean("y", by="g", variance="linearization")
    assert sy.publish(table).tables[0]["flag"] == [None, None, "*", "*", "*"]
    tables = sy.publish(
        [table, table.difference("a", "b")], caution_cv=0.166, unreliable_cv=0.333, unreliable_n=10
    )
    assert [each["flag"] for each in tables.tables] == [[None, "*", "u", "*", "u"], [None]]
    assert np.isnan(tables.tables[0]["estimate"]).tolist() == [False, False, True, False, True]


def test_a_census_is_not_flagged_for_its_size():
    sample = sy.Sample(pl.DataFrame({"y": [3.0, 4, 5, 6], "N": 4}), fpc="N")
    assert sy.publish(sample.total("y")).tables[0]["flag"] == [None]
