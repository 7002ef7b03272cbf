"""Works out how to say yes and no to a pause that no dialect knows, from its words and from the code that reads it."""
