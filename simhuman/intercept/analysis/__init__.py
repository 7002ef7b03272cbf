"""Reads the agent's code and objects, and calls none of them."""
