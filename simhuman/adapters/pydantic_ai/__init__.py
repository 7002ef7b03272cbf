"""Drives an agent of Pydantic AI."""
