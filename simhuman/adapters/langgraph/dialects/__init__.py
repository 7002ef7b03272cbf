"""The pauses that LangGraph, LangChain and deepagents define."""
