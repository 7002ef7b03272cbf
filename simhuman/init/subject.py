"""Loads the agent or the suite that a command is pointed at."""

from simhuman.init.scaffold import Subject, load

__all__ = ["Subject", "load"]
