"""The persona and the judge as played by a language model, and the probe that tests such a model."""
