"""Installs each peer on first use, in its own environment under .peers."""

import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).resolve().parent / ".peers"
R_PEERS = ("survey", "sampling")


class Unavailable(Exception):
    """A tool could not be installed or run."""


def call(*command: object, **options) -> str:
    """The last line that a command prints."""
    try:
        done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(str(error)) from error
    if done.returncode:
        raise Unavailable(" ".join(done.stderr.strip().splitlines()[-3:]) or f"exit status {done.returncode}")
    return done.stdout.strip().rpartition("\n")[2]


def interpreter(tool: str, rscript: str | None) -> str:
    """The Python or Rscript that has the tool."""
    if tool == "steelyard":
        return sys.executable
    if tool in R_PEERS and rscript:
        call(rscript, "-e", f"library({tool}); library(jsonlite)")
        return str(Path(shutil.which(rscript) or rscript).absolute())
    home = HOME / ("R" if tool in R_PEERS else tool)
    program = home / "bin" / ("Rscript" if tool in R_PEERS else "python")
    if not (home / "installed").exists():
        print(f"Installing {tool} in {home}", file=sys.stderr)
        if tool not in R_PEERS:
            call(sys.executable, "-m", "venv", home)
            call(program, "-m", "pip", "install", "-q", tool)
        elif shutil.which("micromamba"):
            packages = [f"r-{name}" for name in (*R_PEERS, "jsonlite")]
            call("micromamba", "create", "-y", "-q", "-p", home, "-c", "conda-forge", *packages)
        else:
            raise Unavailable("install micromamba, or name an Rscript that has it with --rscript")
        (home / "installed").touch()
    return str(program)
