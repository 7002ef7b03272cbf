"""The command line. It imports LangGraph only once a command needs it, so that --help is quick."""

from simhuman.cli.commands import main

__all__ = ["main"]
