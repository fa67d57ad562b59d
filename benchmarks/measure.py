"""CPU time, wall time and peak memory of one call. It needs only the standard library, as the peers use it too."""

import ctypes
import gc
import math
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_POOLS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "RAYON_NUM", "POLARS_MAX", "VECLIB_MAXIMUM")
ONE_THREAD = dict(os.environ) | {f"{pool}_THREADS": "1" for pool in _POOLS}
ONE_THREAD.pop("PYTHONDONTWRITEBYTECODE", None)  # or every import would be timed with its compilation
LINUX = sys.platform == "linux"


def resident(field: str) -> float:
    """This process's VmRSS (now) or VmHWM (peak) in MB."""
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text()) if LINUX else None
    return int(found[1]) / 1024 if found else math.nan


def cpu_time() -> float:
    """Seconds used by this process and by its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(
    call: Callable, budget: float, setup: Callable[[], tuple] = tuple
) -> tuple[dict[str, float], Any]:
    """The best times of the runs begun within `budget` seconds, the first run's added memory, and its result.

    `setup` makes each run's arguments off the clock.
    """
    deadline, arguments, cpus, walls = time.perf_counter() + budget, setup(), [], []
    gc.collect()
    if LINUX:
        # Freed memory that the allocator kept would hide part of the peak.
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")

    def run(arguments: tuple) -> Any:
        cpu, wall = cpu_time(), time.perf_counter()
        result = call(*arguments)
        cpus.append(cpu_time() - cpu)
        walls.append(time.perf_counter() - wall)
        return result

    before, result, peak = resident("VmRSS"), run(arguments), resident("VmHWM")
    while time.perf_counter() < deadline and len(walls) < 50:
        run(setup())
    return {"cpu": min(cpus), "wall": min(walls), "memory": peak - before, "peak": peak}, result


def print_row(*cells: object, heading: bool = False) -> None:
    """One row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print_row(*["---"] * len(cells))
