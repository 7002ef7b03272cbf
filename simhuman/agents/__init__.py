"""The adapter for LangGraph. No other package knows that framework."""
