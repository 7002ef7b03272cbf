"""What an adapter is, and the types that it translates its framework into."""
