"""Sees, stubs and stops the agent's calls."""
