"""Released names of `papercore.optimizers`."""

__all__: list[str] = []
