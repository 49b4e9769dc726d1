"""Downloads in the background, while the queue trains the runs that need none."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence

from papercore.store.config import RunConfig

Fetches = dict[str, Callable[[], object]]


class Fetching:
    def __init__(self, configs: Sequence[RunConfig]) -> None:
        groups: dict[tuple[str, ...], tuple[Fetches, list[RunConfig]]] = {}
        for config in configs:
            if fetches := config.fetches():
                groups.setdefault(tuple(fetches), (fetches, []))[1].append(config)
        self.held = {config.id for _, waiting in groups.values() for config in waiting}
        self._ended: queue.SimpleQueue[tuple[list[RunConfig], str]] = queue.SimpleQueue()
        for group in groups.values():  # side by side, so that a slow host delays only its own
            threading.Thread(target=self._fetch, args=group, daemon=True).start()

    def _fetch(self, fetches: Fetches, configs: list[RunConfig]) -> None:
        try:
            for fetch in fetches.values():
                fetch()
        except Exception as error:  # or the queue would wait for ever
            self._ended.put((configs, str(error) or type(error).__name__))
        else:
            self._ended.put((configs, ""))

    def ended(self) -> Iterator[tuple[list[RunConfig], str]]:
        """The runs whose downloads have ended since the last call, and what went wrong, if so."""
        while not self._ended.empty():
            yield self._ended.get()
