"""Times every public feature from pandas, from polars and from the command, on one thread.

A weighting step is timed from the frame. An estimate is timed on a freshly weighted sample, so no cache serves it.
The command's time also covers starting, reading the file and weighting, and its memory is the whole process's.
The exit status is 1 if a feature fails.
"""

import argparse
import cProfile
import os
import pstats
import shlex
import signal
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from measure import ONE_THREAD, measure, print_row

# NumPy and polars size their thread pools when they are imported.
os.environ.update(ONE_THREAD)

from catalogue import FEATURES, Feature, Inputs
from environments import Unavailable, call
from parts import PARTS

import steelyard as sy

SOURCES = ("pandas", "polars", "command")
WARM_UP = 200
COMMAND = f"""import atexit, sys
sys.path.append({str(Path(__file__).resolve().parent)!r})
from measure import resident
from steelyard.cli import main
atexit.register(lambda: print("\\n", resident("VmHWM")))
sys.exit(main())"""


def from_python(feature: Feature, inputs: Inputs, warm_up: Inputs, options: argparse.Namespace) -> list[str]:
    with suppress(sy.SteelyardError):
        feature.call(feature.start(warm_up))
    _ = inputs.df, inputs.targets  # made off the clock
    figures, _ = measure(feature.call, options.budget, lambda: (feature.start(inputs),))
    if options.profile:
        profile = cProfile.Profile()
        profile.runcall(feature.call, feature.start(inputs))
        pstats.Stats(profile, stream=sys.stderr).sort_stats("tottime").print_stats(20)
    return [f"{1e3 * figures['cpu']:,.1f}", f"{figures['memory']:,.0f}"]


def from_command(feature: Feature, inputs: Inputs, options: argparse.Namespace) -> list[str]:
    if feature.command.startswith("weight copy"):
        feature.start(inputs)
    words = sys.executable, "-c", COMMAND, *shlex.split(feature.command)
    figures, peak = measure(
        lambda: call(*words, cwd=inputs.folder, env=ONE_THREAD, stdin=subprocess.DEVNULL), options.budget
    )
    return [f"{1e3 * figures['cpu']:,.0f}", f"{float(peak):,.0f}"]


def prepared(rows: int, root: str) -> dict[str, Inputs]:
    folder = Path(tempfile.mkdtemp(dir=root))
    pandas, polars = (Inputs(rows, library, folder) for library in SOURCES[:2])
    polars.write()
    return {"pandas": pandas, "polars": polars, "command": polars}


def give_up(*_: object) -> None:
    raise TimeoutError("it ran past --limit")


def time_features(names: list[str], options: argparse.Namespace, root: str) -> list[str]:
    """Print the table, and return the failures."""
    headings = (f"{source} {unit}" for source in options.sources for unit in ("CPU ms", "MB"))
    print_row("Feature", "Rows", *headings, heading=True)
    signal.signal(signal.SIGALRM, give_up)
    failures, warm_up = [], prepared(WARM_UP, root)
    for rows in map(int, options.sizes):
        inputs = prepared(rows, root)
        for name in (name for name in names if rows <= FEATURES[name].most_rows):
            feature, cells = FEATURES[name], []
            for source in options.sources:
                signal.alarm(options.limit)
                try:
                    if not (feature.command if source == "command" else feature.call):
                        cells += ["", ""]
                    elif source == "command":
                        cells += from_command(feature, inputs[source], options)
                    else:
                        cells += from_python(feature, inputs[source], warm_up[source], options)
                except Exception as error:  # one broken feature should not cost the rest of the run
                    kind = "" if isinstance(error, Unavailable) else f"{type(error).__name__}: "
                    failures.append(f"{name} from {source} at {rows:,} rows: {kind}{error}")
                    cells += ["failed", ""]
                signal.alarm(0)
            if any(cells):
                print_row(name, f"{rows:,}", *cells)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join([*FEATURES, *PARTS])}.")
    parser.add_argument("names", nargs="*", default=["*"], help="features or parts; 'gini*' matches several")
    parser.add_argument(
        "--sizes", nargs="+", type=float, default=[50, 5_000, 1e6], help="rows; the parts have their own"
    )
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for which a quick run is repeated")
    parser.add_argument("--limit", type=int, default=120, help="seconds after which a feature is given up")
    parser.add_argument(
        "--profile", action="store_true", help="also print each feature's costliest functions"
    )
    options = parser.parse_args()
    for pattern in options.names:
        if not any(fnmatch(name, pattern) for name in FEATURES | PARTS):
            parser.error(f"nothing is named {pattern!r}: see --help")
    if min(options.sizes) < 50:
        parser.error("the input needs at least 50 rows")
    features, parts = (
        [name for name in known if any(fnmatch(name, pattern) for pattern in options.names)]
        for known in (FEATURES, PARTS)
    )
    warnings.simplefilter("ignore", sy.SteelyardWarning)
    with tempfile.TemporaryDirectory() as root:
        failures = time_features(features, options, root) if features else []
    print("", *(f"- {failure}" for failure in failures), "", sep="\n")
    if parts:
        print_row("Measurement", "Result", "Goal", heading=True)
    for name in parts:
        PARTS[name](options.budget)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
