"""Recordings of a conversation's model calls and of the user's words, and their playback with no network or key."""
