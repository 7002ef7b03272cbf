"""Valid arguments for a JSON Schema: plain ones, telling ones and drawn ones."""
