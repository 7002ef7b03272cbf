"""Plays one conversation with an agent, and checks its outcome."""
