"""A crowd: draws users from a persona, holds a conversation with each, and shrinks those who fail."""
