"""`simhuman init` and `from-thread`: they look at an agent, and write a suite for it."""
