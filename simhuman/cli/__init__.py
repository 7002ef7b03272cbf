"""The command line."""

from simhuman.cli.commands import main

__all__ = ["main"]
