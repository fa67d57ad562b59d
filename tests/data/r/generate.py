"""Makes the samples and the cases in this folder, and has R survey answer them.

    PYTHONPATH=tests python tests/data/r/generate.py [path of Rscript]

R needs the packages survey and jsonlite. The tests read only the files that this writes.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from r_cases import EXPORTED, before_export

HERE = Path(__file__).parent
# For each sample: the clusters in each stratum, the subclusters in a cluster and the rows in a subcluster.
LAYOUTS = {
    "units": ([20, 35, 25, 40], 1, 1),
    "stages": ([3, 4, 5, 3], 3, 3),
    "pairs": ([2] * 7, 1, 9),
    "lone": ([1, 3, 2, 1, 4], 2, 4),
}
STRATIFIED = {"weights": "d", "strata": "h"}
CLUSTERED = STRATIFIED | {"psu": ["psu"]}
TOTAL = {"type": "total", "y": "y"}
WHOLE = [TOTAL, {"type": "mean", "y": "y"}, {"type": "ratio", "y": "y", "x": "x"}]
SMOOTH = [
    *WHOLE,
    {"type": "mean", "y": "gaps"},
    *(estimand | {"domain": {"region": region}} for estimand in WHOLE for region in ("north", "west")),
    *(estimand | {"domain": {"region": "south", "sex": "f"}} for estimand in WHOLE[:2]),
]
ALL = [*SMOOTH, {"type": "proportion", "y": "age", "level": "old"}, {"type": "quantile", "y": "y", "p": 0.5}]


def draw(clusters, subclusters, size, rng):
    places = [
        (h, psu, ssu)
        for h, count in enumerate(clusters)
        for psu in range(count)
        for ssu in range(subclusters)
        for _ in range(size)
    ]
    h, psu, ssu = np.array(places).T
    rows, cluster = len(h), np.cumsum([0, *clusters])[h] + psu
    n1 = (np.array(clusters) * rng.integers(2, 6, len(clusters)))[h]
    n2 = subclusters + rng.integers(0, 5, sum(clusters))[cluster]
    n3 = size + (cluster + ssu) % 4
    x = rng.lognormal(2, 0.6, rows)
    y = (x * rng.lognormal(1, 0.4, rows) * rng.lognormal(0, 0.2, sum(clusters))[cluster]).round(2)
    return pl.DataFrame(
        {
            **{"h": h + 1, "psu": psu + 1, "ssu": ssu + 1, "row": np.arange(rows) + 1},
            **{
                "N1": n1,
                "N2": n2,
                "N3": n3,
                "d": (20 * (h + 1) ** 0.5 * rng.lognormal(0, 0.3, rows)).round(2),
            },
            "sex": rng.choice(["f", "m"], rows),
            "age": rng.choice(["middle", "old", "young"], rows),
            "region": rng.choice(["north", "south", "west"], rows),
            "x": x.round(2),
            "y": y,
            "gaps": pl.Series(np.where(rng.random(rows) < 0.15, np.nan, y), nan_to_null=True),
            "status": np.where(rng.random(rows) < 0.75, "done", "refused"),
        }
    )


def targets(df, rng):
    """Population figures that some positive weights meet."""
    lean = 1.15 ** (df["sex"] == "f").to_numpy() * 0.85 ** (df["age"] == "old").to_numpy()
    df = df.with_columns(w=(df["d"] * lean * rng.uniform(0.7, 1.4, len(df))).round())

    def by(columns, value="w"):
        table = df.group_by(columns).agg(pl.sql_expr(f"sum({value})")).sort(columns)
        return {"*".join(row[:-1]): round(row[-1], 2) for row in table.rows()}

    size = {"N": df["w"].sum()}
    margins = size | {"margins": {"sex": by(["sex"]), "age": by(["age"])}}
    return {
        "margins": margins,
        "both": margins | {"totals": {"x": round(df["w"].dot(df["x"]), 2)}},
        "region": size | {"margins": {"region": by(["region"])}},
        "crossed": size | {"margins": {"sex*age": by(["sex", "age"]), "region": by(["region"])}},
        "within": margins | {"totals_by": {"x*region": by(["region"], "w * x")}},
    }


def cases(known):
    def case(name, sample, design, *steps, estimands=SMOOTH):
        adjustments = [step if isinstance(step, dict) else step[0] | known[sample][step[1]] for step in steps]
        results = [{"estimand": estimand} for estimand in estimands]
        return {
            "id": name,
            "sample": f"{sample}.csv",
            "design": design,
            "adjustments": adjustments,
            "results": results,
        }

    linear, raking = {"method": "linear"}, {"method": "raking"}
    two = STRATIFIED | {"psu": ["psu", "ssu"], "fpc": ["N1", "N2"]}
    three = STRATIFIED | {"psu": ["psu", "ssu", "row"], "fpc": ["N1", "N2", "N3"]}
    jackknife = CLUSTERED | {"jackknife": "JKn", "mse": False}
    designs = {
        "stratified": ("units", STRATIFIED | {"fpc": ["N1"]}),
        "clustered": ("stages", CLUSTERED),
        "two_stages": ("stages", two),
        "three_stages": ("stages", three),
        "jackknife_fpc": ("stages", jackknife | {"fpc": ["N1"]}),
        "jackknife_mse": ("stages", jackknife | {"mse": True}),
    }
    for name, (sample, design) in designs.items():
        yield case(name, sample, design, estimands=SMOOTH if "jackknife" in design else ALL)
        yield case(f"{name}_raking", sample, design, (raking, "both"))
    for rule in ("adjust", "average", "certainty"):
        lone = CLUSTERED | {"lonely": rule}
        yield case(f"lone_{rule}", "lone", lone)
        yield case(f"lone_{rule}_fpc_linear", "lone", lone | {"fpc": ["N1"]}, (linear, "both"))
    steps = {
        "linear": (linear, "both"),
        "penalty": (linear | {"v": "x"}, "both"),
        "linear_bounds": (linear | {"bounds": [0.85, 1.25]}, "both"),
        "logit": ({"method": "logit", "bounds": [0.6, 1.6]}, "both"),
        "poststratify": ({"method": "poststratify"}, "region"),
        "crossed": (raking, "crossed"),
        "within_groups": (linear, "within"),
    }
    for name, step in steps.items():
        yield case(name, "stages", two, step, estimands=ALL)
    chain = [(raking, "margins"), ({"method": "poststratify"}, "region"), (linear, "both")]
    yield case("successive", "stages", two, *chain)
    yield case("successive_jackknife", "stages", jackknife, *chain)
    for split in ("proportional", "equal"):
        classes = {
            "method": "classes",
            "by": ["age"],
            "share": split,
            "response": "status",
            "respondent": "done",
        }
        yield case(f"nonresponse_{split}", "stages", jackknife, classes, (linear, "both"))
    # Any balanced set of half-samples gives a total the same variance, so R's own set serves.
    totals = [TOTAL, TOTAL | {"domain": {"region": "north"}}]
    yield case("brr", "pairs", CLUSTERED | {"fay": 0}, estimands=totals)
    yield case("fay", "pairs", CLUSTERED | {"fay": 0.3}, estimands=totals)


def exports(df, known):
    """Our replicate weights after nonresponse and Dirichlet calibration, for R's svrepdesign to read."""
    fit = before_export(df, known)
    for plan in EXPORTED.values():
        replicates, name = fit.replicate_weights(plan), f"exported_{plan.method}"
        table = fit.to_frame(replicates=replicates).filter("done")
        table = table.select("sex", "region", "x", "y", "gaps", "final_weight", *replicates.columns)
        table.write_csv(HERE / f"{name}.csv", float_precision=9)
        mse = plan.centre == "estimate"
        design = {"scales": replicates.scales.tolist(), "mse": mse, "degrees": replicates.df}
        results = [{"estimand": estimand} for estimand in WHOLE]
        case = {"id": name, "sample": f"{name}.csv", "design": design, "adjustments": [], "results": results}
        yield case | {"before_export": known}


def main(rscript="Rscript"):
    rng = np.random.default_rng(2024)
    samples = {name: draw(*layout, rng) for name, layout in LAYOUTS.items()}
    known = {name: targets(df, rng) for name, df in samples.items()}
    for name, df in samples.items():
        df.write_csv(HERE / f"{name}.csv")
    questions = json.dumps([*cases(known), *exports(samples["pairs"], known["pairs"]["both"])])
    answers = subprocess.run(
        [rscript, "answers.R"], input=questions, stdout=subprocess.PIPE, text=True, cwd=HERE, check=True
    )
    (HERE / "answers.json").write_text(answers.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
