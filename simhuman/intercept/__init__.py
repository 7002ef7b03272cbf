"""Sees the agent's calls of tools and models, and stubs or blocks them. It knows no framework."""
