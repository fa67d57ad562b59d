import math
import zipfile

import openpyxl
import pytest

from steelyard import SteelyardError
from steelyard.io.formats import FORMATS, READ_ONLY
from steelyard.recipes.targets_file import read_targets, write_targets, write_template
from steelyard.survey.data.targets import Targets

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


def formatted(workbook, rows, **formats):
    path = workbook(
        targets=[["Targets"], [], *([None, *row] for row in [["variable", "level", "total"], *rows])]
    )
    book = openpyxl.load_workbook(path)
    for cell, form in formats.items():
        book.active[cell].number_format = form
    book.save(path)
    return path


@pytest.mark.parametrize("stored", [0.2, 1, 1.5, 250])
@pytest.mark.parametrize(("form", "factor"), [("0%", 500), ("0.0 %", 500), ("General", 1), ('0.0"%"', 1)])
def test_a_workbooks_total_is_read_as_it_is_shown(workbook, stored, form, factor):
    rows = [[None, None, 500], ["cars", None, stored], ["rate", None, 0.3], ["g", "a", 0.4], ["g", "b", 0.6]]
    targets = read_targets(formatted(workbook, rows, D5=form, D7="0%"))
    assert targets.totals == {"cars": stored * factor, "rate": 0.3}
    assert targets.counts == {"g": {"a": 200, "b": 300}}


def test_a_margin_of_shown_percentages_and_counts_is_refused(workbook):
    with pytest.raises(SteelyardError, match="mixes percentages and counts"):
        read_targets(formatted(workbook, [["g", "a", 0.7], ["g", "b", 300]], D4="0%"))


def test_an_opendocument_percentage(tmp_path):
    def cell(value, kind="float"):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="{kind}" office:value="{value}"/>'

    rows = [
        cell("variable") + cell("level") + cell("total"),
        '<table:table-cell table:number-columns-repeated="2"/>' + cell(500),
        cell("cars") + "<table:table-cell/>" + cell(1.5, "percentage"),
        cell("rate") + "<table:table-cell/>" + cell(1.5),
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="t">'
            f"{body}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert read_targets(tmp_path / "t.ods").totals == {"cars": 750, "rate": 1.5}


@pytest.mark.parametrize(
    "rows",
    [
        "sex,Total,20\nsex,F,15\nsex,M,5\nage,Total:,20\nage,a,8\nage,b,12",
        "sex,Total population,20\n,F,15\n,M,5\nage,All ages,20\n,a,8\n,b,12",
        "Total,,20\nsex,F,15\nsex,M,5\nage,a,8\nage,b,12",
    ],
)
def test_a_margin_may_start_with_its_total(saved, rows):
    assert read_targets(saved(HEADER + rows)).counts == {"sex": {"F": 15, "M": 5}, "age": {"a": 8, "b": 12}}


def test_subtotals_of_a_crossed_margin_are_skipped_but_not_a_level_named_total(saved):
    rows = "g*h,Total*Total,10\n,F*Total,3\n,F*a,1\n,F*b,2\n,M*Total,7\n,M*a,3\n,M*b,4"
    assert list(read_targets(saved(HEADER + rows)).counts["g", "h"].values()) == [1, 2, 3, 4]
    assert read_targets(saved(HEADER + "g,Total,4\ng,BP,3\ng,Esso,2")).size == 9


def test_a_size_can_be_given_for_a_file_of_shares(saved):
    targets = read_targets(saved(HEADER + "g,a,70%\ng,b,30%\nx,,20%"), size=1000)
    assert (targets.counts["g"], targets.totals) == (pytest.approx({"a": 700, "b": 300}), {"x": 200})
    with pytest.raises(SteelyardError, match="line 2 gives another population size"):
        read_targets(saved(HEADER + ",,500"), size=1000)
