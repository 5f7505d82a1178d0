"""Announce large downloads, and ask before very large ones."""

import threading
from collections.abc import Callable, Mapping

from orchestrator.model.errors import Declined
from orchestrator.model.events import Note
from orchestrator.model.size import GB, MB, show_size
from orchestrator.runner.settings import Settings

LARGE = 100 * MB
ASK_ABOVE = GB
_CUDA_LIBRARIES = ("wheels/nvidia-", "wheels/triton-", "wheels/cuda-")
_CPU_BUILD = (
    "{} of that is CUDA libraries, and there is no GPU here. "
    'To do without them, add --cuda cpu; or in a matrix, the axis cuda = ["cpu"].'
)


class Downloads:
    def __init__(self, settings: Settings, has_gpu: Callable[[], bool] = lambda: True) -> None:
        self._settings, self._has_gpu = settings, has_gpu
        self._told_of_cpu_build = False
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
            cuda = sum(size for name, size in missing.items() if name.startswith(_CUDA_LIBRARIES))
            if (
                cuda >= LARGE
                and not self._told_of_cpu_build
                and "wheels/torch-" in "".join(missing)
                and not self._has_gpu()
            ):
                self._told_of_cpu_build = True
                self._settings.listener(Note(_CPU_BUILD.format(show_size(cuda))))
            total = sum(self._announced.values())
            if self._agreed is None and total > ASK_ABOVE:
                self._agreed = self._settings.confirm(total)
            if self._agreed is False:
                raise Declined(f"Stopped before downloading {show_size(total)}.")
