"""The command line: parse, call, print. Each command imports the library only when it runs."""

from steelyard.cli.app import main

__all__ = ["main"]
