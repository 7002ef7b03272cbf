"""Recordings of every model call in a conversation, and their playback with no network and no key."""
