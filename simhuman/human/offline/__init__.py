"""The persona that answers from its facts, with no model."""
