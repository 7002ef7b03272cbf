"""The path under which dialects were told to import `has_keys`."""

from simhuman.dialects.payloads import has_keys

__all__ = ["has_keys"]
