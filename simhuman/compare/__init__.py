"""Compares two reports, and tells a regression from the noise of few repeats."""
