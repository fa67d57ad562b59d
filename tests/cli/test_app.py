import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from steelyard.cli import app

STEELYARD = [sys.executable, "-m", "steelyard"]


@pytest.mark.parametrize("name", ["", "weight", "estimate", "targets", "simulate", "demo", "paper"])
def test_the_examples_in_the_help_parse(command, name):
    examples = re.findall(r"(?m)^  steelyard (.*)", re.sub(r"\\\s*\n", "", command(f"{name} --help").out))
    assert examples
    for example in examples:
        tokens = shlex.split(example.replace(" -o ", " --output "))
        function, *_ = app._app().parse_args(tokens, exit_on_error=False)
        assert function.__name__ == tokens[0]


def test_help_imports_nothing_heavy():
    code = "import sys; from steelyard.cli import main; main(['weight', '--help']); print(*sys.modules)"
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
        assert "one class" in process.stderr.readline()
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
