"""Only keeps `simhuman.agents.dialects.payloads` importable. The code is in `simhuman.dialects`."""
