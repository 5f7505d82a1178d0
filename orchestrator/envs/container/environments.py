"""Fetch, build and open the container environments of one host.

The modules that do the work are imported when a cell first needs an image, so that other runs start sooner.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.catalog.releases import Catalog
from orchestrator.envs import ownership
from orchestrator.envs.cache import Cache
from orchestrator.envs.environment import Environment
from orchestrator.envs.pool import Pool
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Image, Target, is_image_file
from orchestrator.model.size import KB
from orchestrator.system import folders
from orchestrator.system.watch import Watch

if TYPE_CHECKING:
    from orchestrator.envs.container.bases import BaseImages
    from orchestrator.envs.container.engine import EngineInfo
    from orchestrator.envs.container.layering import Layering


class Containers:
    """Manage one host's images and containers. An engine is chosen and contacted only when a cell needs it."""

    def __init__(self, cache: Cache, catalog: Catalog, engine: str | None, *, gpus: bool) -> None:
        """`engine` names the engine to use. `gpus` says whether the host has any, which may decide otherwise."""
        self._cache, self._named, self._has_gpus = cache, engine, gpus
        self._base_images: dict[str | None, BaseImages] = {}
        self._pool = Pool(cache, catalog)
        self._mutex = threading.Lock()

    def describe(self) -> "EngineInfo":
        """Describe the host's engine. Raise Unmet, saying what to do, if it has none."""
        from orchestrator.envs.container.choosing import choose

        return choose(self._cache, self._named, gpus=self._has_gpus)[1]

    def fences_gpus(self, image: Image) -> bool:
        return self._bases(image.reference).engine.fences_gpus

    def target(self, image: str, watch: Watch) -> Target:
        return self._bases(image).target(image, watch)

    def missing(self, lock: Lock) -> dict[str, int]:
        from orchestrator.envs.container.layering import layered_item

        assert lock.image
        bases = self._bases(lock.image.reference)
        if lock.distributions and self._cache.has(layered_item(bases.engine, lock)):
            return {}
        return bases.missing(lock.image) | self._pool.missing(lock)

    def fetch(self, lock: Lock, watch: Watch) -> None:
        assert lock.image
        if lock.is_unseen:
            self.target(lock.image.reference, watch)
            return
        layering = self._layering(lock, watch)
        with self._cache.lease(layering.reservation(lock), watch) as lease:
            if layering.engine.keeps_images_in_cache:
                layering.ready(lock, lease.scratch)  # for the nodes that share the cache and have no internet
            else:
                layering.unpack_wheels(lock, lease.scratch)

    def is_at_hand(self, lock: Lock) -> bool:
        """Return whether the lock's container can be opened without a pull."""
        assert lock.image
        return not self._bases(lock.image.reference).missing(lock.image)

    @contextmanager
    def opened(self, lock: Lock, watch: Watch) -> Iterator[Environment]:
        from orchestrator.envs.container.running import Container

        layering = self._layering(lock, watch)
        own = f"envs/{lock.digest[:16]}", 100 * KB
        with self._cache.lease(layering.reservation(lock), watch, own=own) as lease:
            assert lease.own
            start = layering.ready(lock, lease.scratch)
            ownership.claim(folder := self._cache.folder / lease.own)
            try:
                yield Container(
                    folder,
                    start,
                    Path(layering.survey.prefix, "bin"),
                    layering.paths(lock),
                    layering.pool.projects(lock),
                    watch,
                    layering.overlaps(lock),
                )
            finally:
                self._cache.record(lease.own, folders.disk_use(folder))

    def close(self) -> None:
        for bases in self._base_images.values():
            with suppress(Trouble, Unmet):
                bases.engine.sweep()

    def _layering(self, lock: Lock, watch: Watch) -> "Layering":
        from orchestrator.envs.container.layering import Layering

        assert lock.image
        bases = self._bases(lock.image.reference)
        return Layering(self._cache, bases, self._pool, lock.image, bases.survey(lock.image, watch), watch)

    def _bases(self, image: str) -> "BaseImages":
        """Return the base images of this image's engine. The first call removes what killed commands left."""
        from orchestrator.envs.container.bases import BaseImages
        from orchestrator.envs.container.choosing import choose

        named = "apptainer" if is_image_file(image) else self._named
        with self._mutex:
            if named not in self._base_images:
                engine, _ = choose(self._cache, named, gpus=self._has_gpus)
                engine.sweep()
                self._base_images[named] = BaseImages(self._cache, engine)
            return self._base_images[named]
