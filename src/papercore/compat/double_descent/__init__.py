"""Released names of `papercore.double_descent`."""

__all__: list[str] = []
