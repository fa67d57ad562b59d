"""Runs one task with one Python tool, in that tool's environment: worker.py TOOL TASK WARM-UP DATA BUDGET.

It prints the measurements as JSON, and leaves the answer's numbers in DATA/answer.
"""

import json
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import workload
from measure import measure

if __name__ == "__main__":
    tool, task, warm_up, data, budget = sys.argv[1:]
    adapter = import_module(f"rivals.{tool}")
    run = getattr(adapter, task)
    run(*workload.load(Path(warm_up), adapter.FRAME))
    df, spec = workload.load(Path(data), adapter.FRAME)
    figures, answer = measure(lambda: run(df, spec), float(budget))
    np.asarray(answer, dtype=float).tofile(Path(data) / "answer")
    print(json.dumps(figures | {"version": version(tool)}))
