"""Runs steelyard beside other weighting tools, checks that the answers agree, and prints the ratios.

Each run has its own process and one thread. The clock starts with the data in a frame, after a warm-up on a small
sample, and covers declaring the design. Memory is the peak above the loaded data, and is measured on Linux only.
The exit status is 1 if steelyard fails or an answer disagrees.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import workload
from environments import R_PEERS, Unavailable, call, interpreter
from measure import ONE_THREAD, print_row

HERE = Path(__file__).resolve().parent
PEERS = ("leafblower", "weightipy", "balance", "svy", *R_PEERS)
WARM_UP = 1_000
AGREE = 1e-5  # relative; sampling stops at 1e-6 on the targets and has no option for less
LEAST_MEMORY = 2.0  # MB; a smaller peak is the allocator's noise


@dataclass(frozen=True)
class Task:
    title: str
    goal: float  # times faster than the fastest peer
    peers: tuple[str, ...]
    sizes: tuple[int, ...] = (1_000, 100_000, 1_000_000)
    against: str | None = None  # the peers' task, if they lack this one


TASKS = {
    "raking": Task("Raking", 2, PEERS),
    "linear": Task("Linear", 2, ("svy", *R_PEERS)),
    "logit": Task("Logit with bounds", 5, R_PEERS),
    "dirichlet": Task("Dirichlet, against logit", 4, ("survey",), (1_000_000,), "logit"),
    "domains": Task("Calibrated totals and means by domain", 20, ("svy", "survey")),
    "replicates_raking": Task("200 replicates, raking", 2, ("svy", "survey"), (10_000,)),
    "replicates_linear": Task("200 replicates, linear", 10, ("svy", "survey"), (10_000,)),
    "replicates_logit": Task("200 replicates, logit", 2, ("survey",), (10_000,)),
    "import": Task("Import in Python", 2, PEERS[:4], (0,)),
    "import_frames": Task("Import, with the frame library", 2, PEERS[:4], (0,)),
}
# The rows from which a run takes minutes. No such run is by the task's fastest peer.
SLOW = {("domains", "svy"): 1_000_000}
# What loads each tool's weighting code, and the frame library that it is used with.
IMPORTS = {
    "steelyard": ("from steelyard import Sample, Targets", "polars"),
    "svy": ("from svy import Sample, Design", "polars"),
    "leafblower": ("from leafblower import harvest", "pandas"),
    "weightipy": ("from weightipy import weight", "pandas"),
    "balance": ("from balance.weighting_methods.rake import rake", "pandas"),
}
TIME_IMPORT = """from time import perf_counter, process_time
cpu, wall = process_time(), perf_counter()
{}
print(process_time() - cpu, perf_counter() - wall)"""


def time_import(tool: str, program: str, frames: bool) -> dict:
    statement, library = IMPORTS[tool]
    code = TIME_IMPORT.format(statement + (f"; import {library}" if frames else ""))
    runs = [call(program, "-c", code, env=ONE_THREAD).split() for _ in range(2 if tool == "balance" else 5)]
    cpu, wall = np.array(runs, dtype=float).min(axis=0)
    return {"cpu": cpu, "wall": wall, "memory": math.nan}


def time_task(tool: str, program: str, task: str, folder: Path, rows: int, budget: float) -> dict:
    script, data = "worker.R" if tool in R_PEERS else "worker.py", folder / str(rows)
    line = call(program, script, tool, task, folder / str(WARM_UP), data, budget, env=ONE_THREAD, cwd=HERE)
    figures = json.loads(line)
    return figures | {"memory": float(figures["memory"]), "answer": np.fromfile(data / "answer")}


def target_miss(task: str, weights: np.ndarray, columns: dict, spec: dict) -> float:
    """The worst relative miss of a target, by the weights or by any replicate."""
    misses = []
    for row in weights.reshape(-1, spec["rows"]):
        for name, counts in spec["counts"].items():
            misses += list(np.bincount(columns[name], row) / list(counts.values()) - 1)
        if not task.endswith("raking"):
            misses += [row @ columns[name] / total - 1 for name, total in spec["totals"].items()]
    return np.abs(misses).max()


def compare(
    task: str, tool: str, ours: np.ndarray, theirs: np.ndarray, columns: dict, spec: dict
) -> tuple[bool, str]:
    """Whether two answers agree, and the evidence."""
    if ours.shape != theirs.shape:
        return False, f"{theirs.size} numbers for {ours.size}"
    if task == "domains":
        gap = np.abs(theirs / ours - 1).max()
        return gap < AGREE, f"estimates and SEs to {gap:.0e}"
    miss = np.max([target_miss(task, answer, columns, spec) for answer in (ours, theirs)])
    if task.startswith("replicates"):
        # The draws differ. The log of a ratio of two SEs from R replicates has a standard error of 1 / sqrt(R).
        first, second = ((answer.reshape(-1, spec["rows"]) @ columns["y"]).std() for answer in (ours, theirs))
        errors = abs(math.log(first / second)) * math.sqrt(spec["replicates"])
        return (
            miss < AGREE and errors < 4,
            f"targets to {miss:.0e}, SE within {errors:.1f} Monte Carlo errors",
        )
    if tool in ("steelyard", "weightipy") or TASKS[task].against:
        return miss < AGREE, f"targets to {miss:.0e}"
    gap = np.abs((theirs - ours) / columns["d"]).max()
    return miss < AGREE and gap < 10 * AGREE, f"targets to {miss:.0e}, weights to {gap:.0e}"


def run(name: str, rows: int, programs: dict, folder: Path, options: argparse.Namespace, notes: list) -> dict:
    """Each tool's figures on one task at one size."""
    task, results = TASKS[name], {}
    if rows:
        columns, spec = workload.generate(rows)
        workload.save(folder / str(rows), columns, spec)
    for tool in ("steelyard", *(peer for peer in task.peers if peer in programs)):
        where = f"{tool}, {name}" + (f" at {rows:,} rows" if rows else "")
        if rows >= SLOW.get((name, tool), math.inf) and not options.slow:
            notes.append(f"Skipped {where}: it takes minutes. --slow runs it.")
            continue
        print(where, file=sys.stderr)
        try:
            if rows:
                theirs = name if tool == "steelyard" else task.against or name
                results[tool] = time_task(tool, programs[tool], theirs, folder, rows, options.budget)
            else:
                results[tool] = time_import(tool, programs[tool], name == "import_frames")
        except Unavailable as error:
            notes.append(f"Failed {where}: {error}")
            if tool == "steelyard":
                break
    answers = {tool: result.pop("answer") for tool, result in results.items() if rows}
    for tool, answer in answers.items():
        agrees, evidence = compare(name, tool, answers["steelyard"], answer, columns, spec)
        shown = "" if name == "domains" and tool == "steelyard" else evidence
        results[tool] |= {"agrees": agrees, "evidence": shown if agrees else f"**differs**: {evidence}"}
    return results


