"""An image that holds exactly one lock."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.envs.cache import Cache
from orchestrator.envs.container import building, leftovers, running
from orchestrator.envs.container.bases import Bases, Survey, tools
from orchestrator.envs.container.packages import SHEBANG, Packages, item_name
from orchestrator.envs.pool import AT_ONCE, UNPACKED
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Image
from orchestrator.model.size import MB, show_size
from orchestrator.system.watch import Watch


def layered_item(lock: Lock) -> str:
    return leftovers.image_item(lock.digest, tools())


@dataclass(frozen=True)
class Layering:
    cache: Cache
    bases: Bases
    packages: Packages
    image: Image
    survey: Survey
    watch: Watch

    def reservation(self, lock: Lock) -> dict[str, int]:
        """All that `ready` may use or make. One lease holds it, as a second could wait for room for ever."""
        built = self.cache.has(layered_item(lock))
        missing = {} if built else self.packages.missing(lock)
        sizes = {
            name: item.size if (item := self.cache.item(name)) else int(missing.get(name, 0) * UNPACKED)
            for name in (item_name(dist, lock) for dist in lock.distributions)
        }
        stages = [one for one in ([lock] if built else [lock, _without_builds(lock)]) if one.distributions]
        images = {layered_item(one): sum(sizes.values()) for one in stages}
        return sizes | images | self.bases.reservation(self.image, self.survey)

    def ready(self, lock: Lock, scratch: Path) -> str:
        """The engine's name for the image."""
        if not lock.distributions:
            return self._base(lock)
        item = layered_item(lock)
        with self.cache.locked(item, self.watch):
            if not building.is_built(self.cache, item):
                base = self._base(lock)
                self.unpack_wheels(lock, scratch)
                self._build_sources(lock, base, scratch)
                self._layer(lock, item, base)
        return leftovers.tag(self.cache.folder, item)

    def unpack_wheels(self, lock: Lock, scratch: Path) -> None:
        missing = self.packages.missing(lock)
        sizes = {
            dist: missing[name]
            for dist in lock.distributions
            if dist.kind == "wheel" and (name := item_name(dist, lock)) in missing
        }
        if wanted := sorted(sizes, key=sizes.__getitem__, reverse=True):
            more, size = f" and {len(wanted) - 1} more" * (len(wanted) > 1), sum(sizes.values())
            self.watch.say(
                f"downloading {wanted[0].name} {wanted[0].version}{more}"
                + f", {show_size(size)}" * (size >= MB),
                Stage.DOWNLOADING,
            )
            with ThreadPoolExecutor(AT_ONCE) as threads:
                list(
                    threads.map(lambda dist: self.packages.add(dist, lock, None, scratch, self.watch), wanted)
                )

    def paths(self, lock: Lock) -> dict[str, tuple[str, ...]]:
        """As `Survey.paths`, for a lock whose image is ready."""
        file = self.cache.folder / layered_item(lock) / "paths.json"
        added = json.loads(file.read_text()) if lock.distributions else {}
        return self.survey.paths | {name: tuple(paths) for name, paths in added.items()}

    def _base(self, lock: Lock) -> str:
        base = self.bases.ready(self.image, self.survey, self.watch)
        if self.bases.survey(self.image, self.watch).interpreter.build != lock.python_build:
            raise Trouble(
                f"The Python that {self.image.reference} installs has changed. Run the command again."
            )
        return base

    def _build_sources(self, lock: Lock, base: str, scratch: Path) -> None:
        for dist in sorted(lock.distributions, key=lambda dist: dist.name in lock.builds):
            if not self.cache.has(item_name(dist, lock)):
                builder = self.ready(_without_builds(lock), scratch) if dist.name in lock.builds else base
                self.watch.say(
                    f"building {dist.name} {dist.version} in {self.image.reference}", Stage.BUILDING
                )
                self.packages.add(dist, lock, self.survey.start(builder), scratch, self.watch)

    def _layer(self, lock: Lock, item: str, base: str) -> None:
        self.watch.say(f"layering the packages on {self.image.reference}")
        python = self.survey.interpreter.path
        files = {dist.name: dict(self.packages.files(dist, lock)) for dist in lock.distributions}
        in_site = {
            name: [path.removeprefix("site/") for path in paths if path.startswith("site/")]
            for name, paths in files.items()
        }
        plan = {
            "kept": list(self.image.torch_family),
            "added": list(files),
            "sources": [
                f"{self.survey.site}/{one}"
                for paths in in_site.values()
                for one in paths
                if one.endswith(".py")
            ],
        }
        context: dict[str, Path | bytes | None] = {"site": None, "prefix": None}
        context |= {f"firstbad/{script.name}": script for script in running.SCRIPTS}
        context["firstbad/plan.json"] = json.dumps(plan).encode()
        for paths in files.values():
            context |= {
                path: _for_python(file, python) if path.startswith("prefix/bin/") else file
                for path, file in paths.items()
            }
        arguments = {"BASE": base, "PYTHON": python, "SITE": self.survey.site, "PREFIX": self.survey.prefix}
        try:
            _verify(
                lock, building.build(self.cache, item, "layer", arguments, context, self.watch, network=False)
            )
        except BaseException as error:
            self.cache.discard(item)
            if isinstance(error, building.BuildFailed) and (
                found := re.search(r"firstbad: touched (.*)", error.log)
            ):
                name, path = json.loads(found[1])
                shippers = (
                    one for one, paths in in_site.items() if {path, f"{path}/__init__.py"} & set(paths)
                )
                raise Uninstallable(
                    f"Installing {next(shippers, 'the packages')} would change {path}, which is part of the "
                    f"image's own {name} {self.image.contents[name]}. That is never replaced.",
                    error.log,
                ) from None
            raise
        levels = {
            name: sorted({"/".join(one.split("/")[:2]) for one in paths}) for name, paths in in_site.items()
        }
        (self.cache.folder / item / "paths.json").write_text(json.dumps(levels))
        building.keep(self.cache, item, base, list(self.bases.reservation(self.image, self.survey)))


def _without_builds(lock: Lock) -> Lock:
    """What the packages that are built against torch are built in."""
    return replace(
        lock, distributions=tuple(one for one in lock.distributions if one.name not in lock.builds)
    )


def _for_python(script: Path, python: str) -> Path | bytes:
    with script.open("rb") as file:
        return f"#!{python}\n".encode() + file.read() if file.read(len(SHEBANG)) == SHEBANG else script


def _verify(lock: Lock, log: str) -> None:
    listed = re.search(r"firstbad: holds (\{.*\})", log)
    lock.check(json.loads(listed[1]) if listed else {}, "the image")
