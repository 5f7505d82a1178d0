"""Offer containers through the same interface as venvs."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import leftovers, running
from orchestrator.envs.container.bases import BaseImages
from orchestrator.envs.container.layering import Layering, layered_item
from orchestrator.envs.container.running import Command, ImagePython
from orchestrator.envs.environment import Invocation
from orchestrator.envs.pool import Pool
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Gpu, Target
from orchestrator.model.size import KB
from orchestrator.system import folders, inherit
from orchestrator.system.process import ExitStatus, Stop
from orchestrator.system.watch import Watch


def renumbered(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs as a container sees them, numbered from 0."""
    return [replace(gpu, id=str(number), uuid=gpu.device) for number, gpu in enumerate(gpus)]


class Containers:
    """Manage one host's images and containers. The engine is contacted only when a cell needs it."""

    def __init__(self, cache: Cache, catalog: Catalog) -> None:
        self._cache = cache
        self._bases = BaseImages(cache)
        self._pool = Pool(cache, catalog)
        self._swept = False
        self._mutex = threading.Lock()

    def target(self, image: str, watch: Watch) -> Target:
        self._sweep_once()
        return self._bases.target(image, watch)

    def missing(self, lock: Lock) -> dict[str, int]:
        assert lock.image
        self._sweep_once()
        if lock.distributions and self._cache.has(layered_item(lock)):
            return {}
        return self._bases.missing(lock.image) | self._pool.missing(lock)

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
        return not self._bases.missing(lock.image)

    @contextmanager
    def opened(self, lock: Lock, watch: Watch) -> Iterator["Container"]:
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
        if self._swept:
            with suppress(Trouble, Unmet):
                leftovers.sweep(self._cache.folder)

    def _layering(self, lock: Lock, watch: Watch) -> Layering:
        assert lock.image
        self._sweep_once()
        survey = self._bases.survey(lock.image, watch)
        return Layering(self._cache, self._bases, self._pool, lock.image, survey, watch)

    def _sweep_once(self) -> None:
        """Remove what killed commands left. This also reports a missing engine before a registry is asked."""
        with self._mutex:
            if not self._swept:
                leftovers.sweep(self._cache.folder)
                self._swept = True


@dataclass(frozen=True)
class Container:
    """Run each command in a new container of one image."""

    folder: Path
    start: ImagePython
    programs: Path
    paths: Mapping[str, Sequence[str]]
    watch: Watch

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> ExitStatus:
        return running.run(
            self.start, self._command(invocation), lambda _, chunk: output(chunk), stop, self.watch
        )

    def enter(self, invocation: Invocation) -> int:
        def show(stream: int, chunk: bytes) -> None:
            while chunk:
                chunk = chunk[os.write(stream, chunk) :]

        ended = running.run(self.start, self._command(invocation), show, None, self.watch)
        return -ended.signal if ended.signal else ended.code or 0

    def owner(self, path: str) -> str | None:
        parts = path.split("/")
        wanted = {parts[0], "/".join(parts[:2])}
        return next((name for name, paths in reversed(list(self.paths.items())) if wanted & set(paths)), None)

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        return running.ask(self.start, patterns, self.watch) if patterns else {}

    def settle(self) -> bool:
        """Return True, because a probe's edits are discarded with its container."""
        return True

    def _command(self, invocation: Invocation) -> Command:
        # The image does not know our user, and torch.compile asks for a name.
        names = {"USER": "firstbad", **inherit.inherited(*inherit.IDENTITY, "TZ")}
        scratch = invocation.scratch
        return Command(
            invocation.argv,
            scratch / "work",
            scratch,
            {**names, **invocation.variables},
            read=invocation.outside,
            write=[self.folder],
            programs=[self.programs],
            gpus=invocation.gpus,
            network=True,
            is_probe=True,
        )
