"""The conditions of production that a search brings in: async, time-outs, restarts, a second user and size."""
