"""Plays one conversation with an agent, and many."""
