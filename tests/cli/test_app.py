import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from steelyard.cli import app, values

STEELYARD = [sys.executable, "-m", "steelyard"]


@pytest.mark.parametrize("name", ["", "weight", "estimate", "targets", "simulate", "demo", "paper"])
def test_the_examples_in_the_help_parse(command, name):
    examples = re.findall(r"(?m)^  steelyard (.*)", re.sub(r"\\\s*\n", "", command(f"{name} --help").out))
    assert examples
    for example in examples:
        tokens = shlex.split(example.replace(" -o ", " --output "))
        function, *_ = app._app(tokens).parse_args(tokens, exit_on_error=False)
        assert function.__name__ == tokens[0]


def test_help_imports_nothing_heavy():
    code = "import sys; from steelyard.cli import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "polars", "scipy", "matplotlib"} & set(loaded.split())


def test_an_ascii_locale(survey):
    survey.frame.with_columns(pl.col("region").replace("East", "Zürich")).write_csv("sample.csv")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def output(line):
        return subprocess.run(
            [*STEELYARD, *line.split()], env=ascii_only, capture_output=True, check=True
        ).stdout

    assert b"--weight" in output("weight --help")
    assert rb"Z\xfcrich" in output("estimate sample.csv --mean x --by region")
    assert "Zürich".encode() in output("estimate sample.csv --mean x --by region --format csv")


def test_a_closed_pipe_is_no_fault_of_the_run(survey):
    reader, writer = os.pipe()
    os.close(reader)
    line = [*STEELYARD, "weight", "sample.csv", "--weight", "w", "-o", "out.csv"]
    ended = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert ended.stderr == "Wrote: out.csv\n"
    assert Path("out.csv").exists()


def test_ctrl_c_stops_a_simulation(survey):
    line = "simulate population.csv --n 80 --total y --samples 5000000 --workers 2"
    process = subprocess.Popen(
        [*STEELYARD, *line.split()], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    try:
        assert "within strata" in process.stderr.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "Stopped.\n"
    finally:
        process.kill()
    assert process.returncode == 130


def test_the_demo_beats_one_class_and_writes_its_report(survey, command):
    total = command("demo --report demo.html --format json").rows[0]
    assert abs(total["estimate"] - total["truth"]) < abs(total["one_class"] - total["truth"])
    assert "A simulated business survey" in Path("demo.html").read_text(encoding="utf-8")


def test_the_report_of_a_run_has_its_title(survey, command):
    command(
        "weight sample.csv --weight w --targets targets.csv --mean x -o o.csv --report r.html --title 'Wave <2>'"
    )
    assert "Wave &lt;2&gt;" in Path("r.html").read_text(encoding="utf-8")


def test_the_paper_prints_its_tables(command):
    rows = command("paper --main-only --samples 2 --format csv").rows
    assert rows
    assert all(row["table"] for row in rows)


def test_the_manuals_commands_run(survey, command):
    page = (Path(__file__).parents[2] / "docs" / "command.md").read_text(encoding="utf-8")
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).replace("\\\n", "").splitlines()
    outputs = [command(line.removeprefix("steelyard ")).out for line in lines]
    assert "coverage" in outputs[-1]


def parsed(line):
    tokens = values.marked(shlex.split(f"weight sample.csv {line}"))
    _, bound, _ = app._app(tokens).parse_args(tokens, exit_on_error=False)
    return bound.arguments["flags"].given()


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--weight none --title NULL -o=None", {"weight": "none", "title": "NULL", "output": Path("None")}),
        ("--level none --by null none", {"level": ["none"], "by": ["null", "none"]}),
        ("--difference none some", {"difference": ("none", "some")}),
        ("--difference=null None", {"difference": ("null", "None")}),
        ("--status 1=respondent -9=unknown", {"status": ["1=respondent", "-9=unknown"]}),
        ("--status -9=unknown none=ineligible", {"status": ["-9=unknown", "none=ineligible"]}),
        ("--level -9 '-5 to 0' --level=-x", {"level": ["-9", "-5 to 0", "-x"]}),
        ("--difference -1 '-1*F'", {"difference": ("-1", "-1*F")}),
        ("--bounds -inf 2 --trim-lower -.5", {"bounds": (float("-inf"), 2), "trim_lower": -0.5}),
        ("--classes 5 --seed=7 --cap 1e1", {"classes": [5], "rng": 7, "cap": 10}),
        ("--mean a b --q 0.1 --mean c --q 0.9", {"mean": ["a", "b", "c"], "q": [0.1, 0.9]}),
    ],
)
def test_values_arrive_as_typed(line, options):
    assert parsed(line) == options


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cap none", "--cap: 'none' is not a number"),
        ("--cap=NULL", "--cap: 'NULL' is not a number"),
        ("--cap nan", "--cap: 'nan' is not a number"),
        ("--bounds none", "--bounds requires 2"),
        ("--bounds 0 none", "--bounds: 'none' is not a number"),
        ("--q none", "--q: 'none' is not a number"),
        ("--variance none", '"none" for --variance'),
        ("--workers none", "--workers: 'none' is not a whole number"),
        ("--adjust-by x --classes 5.5", "'5.5'"),
        ("--adjust-by x --classes x=5.5", "'5.5'"),
        ("--adjust-by x --classes none", "'none'"),
        ("--replicate-count 1e2", "'1e2' is not a whole number"),
        ("--seed 0x10", "'0x10' is not a whole number"),
        ("--title a -9=b", "['-9=b']"),
        ("--rescale=false", "--rescale takes no value"),
        ("--weight w --weight x", "multiple times"),
        ("--bounds 0 2 --bounds 0 3", "multiple times"),
        ("--seed 1 --rng 2", "multiple times"),
        ("--adjust-by x --classes 4 --classes 5", "Cannot read"),
    ],
)
def test_a_value_is_never_dropped_or_rounded(survey, command, flags, message):
    assert message in command(f"estimate sample.csv --respondent responded --mean x {flags}", fails=True)


def test_a_commands_own_flags_are_as_strict(command):
    assert "'2.5' is not a whole number" in command("paper --samples 2.5", fails=True)
    assert "'none' is not a whole number" in command("paper --workers none", fails=True)


def test_negative_codes_and_a_column_called_none(survey, command):
    columns = {
        "code": [1, 1, 1, 1, -9],
        "none": ["none", "none", "-1d", "-1d", "-1d"],
        "y": [2, 4, 10, 12, None],
    }
    pl.DataFrame(columns).write_parquet("s.parquet")
    line = "estimate s.parquet --respondent code --status 1=respondent -9=ineligible --mean y --by none"
    assert command(f"{line} --difference none -1d --format json").rows[-1]["estimate"] == pytest.approx(-8)


def test_a_level_is_no_formula_in_a_csv_of_results(survey, command):
    levels = {"=1+1": "'=1+1", "+SUM(A1)": "'+SUM(A1)", "-5 to 0": "-5 to 0", "@c": "'@c"}
    Path("s.csv").write_text("g,y\n" + "".join(f"{g},{y}\n" for g in levels for y in (1, 2)))
    printed = command("estimate s.csv --mean y --by g --format csv -o e.csv").rows
    assert {row["g"] for row in printed} == set(pl.read_csv("e.csv")["g"]) == set(levels.values())
