"""Hooks into LangChain's chat models and tools, and translates them for the core."""
