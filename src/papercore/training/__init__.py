"""How an update is made: the `Stepper`, and on a GPU its graphs and streams."""

__all__: list[str] = []
