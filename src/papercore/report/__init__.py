"""Plot style, statistics and claims, shared by the studies."""

__all__: list[str] = []
