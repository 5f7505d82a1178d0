"""`Docker`, the engine whose images live in a daemon. The cache holds only a record of those that we build."""

import json
from collections.abc import Callable, Sequence

from orchestrator.catalog import references
from orchestrator.catalog.registry import ImageManifest
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.docker import containers, images, leftovers
from orchestrator.envs.container.engine import ContainerSpec, EngineInfo, Layer, Output
from orchestrator.envs.container.running import SCRIPTS
from orchestrator.model.machine import Image
from orchestrator.system import engine
from orchestrator.system.watch import Watch


class Docker:
    keeps_images_in_cache = False
    fences_gpus = True

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def describe(self) -> EngineInfo:
        with engine.connected() as api:
            return containers.describe(api)

    def identify(self, name: str) -> ImageManifest:
        return images.identify(references.parse(name))

    def has(self, image: Image) -> bool:
        return bool(images.present(references.parse(image.reference), image.digest))

    def reservation(self, image: Image, manifest: Callable[[], ImageManifest]) -> dict[str, int]:
        return {}

    def pulled(self, image: Image, manifest: Callable[[], ImageManifest], watch: Watch) -> str:
        reference = references.parse(image.reference)
        return images.present(reference, image.digest) or images.pull(reference, manifest(), watch)

    def may_have_entrypoint(self, name: str) -> bool:
        return bool(((images.inspect(name) or {}).get("Config") or {}).get("Entrypoint"))

    def item(self, *parts: object) -> str:
        return leftovers.image_item(*parts)

    def name_of(self, item: str) -> str:
        return leftovers.tag(self._cache.folder, item)

    def is_built(self, item: str) -> bool:
        """Return whether the image is in the cache and still in the engine, where the user may prune it."""
        return self._cache.has(item) and images.inspect(self.name_of(item)) is not None

    def add_python(self, item: str, base: str, watch: Watch) -> None:
        images.build(self._cache, item, "cuda", {"BASE": base}, {}, watch, network=True)

    def add_layer(self, item: str, base: str, layer: Layer, watch: Watch) -> str:
        context: images.Context = {
            "site": None,
            "prefix": None,
            **{f"firstbad/{script.name}": script for script in SCRIPTS},
            "firstbad/plan.json": json.dumps(layer.plan).encode(),
            **layer.files,
        }
        arguments = {"BASE": base, "PYTHON": layer.python, "SITE": layer.site, "PREFIX": layer.prefix}
        return images.build(self._cache, item, "layer", arguments, context, watch, network=False)

    def keep(self, item: str, base: str, links: Sequence[str]) -> None:
        """Record the image with the size that it adds to its base."""
        whole, below = ((images.inspect(name) or {}).get("Size", 0) for name in (self.name_of(item), base))
        self._cache.record(item, max(whole - below, 4096), links)

    def run(self, request: ContainerSpec, output: Output, is_overdue: Callable[[], bool]) -> bool:
        return containers.run(request, output, is_overdue)

    def enter(self, request: ContainerSpec, output: Output) -> None:
        containers.enter(request, output)

    def sweep(self) -> None:
        leftovers.sweep(self._cache.folder)
