"""Property-based search: stand-ins play the agent's model and the human, through the same loop and checks."""
