"""Loads a LangGraph graph, local or deployed, and drives it from pause to pause."""
