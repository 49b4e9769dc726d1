"""How a run shows in frames, legends and captions."""

from typing import Any

from papercore.data.settings import Settings


class Labels(Settings):
    """A part of every `RunConfig`."""

    def slug(self) -> str:
        raise NotImplementedError

    def data_name(self) -> str:
        """The task or data set, with which every slug starts."""
        return self.slug().partition("-")[0]

    def title(self) -> str:
        """The task or data set, as figures name it."""
        return self.data_name()

    def label(self) -> str:
        """Its entry in a legend: the `variant` of a frame."""
        return self.slug()

    def sizes(self) -> dict[str, Any]:
        """For the line under a figure: values by phrase, as in `{"depth {}": 5}`."""
        return {}

    def columns(self) -> dict[str, Any]:
        """Its settings, as a frame has them."""
        return self.model_dump()

    def rows_due(self) -> list[dict[str, Any]]:
        """The rows that it logs unless it diverges, with `None` for each measured value."""
        return []

    def row_count(self) -> int:
        """The fewest lines of metrics that it has when it is done."""
        return len(self.rows_due())

    def frame_rows(self, rows: list[dict[str, Any]], facts: dict[str, Any]) -> list[dict[str, Any]]:
        """The logged rows, with whatever follows from them that a frame should have."""
        return rows
