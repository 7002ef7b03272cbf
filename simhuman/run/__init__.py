"""Runs many conversations, and reaches a verdict on them all."""