def megabytes(result: dict) -> str:
    return "" if math.isnan(result["memory"]) else f"{result['memory']:,.0f}"


def memory_ratio(peer: dict, ours: dict) -> str:
    if not max(peer["memory"], ours["memory"]) >= 2 * LEAST_MEMORY:
        return ""
    bound = ">" if ours["memory"] < LEAST_MEMORY else "<" if peer["memory"] < LEAST_MEMORY else ""
    return f"{bound}{max(peer['memory'], LEAST_MEMORY) / max(ours['memory'], LEAST_MEMORY):.1f}x"


def report(runs: dict[tuple[str, int], dict], notes: list[str]) -> None:
    print("Ratios are the fastest peer's figure over steelyard's. The goal is for CPU and wall time.\n")
    print_row(
        "Task",
        "Rows",
        "CPU s",
        "Fastest peer",
        "Its CPU s",
        "CPU",
        "Wall",
        "Memory",
        "Goal",
        "Answers",
        heading=True,
    )
    for (name, rows), results in runs.items():
        if len(results) < 2:
            continue
        task, ours = TASKS[name], results["steelyard"]
        fastest = min(set(results) - {"steelyard"}, key=lambda tool: results[tool]["cpu"])
        peer = results[fastest]
        cpu, wall = (peer[clock] / ours[clock] for clock in ("cpu", "wall"))
        differing = [tool for tool, result in results.items() if not result.get("agrees", True)]
        print_row(
            *(task.title, f"{rows:,}" if rows else "", f"{ours['cpu']:.3g}", fastest, f"{peer['cpu']:.3g}"),
            *(f"{cpu:.1f}x", f"{wall:.1f}x", memory_ratio(peer, ours)),
            f"{task.goal}x " + ("met" if min(cpu, wall) >= task.goal else "**missed**"),
            f"**differ**: {', '.join(differing)}" if differing else "agree" if rows else "",
        )
    print()
    print_row("Task", "Rows", "Tool", "CPU s", "Wall s", "MB above the data", "Check", heading=True)
    for (name, rows), results in runs.items():
        for tool, result in results.items():
            print_row(
                *(
                    TASKS[name].title,
                    f"{rows:,}" if rows else "",
                    f"{tool} {result.get('version', '')}".strip(),
                ),
                *(
                    f"{result['cpu']:.3g}",
                    f"{result['wall']:.3g}",
                    megabytes(result),
                    result.get("evidence", ""),
                ),
            )
    print("", *(f"- {note}" for note in notes), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--sizes", nargs="+", type=float, help="rows, such as 1e5, in place of each task's own"
    )
    parser.add_argument(
        "--rscript", help="an Rscript with survey, sampling and jsonlite, in place of installing R"
    )
    parser.add_argument("--slow", action="store_true", help="include the runs that take minutes")
    parser.add_argument("--budget", type=float, default=2, help="seconds for which a quick run is repeated")
    options = parser.parse_args()
    if options.sizes and min(options.sizes) < WARM_UP:
        parser.error(f"the workload needs at least {WARM_UP} rows")

    notes = ["polyapost is not installed or run. features.py times its task, the weights of 44 respondents."]
    programs, runs = {}, {}
    needed = [peer for peer in options.peers if any(peer in TASKS[name].peers for name in options.tasks)]
    for tool in ("steelyard", *needed):
        try:
            programs[tool] = interpreter(tool, options.rscript)
        except Unavailable as error:
            notes.append(f"Skipped {tool}, which could not be installed: {error}")
    with tempfile.TemporaryDirectory() as folder:
        workload.save(Path(folder) / str(WARM_UP), *workload.generate(WARM_UP))
        for name in options.tasks:
            sizes = TASKS[name].sizes
            for rows in map(int, options.sizes if options.sizes and sizes != (0,) else sizes):
                runs[name, rows] = run(name, rows, programs, Path(folder), options, notes)
    report(runs, notes)
    return int(
        not all(found and all(r.get("agrees", True) for r in found.values()) for found in runs.values())
    )


if __name__ == "__main__":
    sys.exit(main())
