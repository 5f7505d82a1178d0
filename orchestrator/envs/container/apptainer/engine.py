"""`Apptainer` is the engine whose images are folders in the cache. Its name for an image is the folder's path."""

import platform
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.catalog import references
from orchestrator.catalog.registry import ImageManifest, Repository
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.apptainer import images, overlays, program, starting
from orchestrator.envs.container.engine import APPTAINER, EngineInfo, ImagePython, Layer, Output, Request
from orchestrator.model.errors import Trouble
from orchestrator.model.events import Stage
from orchestrator.model.machine import Image, is_image_file
from orchestrator.model.plain import digest
from orchestrator.model.size import show_size
from orchestrator.system import folders
from orchestrator.system.watch import Watch

PEAK = 4
"""A pull needs about this many times its download on disk: the layers, the unpacked image and the SIF file."""


class Apptainer:
    keeps_images_in_cache = True
    fences_gpus = False

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._mounted: set[Path] = set()

    def describe(self) -> EngineInfo:
        version = program.version()
        program.check_permission()
        return EngineInfo(APPTAINER, version)

    def identify(self, name: str) -> ImageManifest:
        if is_image_file(name):
            return ImageManifest(images.file_digest(Path(name), self._cache.folder / "surveys"))
        reference = references.parse(name)
        return Repository(reference).manifest(reference.digest or reference.tag or "latest")

    def has(self, image: Image) -> bool:
        return self._cache.has(_pulled_item(image))

    def reservation(self, image: Image, manifest: Callable[[], ImageManifest]) -> dict[str, int]:
        name = _pulled_item(image)
        if item := self._cache.item(name):
            return {name: item.size}
        size = sum(manifest().layers.values())
        if is_image_file(image.reference) and not images.has_fuse():
            size = Path(image.reference).stat().st_size
        return {name: PEAK * size}

    def pulled(self, image: Image, manifest: Callable[[], ImageManifest], watch: Watch) -> str:
        item = _pulled_item(image)
        folder = self._cache.folder / item
        if not self._cache.has(item):
            self._cache.make(item)
        if is_image_file(image.reference) and not (folder / images.UNPACKED).exists():
            self._link(image, folder)
        elif not images.root_of(folder):
            reference, size = references.parse(image.reference), sum(manifest().layers.values())
            watch.say(f"pulling {reference}, {show_size(size)}", Stage.PULLING)
            images.pull(reference, image.digest, folder, watch)
        if self._unpack_if_needed(folder, image.reference, watch) or not self._cache.has(item):
            self._cache.record(item, folders.disk_use(folder))
        return str(folder)

    def may_have_entrypoint(self, name: str) -> bool:
        """Return True, because every image has a run script. One from a registry runs its entrypoint, if any."""
        return True

    def item(self, *parts: object) -> str:
        return f"overlays/{digest(platform.machine(), parts)[:24]}"

    def name_of(self, item: str) -> str:
        return str(self._cache.folder / item)

    def is_built(self, item: str) -> bool:
        return self._cache.has(item)

    def add_python(self, item: str, base: str, watch: Watch) -> None:
        root = images.root_of(Path(base))
        assert root
        images.add_python(root, self._cache.make(item), watch)

    def add_layer(self, item: str, base: str, layer: Layer, watch: Watch) -> str:
        start = ImagePython(self, base, layer.python, entrypoint=False)
        return overlays.build(self._cache.make(item), start, layer, watch)

    def keep(self, item: str, base: str, links: Sequence[str]) -> None:
        self._cache.record(item, folders.disk_use(self._cache.folder / item), links)

    def run(self, request: Request, output: Output, is_overdue: Callable[[], bool]) -> bool:
        starting.run(request, output, is_overdue)
        return False

    def enter(self, request: Request, output: Output) -> None:
        starting.enter(request, output)

    def sweep(self) -> None:
        """Do nothing. A container is a child process, and ends with firstbad."""

    def _link(self, image: Image, folder: Path) -> None:
        """Point the folder at the user's file, which may have moved since the last command."""
        if self.identify(image.reference).digest != image.digest:
            raise Trouble(
                f"{image.reference} is no longer the file that the lock names. Run the command again."
            )
        link, file = folder / images.PACKED, Path(image.reference).resolve()
        if link.resolve() != file:
            (draft := folder / "link").unlink(missing_ok=True)
            draft.symlink_to(file)
            draft.replace(link)

    def _unpack_if_needed(self, folder: Path, name: str, watch: Watch) -> bool:
        if folder in self._mounted or (folder / images.UNPACKED).exists():
            return False
        if images.mounts(folder, watch):
            self._mounted.add(folder)
            return False
        watch.say(f"unpacking {name}, because this host cannot mount it")
        images.unpack(folder, watch)
        return True


def _pulled_item(image: Image) -> str:
    return f"pulls/{digest(image.digest, platform.machine())[:24]}"
