"""An application around an agent. Its own code takes the human's answers to the agent."""
