"""What the user declares: the agent, its gates, the scenarios and the options of a run."""
