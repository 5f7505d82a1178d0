"""Fetch, build and open the container environments of one host.

The modules that do the work are imported when a cell first needs an image, so that other runs start sooner.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import leftovers
from orchestrator.envs.environment import Environment
from orchestrator.envs.pool import Pool
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Gpu, Target
from orchestrator.model.size import KB
from orchestrator.system import folders
from orchestrator.system.watch import Watch

if TYPE_CHECKING:
    from orchestrator.envs.container.bases import BaseImages
    from orchestrator.envs.container.layering import Layering


def renumbered(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs as a container sees them, numbered from 0."""
    return [replace(gpu, id=str(number), uuid=gpu.device) for number, gpu in enumerate(gpus)]


class Containers:
    """Manage one host's images and containers. The engine is contacted only when a cell needs it."""

    def __init__(self, cache: Cache, catalog: Catalog) -> None:
        self._cache = cache
        self._base_images: BaseImages | None = None
        self._pool = Pool(cache, catalog)
        self._mutex = threading.Lock()

    def target(self, image: str, watch: Watch) -> Target:
        return self._bases().target(image, watch)

    def missing(self, lock: Lock) -> dict[str, int]:
        from orchestrator.envs.container.layering import layered_item

        assert lock.image
        bases = self._bases()
        if lock.distributions and self._cache.has(layered_item(lock)):
            return {}
        return bases.missing(lock.image) | self._pool.missing(lock)

    def fetch(self, lock: Lock, watch: Watch) -> None:
        assert lock.image
        if lock.is_unseen:
            self.target(lock.image.reference, watch)
            return
        layering = self._layering(lock, watch)
        with self._cache.lease(layering.reservation(lock), watch) as lease:
            layering.unpack_wheels(lock, lease.scratch)

    def is_at_hand(self, lock: Lock) -> bool:
        """Return whether the lock's container can be opened without a pull."""
        assert lock.image
        return not self._bases().missing(lock.image)

    @contextmanager
    def opened(self, lock: Lock, watch: Watch) -> Iterator[Environment]:
        from orchestrator.envs.container.container import Container

        layering = self._layering(lock, watch)
        own = f"envs/{lock.digest[:16]}", 100 * KB
        with self._cache.lease(layering.reservation(lock), watch, own=own) as lease:
            assert lease.own
            start = layering.survey.start(layering.ready(lock, lease.scratch))
            (folder := self._cache.folder / lease.own).mkdir(exist_ok=True)
            try:
                yield Container(
                    folder, start, Path(layering.survey.prefix, "bin"), layering.paths(lock), watch
                )
            finally:
                self._cache.record(lease.own, folders.disk_use(folder))

    def close(self) -> None:
        if self._base_images:
            with suppress(Trouble, Unmet):
                leftovers.sweep(self._cache.folder)

    def _layering(self, lock: Lock, watch: Watch) -> "Layering":
        from orchestrator.envs.container.layering import Layering

        assert lock.image
        bases = self._bases()
        return Layering(self._cache, bases, self._pool, lock.image, bases.survey(lock.image, watch), watch)

    def _bases(self) -> "BaseImages":
        """Return the base images. The first call removes what killed commands left, or reports a missing engine."""
        from orchestrator.envs.container.bases import BaseImages

        with self._mutex:
            if not self._base_images:
                leftovers.sweep(self._cache.folder)
                self._base_images = BaseImages(self._cache)
            return self._base_images
