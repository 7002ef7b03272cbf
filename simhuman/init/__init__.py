"""`simhuman init`: looks at an agent, and writes its first suite and persona."""
