"""One adapter for each framework. No other code drives or patches a framework."""
