"""Announce large downloads, and ask before very large ones."""

import threading
from collections.abc import Mapping

from orchestrator.model.errors import Declined
from orchestrator.model.events import Note
from orchestrator.model.size import GB, MB, show_size
from orchestrator.runner.settings import Settings

LARGE = 100 * MB
ASK_ABOVE = GB


class Downloads:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._announced: dict[str, int] = {}
        self._agreed: bool | None = None
        self._mutex = threading.Lock()

    def announce(self, missing: Mapping[str, int], purpose: str) -> None:
        """Announce these downloads before they start. One that was announced before is not counted again."""
        with self._mutex:
            more = sum(size for name, size in missing.items() if name not in self._announced)
            self._announced.update(missing)
            if more >= LARGE:
                self._settings.listener(Note(f"{show_size(more)} to download for {purpose}."))
            total = sum(self._announced.values())
            if self._agreed is None and total > ASK_ABOVE:
                self._agreed = self._settings.confirm(total)
            if self._agreed is False:
                raise Declined(f"Stopped before downloading {show_size(total)}.")
