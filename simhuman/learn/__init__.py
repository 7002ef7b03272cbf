"""Works out what a suite would have said of an agent, by running it with the outside blocked."""
