"""Reads the agent's code and objects, and calls none of them. What it finds only adds tests and doubts."""
