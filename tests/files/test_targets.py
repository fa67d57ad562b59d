import math

import pytest

from steelyard import SteelyardError
from steelyard.files.formats import FORMATS, READ_ONLY
from steelyard.files.targets import read_targets, write_targets, write_template
from steelyard.survey.targets import Targets

HEADER = "variable,level,total,group,kind\n"
# This text is the stored format: a later release must read it to the same targets.
STORED = HEADER + (
    ",,1000,,\nsex,F,600,,\nsex,M,400,,\nsex*age,F*18-34,600,,\nsex*age,M*35+,400,,\npay,,2500.5,,\npay,,12,,se\n"
    "pay,N,1.2340,region,\nrent,,5,,minimum\nrent,,9,,maximum\ntax,,3,,maximum\n,frame,,,covers\n,yes,,,rescale\n"
    "pay,0.5,2,,quantile\npay,0,300,,shape\npay,1.1250,700,,shape\n"
)
EVERYTHING = Targets(
    size=1000,
    counts={"sex": {"F": 600, "M": 400}, ("sex", "age"): {("F", "18-34"): 600, ("M", "35+"): 400}},
    totals={"pay": 2500.5},
    standard_errors={"pay": 12},
    totals_by={("pay", "region"): {"N": 1.234}},
    ranges={"rent": (5, 9), "tax": (-math.inf, 3)},
    quantiles={"pay": {0.5: 2}},
    shape={"pay": {0: 300, 1.125: 700}},
    covers="frame",
    rescale=True,
)
AWKWARD = Targets(
    counts={
        "a*b": {"007": 1000 / 3, "NA": 2000 / 3, "x*y": 0},
        ("p", "q*"): {("5*", 'say "a", b'): 999.875, ("=1+1", "é"): 0.125},
    },
    totals={"x": 0.1 + 0.2, "y": -1e-20, "total": 3e22},
)


def test_the_stored_format(saved, tmp_path):
    assert read_targets(saved(STORED)) == EVERYTHING
    write_targets(EVERYTHING, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == STORED


@pytest.mark.parametrize("targets", [EVERYTHING, AWKWARD, Targets(size=1.234)])
@pytest.mark.parametrize("suffix", [suffix for suffix in FORMATS if suffix not in READ_ONLY])
def test_targets_come_back_exactly(tmp_path, suffix, targets):
    write_targets(targets, tmp_path / f"t{suffix}")
    assert read_targets(tmp_path / f"t{suffix}") == targets


@pytest.mark.parametrize(
    "text",
    [
        "variable,level,total\nsex,F,1500\nsex,M,500\nx,,500\n",
        "Census, 2020\n\n Variable ;LEVEL;Total;Source\n;;2.000,0;a\nsex; F ;75 %\n\nSEX;M;25%\nx;;25%\n",
        'total,variable,level\n"1,500.0",sex,F\n500,,M\n500,x\n',
        "variable,level,total\nsex,F,1500\nsex,M,500\nsex,Total,2000\nx,,500\n",
        "variable,level,total\nsex,F,1500\nsex,M,500\nx,,500\nTotal,,2500\n",
        "variable,level,total\n,,2000\nsex,F,75\nsex,M,25\nx,,500\n",
    ],
)
def test_files_as_people_type_them(saved, text):
    assert read_targets(saved(text)) == Targets(counts={"sex": {"F": 1500, "M": 500}}, totals={"x": 500})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("g,A,1\ng,B,2\nG, a,3", "line 4 repeats the target of line 2"),
        ("g,1,5\ng,1.0,5", "line 3 repeats"),
        (",,5\n,,6", "line 3 repeats"),
        ("g,A,5\ng,B,", "line 3: the total is blank"),
        ("g,A,5\n\nx,,", "line 4: the total is blank"),
        ("g,A,5\n\nnet pay,,", "line 4: the total is blank"),
        (",A,5", "line 2: the variable is blank"),
        ('g,A,"4,421"', "line 2, column 'total': '4,421' could be"),
        ("g,A,70%\ng,B,300", "line 3: 'g' mixes"),
        ("g,A,70%\ng,B,30%", "holds shares"),
        ("x,,20%", "needs the population size"),
        ("g*h,A,5", "line 2: .* needs one level for each"),
        ("x,,5,,minimun", "Did you mean 'minimum'"),
        ("x,A,5,,se", "line 2: .* has no 'level'"),
        (",,9\nx,half,5,,quantile", "line 3, column 'level'"),
        (",all,,,covers", "line 2: Unknown value of covers"),
    ],
)
def test_faults_are_named(saved, rows, message):
    with pytest.raises(SteelyardError, match=message):
        read_targets(saved(HEADER + rows))


def test_a_column_that_looks_meant_is_not_ignored(saved):
    with pytest.raises(SteelyardError, match="'SE' would be ignored"):
        read_targets(saved("variable,level,total,SE\nx,,5,1\n"))


def test_a_template_is_blank_and_spares_a_filled_one(tmp_path):
    path = tmp_path / "t.csv"
    write_template(path, counts={"g": [1.0, 2.5], ("g", "h"): [(1, "u")]}, totals=["x"])
    assert path.read_text() == "variable,level,total\ng,1,\ng,2.5,\ng*h,1*u,\nx,,\n"
    with pytest.raises(SteelyardError, match="exists"):
        write_template(path, totals=["x"])


def test_a_total_that_a_workbook_may_show_as_a_percentage_is_not_guessed(workbook):
    import openpyxl

    path = workbook(targets=[["variable", "level", "total"], [None, None, 500], ["smokers", None, 0.2]])
    assert read_targets(path).totals == {"smokers": 0.2}
    book = openpyxl.load_workbook(path)
    book.active["C3"].number_format = "0%"
    book.save(path)
    with pytest.raises(SteelyardError, match=r"row 3: 0\.2 could be an amount, or a cell shown as 20%"):
        read_targets(path)
    book.active["C3"] = "20%"
    book.save(path)
    assert read_targets(path).totals == {"smokers": 100}
