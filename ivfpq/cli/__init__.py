"""The command line. A command's docstring is its help: a summary, a blank line, then examples."""

from ivfpq.cli.app import main

__all__ = ["main"]
