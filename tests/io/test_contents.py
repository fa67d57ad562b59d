import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from pytest import approx

import steelyard as sy
from steelyard import SteelyardError, SteelyardWarning

SECTIONS = "q,y\n1.1,1\n1.1,3\n1.10,10\n1.10,30\n"


def test_levels_keep_a_spelling_that_tells_them_apart(saved, estimated):
    path = saved(SECTIONS)
    assert estimated(path, 'mean = "y"\nby = "q"') == approx([2, 20])
    assert estimated(path, 'mean = "y"\nby = "q"', reading="numeric_levels = true") == approx([11])
    assert estimated(path, 'mean = "q"') == approx([1.1])
    with pytest.warns(SteelyardWarning, match="stays text"):
        assert sy.read(path)["q"].to_list() == ["1.1", "1.1", "1.10", "1.10"]
    assert sy.read(saved("g,y\n1,1\n1.0,2\n2,3\n"))["g"].to_list() == [1, 1, 2]


def test_targets_tell_such_levels_apart_too(saved, estimated):
    saved("variable,level,total\nq,1.1,10\nq,1.10,30\n", "t.csv")
    assert estimated(saved(SECTIONS), 'total = "y"', calibration='targets = "t.csv"') == approx([620])


@pytest.mark.parametrize("separator", ",;\t")
def test_ticked_boxes_are_no_evidence_of_a_decimal_comma(saved, estimated, separator):
    path = saved('modes|rent\n"1,2"|"1,250"\n"2,3"|"2,400"\n1|980\n'.replace("|", separator))
    with pytest.raises(SteelyardError, match="decimal"):
        estimated(path, 'mean = "rent"')
    assert estimated(path, 'mean = "rent"', reading='decimal = "."') == approx([4630 / 3])


def test_numbers_of_sections_are_no_evidence_of_a_decimal_point(saved, estimated):
    with pytest.raises(SteelyardError, match="decimal"):
        estimated(saved("q;rent\n1.1;1.250\n1.2;980\n"), 'mean = "rent"')


def test_none_is_an_answer_unless_it_is_said_to_be_missing(saved, estimated):
    path = saved("kids\nNone\n2\n1\nNone\n")
    assert estimated(path, 'proportion = "kids"') == approx([0.25, 0.25, 0.5])
    assert sy.read(path)["kids"].to_list() == ["None", "2", "1", "None"]
    with pytest.raises(SteelyardError, match=r"'None' is not a number.*missing_numbers"):
        estimated(path, 'mean = "kids"')
    frame = sy.read(saved("x,g\nNone,None\n2,a\n999.0,b\n"), missing_numbers=["none", 999])
    assert frame.rows() == [(None, "None"), (2, "a"), (None, "b")]


TYPES = {
    "duration": [dt.timedelta(hours=6), dt.timedelta(hours=30)],
    "time": [dt.time(1, 2, 3, 4000), dt.time(1, 2, 3, 5000)],
    "date": [dt.date(2020, 1, 1), dt.date(2020, 1, 2)],
    "zoned": [dt.datetime(2020, 1, day, tzinfo=dt.UTC) for day in (1, 2)],
    "decimal": [Decimal("1.5"), Decimal("2.5")],
    "bytes": [b"\xff", b"\xfe"],
    "list": [[1], [2]],
    "struct": [{"a": 1}, {"a": 2}],
    "null": [None, None],
}


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    "role", ["cluster", "strata", "weight", "respondent", "by", "adjust_by", "propensity"]
)
def test_any_parquet_type_in_any_role_works_or_is_named(tmp_path, estimated, kind, role):
    pl.DataFrame({"c": TYPES[kind] * 2, "y": [3, 3, 3, 3]}).write_parquet(path := tmp_path / "a.parquet")
    section = "nonresponse" if role in ("adjust_by", "propensity") else "design"
    key = f'{role} = "c"'
    try:
        means = estimated(
            path, 'mean = "y"\n' + key * (role == "by"), **({} if role == "by" else {section: key})
        )
    except SteelyardError as error:
        assert "'c'" in str(error)
        assert (kind, role) != ("duration", "cluster")
    else:
        assert means == approx([3] * len(means))


@pytest.mark.parametrize("levels", [("06:00:00", "30:00:00"), ("6:00:00", '"1 day, 6:00:00"')])
def test_targets_for_durations(tmp_path, saved, estimated, levels):
    pl.DataFrame({"d": TYPES["duration"] * 2, "y": [1, 2, 1, 2]}).write_parquet(tmp_path / "a.parquet")
    saved("variable,level,total\nd,{},10\nd,{},20\n".format(*levels), "t.csv")
    assert estimated(tmp_path / "a.parquet", 'total = "y"', calibration='targets = "t.csv"') == approx([50])
