"""Only keeps `payloads` importable from here."""
