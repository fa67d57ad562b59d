"""Size bands in targets files and records."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import steelyard as sy
from steelyard.cli import main
from steelyard.io.formats import FORMATS, READ_ONLY
from steelyard.recipes.record import Record
from steelyard.recipes.targets_file import read_targets, to_text, write_targets

rng = np.random.default_rng(0)
X = rng.lognormal(3, 1.2, 600).round(3)
POPULATION = pl.DataFrame(
    {"x": X, "z": rng.normal(0, 1e-7, 600), "one": 1.0, "g": rng.choice(["a", "b"], 600), "y": X**1.2}
)
TARGETS = sy.Targets.from_frame(POPULATION, counts="g", totals="one", totals_by=[("z", "g")], shape="x")
STORED = """variable,level,total,kind
,,20,
x,,300,
x,under -2.5,5,band count
x,from -2.5 to under 10.0,10,band count
x,from 10.0,5,band count
x,under -2.5,-20,band total
x,from -2.5 to under 10.0,20,band total
x,from 10.0,300,band total
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text):
    Path("t.csv").write_text(text)
    return read_targets("t.csv")


def assert_same_bands(found, expected):
    assert found.bands.keys() == expected.bands.keys()
    for name, bands in expected.bands.items():
        assert_array_equal(found.bands[name].edges, bands.edges)
        assert_array_equal(found.bands[name].counts, bands.counts)
        assert_allclose(found.bands[name].totals, bands.totals, rtol=1e-14)


def test_the_stored_format():
    targets = read(STORED)
    assert targets.bands["x"].edges.tolist() == [-np.inf, -2.5, 10]
    assert targets.bands["x"].means.tolist() == [-4, 2, 60]
    assert to_text(targets) == STORED
    header, *rows = STORED.splitlines()
    assert_same_bands(read("\n".join([header, *rows[::-1]])), targets)


@pytest.mark.parametrize("suffix", [suffix for suffix in FORMATS if suffix not in READ_ONLY])
def test_bands_come_back_from_every_format(suffix):
    write_targets(TARGETS, f"t{suffix}")
    assert set(TARGETS.bands) == {"x", "z", "one"}
    assert_same_bands(read_targets(f"t{suffix}"), TARGETS)


@pytest.mark.parametrize(
    ("pattern", "new", "fault"),
    [
        (r"x,from 10.0,300.*\n", "", "'from 10.0' has no row of the kind 'band total'"),
        (r".*band count\n", "", "has no row of the kind 'band count'"),
        (r"x,from 10.0,.*\n", "", "'from 10.0' is missing"),
        (r"x,under.*\n", "", "'under -2.5' is missing"),
        (r"x,from -2.5.*\n", "", "'from -2.5 to under 10.0' is missing"),
        ("x,from 10.0", "x,from 9", "overlap"),
        ("x,from 10.0", "x,big", "'big' is not of the form"),
        ("10.0,300", "10.0,30", "5 units from 10 to inf cannot total 30"),
        ("-2.5,5", "-2.5,0", "0 units"),
        ("10.0,10", "10.0,-10", "-10 units"),
    ],
)
def test_damage_is_named(pattern, new, fault):
    with pytest.raises(sy.SteelyardError, match=f"t.csv: The size bands of 'x' are damaged: .*{fault}"):
        read(re.sub(pattern, new, STORED))


def test_the_bands_follow_figures_that_are_edited():
    edited = read(STORED.replace(",,20,", ",,40,").replace("x,,300,", "x,,668,"))
    assert edited.bands["x"].counts.tolist() == [10, 20, 10]
    assert_allclose(edited.bands["x"].means, [-3.6, 2.2, 66])
    assert not read(STORED.replace("x,,300,\n", "")).bands
    assert not read(re.sub(r".*band.*\n", "", STORED)).bands


def test_the_bands_follow_replace_and_rescale():
    assert_same_bands(TARGETS.replace(covers="frame"), TARGETS)
    in_thousands = TARGETS.replace(totals={"x": X.sum() / 1000})
    assert set(in_thousands.bands) == {"x", "z"}
    assert_allclose(in_thousands.bands["x"].edges, TARGETS.bands["x"].edges / 1000)
    for name, bands in TARGETS.replace(size=900, rescale=True).bands.items():
        assert (bands.counts.sum(), bands.totals.sum()) == pytest.approx((900, POPULATION[name].sum()))
    with pytest.raises(sy.SteelyardError, match="must come from"):
        TARGETS.replace(bands={"x": {1: 2}})


def test_a_later_change_to_the_frame_has_no_effect():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": X.copy()})
    targets = sy.Targets.from_frame(frame, totals="x")
    frame.loc[:, "x"] = 0.0
    assert_array_equal(targets.bands["x"].totals, TARGETS.bands["x"].totals)


@pytest.mark.parametrize("source", ["--targets t.csv", "--population p.csv --shape x"])
def test_the_command_keeps_the_bands_and_shows_no_large_unit(source):
    sample = POPULATION.sample(80, seed=1).with_columns(w=7.5)
    POPULATION.write_csv("p.csv")
    sample.write_csv("s.csv")
    assert main(["targets", "p.csv", "--shape", "x", "-o", "t.csv"]) == 0
    assert main(f"weight s.csv --weight w {source} -o out.csv".split()) == 0
    assert main(["estimate", "out.csv", "--weight", "final_weight", "--total", "y", "-o", "e.csv"]) == 0

    targets = sy.Targets.from_frame(POPULATION, shape="x")
    [(_, recorded)] = Record.load(Path("out.csv")).weighting(Path("out.csv")).calibrations
    assert_same_bands(recorded, targets)
    expected = sy.Sample(sample, weight="w").calibrate(targets).total("y")
    assert pl.read_csv("e.csv").select("estimate", "se").row(0) == pytest.approx(
        (expected.estimate, expected.se)
    )
    for path in ("t.csv", "out.csv.steelyard.toml"):
        shown = np.array(re.findall(r"\d+\.?\d*", Path(path).read_text()), float)
        assert not np.isclose(shown[:, None], np.sort(X)[-20:], rtol=1e-6).any()
