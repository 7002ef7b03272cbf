"""Drives an agent of the OpenAI Agents SDK."""
