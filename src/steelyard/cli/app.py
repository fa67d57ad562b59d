"""The commands, and how a run ends: without a traceback, whatever the user did."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
lazy from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from steelyard.cli import values
from steelyard.cli.printing import say, warn
from steelyard.errors import SteelyardError, SteelyardWarning

_HELP = r"""Weight a survey's respondents, and estimate from them.

For example:

  steelyard demo
  steelyard targets population.csv --counts region --totals x -o targets.csv
  steelyard weight sample.csv --weight w --respondent responded \
      --targets targets.csv -o out.csv
  steelyard estimate out.csv --weight final_weight --mean y --by region

Each command has its own --help."""

# A command's module is imported only when it is chosen, because its flags come from the library, which loads NumPy.
SUMMARIES = {
    "weight": "Write a sample's file with its final weights.",
    "estimate": "Estimate, with standard errors that reflect the weighting.",
    "banner": "Write a topline of every question, and banner tables with significance letters.",
    "targets": "Write a targets file from a population, or a template from a sample.",
    "simulate": "Measure weighting recipes on a known population, or draw one sample.",
    "demo": "Sample a skewed population, weight it, and print the estimates beside the truth.",
    "paper": "Rerun the simulation study of Meeden, Almquist and Geyer.",
}
# Imports make some 100,000 objects and no garbage. Searching them for cycles again and again slows a short run.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _version() -> str:
    return version("steelyard")


def _app(words: Sequence[str]) -> App:
    app = App(
        name="steelyard",
        help=_HELP,
        version=_version,
        help_format="rich",
        default_parameter=Parameter(
            converter=values.value,
            negative=(),
            show_default=False,
            consume_multiple=1,
            json_list=False,
            json_dict=False,
        ),
        result_action="return_none",
        suppress_keyboard_interrupt=False,
    )
    for place, (name, summary) in enumerate(SUMMARIES.items()):
        help = None if name in words else summary  # the chosen command shows its whole docstring
        app.command(f"steelyard.cli.{name}:{name}", name=name, help=help, sort_key=place)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status: 1 for a fault in the input, and 2 for one in the flags."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    tokens = values.marked(sys.argv[1:] if arguments is None else arguments)
    # Being told to stop is treated like Ctrl-C, so that scratch files and workers go too.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        with warnings.catch_warnings(action="default", category=SteelyardWarning):
            warnings.showwarning = warn
            app = _app(tokens)
            values.refuse_switching_off(app, tokens)
            app(tokens, print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        print(f"Error: {values.unmarked(str(error))} See --help.", file=sys.stderr)
        return 2
    except SteelyardError as error:
        say("Error", error.message)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    except MemoryError:
        say("Error", "There is not enough memory. Use fewer rows, columns or replicates.")
        return 1
    except UnicodeEncodeError as error:
        say(
            "Error",
            f"{error.object[:80]!r} is not text in this terminal's encoding. Use a UTF-8 locale or a recipe.",
        )
        return 1
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # so that nothing is flushed at exit
        if isinstance(error, BrokenPipeError):
            return 141
        say("Error", f"{error.strerror or error}: {error.filename or 'standard output'}.")
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
        gc.set_threshold(*thresholds)
    return 0
