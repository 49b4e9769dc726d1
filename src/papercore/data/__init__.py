"""Readers and writers that the studies share."""

__all__: list[str] = []
