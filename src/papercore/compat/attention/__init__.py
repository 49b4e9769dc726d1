"""Released names of `papercore.attention`."""

__all__: list[str] = []
