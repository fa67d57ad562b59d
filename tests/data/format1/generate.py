"""Writes the stored files of format 1 that tests/files/test_migrations.py opens.

Run it in this folder with steelyard 0.1.0 (commit 7c4bfb5) installed, and with that commit's checkout as its argument.
Each case leaves a recipe, a weighted file with its record, and the estimates that 0.1.0 printed.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

DESIGN = "sample.csv --weight w --strata h --respondent r"
STATUS = "sample.csv --weight w --strata h --respondent s --status R=respondent N=nonrespondent I=ineligible"
CASES = {
    "one_step": f"{DESIGN} --fpc N --targets targets.csv --total y",
    "one_class": f"{DESIGN} --total y",
    "classes": f"{DESIGN} --adjust-by g --targets targets.csv --method raking --trim-upper 28 --mean y --by g",
    "blanks": f"{DESIGN} --adjust-by h --total z",
    "cleaned_list": f"{STATUS} --adjust-by h --population cleaned.csv --totals x --total y",
    "percentages": f"{DESIGN} --adjust-by h --targets shares.csv --method raking --mean y",
    "soft_linear": f"{DESIGN} --targets estimated.csv --method linear --total y",
    "soft_raking": f"{DESIGN} --population population.csv --shape x --method raking --total y",
    "household": f"{DESIGN} --targets targets.csv --household home --total y",
    "shape": f"{DESIGN} --adjust-by h --population population.csv --counts g --shape x --total y",
    "replicates": f"{DESIGN} --targets targets.csv --replicate-weights bootstrap --replicate-count 4 --total y",
}


def write_inputs():
    rng, size = np.random.default_rng(1), 600
    x = np.sort(rng.lognormal(2, 0.7, size)).round(1)
    population = pl.DataFrame({"h": np.digitize(np.arange(size), [400, 560]), "x": x})
    population = population.with_columns(g=pl.Series(rng.choice(["a", "b"], size)), N=pl.len().over("h"))
    sample = population.filter(pl.int_range(pl.len()).shuffle(1).over("h") < 20)
    status = rng.choice(["R", "N", "I"], len(sample), p=[0.65, 0.25, 0.1])
    y = (sample["x"] * rng.lognormal(1, 0.3, len(sample))).round(1)
    sample = sample.with_columns(
        w=pl.col("N") / 20, s=pl.Series(status), r=pl.Series(status == "R").cast(int)
    )
    sample = sample.with_columns(home=(pl.int_range(pl.len()) * 0.7).floor().cast(int))
    answer = pl.when(r=1).then(y)
    sample.with_columns(y=answer, z=pl.when(pl.int_range(pl.len()) % 7 > 0).then(answer)).write_csv(
        "sample.csv"
    )
    population.select("x", "g").write_csv("population.csv")
    population.select("x").filter(pl.int_range(pl.len()) % 10 > 0).write_csv("cleaned.csv")
    head = "variable,level,total"
    Path("targets.csv").write_text(f"{head}\ng,a,310\ng,b,290\nx,,{x.sum():.1f}\n")
    Path("shares.csv").write_text(f"{head}\ng,a,52\ng,b,48\n")
    Path("estimated.csv").write_text(f"{head},kind\n,,600,\nx,,{x.sum():.1f},\nx,,300,se\n")


def write_examples(checkout):
    """The Python blocks of each page of that commit's manual, which must keep running."""
    Path("examples").mkdir(exist_ok=True)
    for page in [checkout / "README.md", *(checkout / "docs").glob("*.md")]:
        if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            Path("examples", f"{page.stem}.txt").write_text("\n".join(blocks))


if __name__ == "__main__":
    write_inputs()
    write_examples(Path(sys.argv[1]))
    for name, flags in CASES.items():
        line = f"weight {flags} -o {name}.csv --save-recipe {name}.toml"
        subprocess.run([sys.executable, "-m", "steelyard", *shlex.split(line)], check=True)
        line = f"estimate {name}.toml -o {name}.estimates.csv"
        subprocess.run([sys.executable, "-m", "steelyard", *shlex.split(line)], check=True)
