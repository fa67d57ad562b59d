"""The command gives the library's answers on inputs where a default could go wrong."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import polars as pl
import pytest

DOCS = Path(__file__).parents[2] / "docs"
GIANT = "h,N,x,y,r 1,40,1,1,1 1,40,2,2,1 1,40,3,3,1 1,40,4,4,1 2,2,5,500,1 2,2,5,,0"
MULTIPLIERS = "y,w,r1,r2,r3,r4 5,10,2,2,0,0 9,30,0,0,2,2 4,20,2,0,2,0 12,60,0,2,0,2 6,15,2,0,0,2 7,45,0,2,2,0"
BRR = "--variance brr --total y"
EXPORT = (
    "weight sample.csv --weight w --strata region --respondent responded --targets targets.csv -o public.csv"
)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="s.csv"):
        Path(name).write_text(text.replace(" ", "\n") + "\n")

    write("variable,level,total ,,42 x,,110", "giant.csv")
    write("variable,level,total g,a,50 g,b,30 g,c,20", "percent.csv")
    write("id " + " ".join(map(str, range(30))), "cleaned.csv")
    return write


@pytest.mark.parametrize(
    ("text", "flags", "refusal", "remedy", "column", "expected"),
    [
        (
            GIANT,
            "--strata h --fpc N --respondent r --targets giant.csv --total y",
            None,
            "",
            "estimate",
            1100,
        ),
        (GIANT, "--strata h --fpc N --respondent r --total y", None, "", "estimate", 1100),
        (
            GIANT,
            "--strata h --fpc N --respondent r --one-class --total y",
            None,
            "",
            "estimate",
            600 * 42 / 41,
        ),
        (GIANT, "--respondent r --total y --one-step", "Give --targets", None, None, None),
        ("w,y,r 10,4,1 10,6,1 10,,0 10,,0", "--weight w --respondent r --total y", None, "", "estimate", 200),
        (
            "w,y 10,4 10,6 10, 10,",
            "--weight w --total y",
            "lines 4, 5.*50%.*--missing skip",
            "--missing skip",
            "estimate",
            100,
        ),
        (
            "w,y 10,1 ,2 10,3 10,5",
            "--weight w --mean y",
            "--missing-weight skip",
            "--missing-weight skip",
            "estimate",
            3,
        ),
        (
            "w,g,y 250,a,1 250,b,1 250,c,1 250,c,1",
            "--weight w --targets percent.csv --total y",
            "size",
            "--size 1000",
            "estimate",
            1000,
        ),
        (
            "w,g,y 250,a,1 250,b,1 250,c,1 250,c,1",
            "--weight w --targets percent.csv --total y",
            "size",
            "--as-counts",
            "estimate",
            100,
        ),
        (
            "w,s,y 10,1,1 10,1,1 10,1,1 10,8,",
            "--weight w --respondent s --status 1=respondent 8=ineligible --population cleaned.csv --total y",
            "--covers eligible",
            "--covers eligible",
            "estimate",
            30,
        ),
        (
            MULTIPLIERS,
            f"--weight w --replicates r {BRR}",
            "--replicate-kind multipliers",
            "--replicate-kind multipliers",
            "se",
            713.18,
        ),
        (
            "y,wt0,wt1,wt2,wt3,wt4 3,10,20,0,20,0 8,10,0,20,0,20",
            f"--weight WT0 --replicates wt {BRR}",
            None,
            "",
            "se",
            50,
        ),
        ("y,w,r1,r2 3,10,20,0 8,10,0,10 5,0,0,10", f"--weight w --replicates r {BRR}", None, "", "se", 35),
        (
            "y,w,r1,r2 1,10,13,14 0,10,7,6",
            "--weight w --replicates r --variance jk2 --total y",
            None,
            "",
            "se",
            5,
        ),
        (
            "y,w,r1,r2 1,10,13,14 0,10,7,6",
            "--weight w --replicates r --variance sdr --total y",
            None,
            "",
            "se",
            50**0.5,
        ),
        ("y,w 1,10 0,10", "--weight w --variance sdr --total y", "--replicates", None, None, None),
    ],
)
def test_the_right_figure(write, command, text, flags, refusal, remedy, column, expected):
    write(text)
    if refusal:
        assert re.search(refusal, command(f"estimate s.csv {flags}", fails=True))
    if remedy is not None:
        for line in (f"s.csv {flags} {remedy} --save-recipe run.toml", "run.toml"):
            assert command(f"estimate {line} --format json").rows[0][column] == pytest.approx(
                expected, rel=1e-6
            )


def test_the_automatic_adjustment_is_told_and_replays(write, command):
    write(GIANT)
    made = command("weight s.csv --strata h --fpc N --respondent r --targets giant.csv -o out.csv")
    assert "within each stratum" in made.err
    assert command("estimate out.csv --total y --format json").rows[0]["estimate"] == pytest.approx(1100)


def test_a_file_with_replicates_may_lose_only_its_rows_without_weight(survey, command):
    command(f"{EXPORT} --replicate-weights bootstrap --replicate-count 10")
    line = "estimate public.csv --weight final_weight --total y --format json"
    whole, respondents = (
        command(line).rows,
        pl.read_csv("public.csv", infer_schema=False).filter(responded="1"),
    )
    respondents.write_csv("public.csv")
    assert command(line).rows[0]["se"] == pytest.approx(whole[0]["se"])
    for changed in (respondents.head(-1), pl.concat([respondents.head(-1), respondents.head(1)])):
        changed.write_csv("public.csv")
        assert "have changed since" in command(line, fails=True)


def r_prints(code):
    rscript = shutil.which("Rscript")
    if not rscript or subprocess.run([rscript, "-e", "library(survey)"], capture_output=True).returncode:
        pytest.skip("R with the package survey is absent")
    script = f"library(survey)\n{code}\nfound <- svytotal(~y, design)\ncat(format(c(found, SE(found)), digits = 15))"
    Path("snippet.R").write_text(script)
    return list(map(float, subprocess.check_output([rscript, "snippet.R"], text=True).split()))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_r_snippet_for_an_exported_file_agrees(survey, command):
    command(f"{EXPORT} --replicate-weights bootstrap --replicate-count 10")
    ours = command("estimate public.csv --weight final_weight --total y --format json").rows[0]
    record = tomllib.loads(Path("public.csv.steelyard.toml").read_text())["exported"]
    (snippet,) = blocks("command.md", "r")
    theirs = r_prints(f"scales <- {record['scales'][0]}\ndegrees <- {record['degrees']}\n{snippet}")
    assert theirs == pytest.approx([ours["estimate"], ours["se"]], rel=1e-9)


def test_the_r_snippet_for_exported_columns_agrees(write):
    names = {}
    exec("\n".join(blocks("from-r-survey.md", "python")), names)
    ours = names["fit"].total("y", variance="jackknife")
    assert r_prints(*blocks("from-r-survey.md", "r")) == pytest.approx([ours.estimate, ours.se], rel=1e-9)
