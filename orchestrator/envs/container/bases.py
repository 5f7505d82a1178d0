"""Pull the base images that cells name, and inspect what is installed in them.

The findings are stored by image digest, outside the disk budget. So a cell can be resolved, and its stored
result found, long after the image has been removed from the engine.
"""

import platform
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from orchestrator.catalog import references
from orchestrator.catalog.registry import ImageManifest
from orchestrator.catalog.release import platform_tags
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import running
from orchestrator.envs.container.engine import BuildFailed, Engine, ImagePython, recipe
from orchestrator.envs.container.running import NotStarted
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.machine import Image, Interpreter, Target, is_image_file
from orchestrator.model.plain import digest, from_json, to_json
from orchestrator.model.size import MB
from orchestrator.system import folders
from orchestrator.system.watch import Watch

PYTHON_SIZE = 200 * MB


@dataclass(frozen=True)
class Survey:
    """An image's Python and the packages that are installed for it."""

    interpreter: Interpreter
    platforms: tuple[str, ...]
    distributions: dict[str, str]
    needs: dict[str, tuple[str, ...]]
    paths: dict[str, tuple[str, ...]]
    """Each distribution's paths in site-packages, two levels deep."""
    site: str
    prefix: str
    cuda: str | None
    libraries: dict[str, str]
    entrypoint: bool
    """Whether the image's entrypoint runs the command that it is given."""
    bare: bool = False
    """Whether the image has no Python of its own, so that cuda.Dockerfile adds one."""

    def start(self, engine: Engine, image: str) -> ImagePython:
        return ImagePython(engine, image, self.interpreter.path, self.entrypoint)


class BaseImages:
    """Look up each image name once, so that a tag which moves during a job has no effect."""

    def __init__(self, cache: Cache, engine: Engine) -> None:
        self._cache = cache
        self.engine = engine
        self._manifests: dict[str, ImageManifest] = {}
        self._surveys: dict[str, Survey] = {}
        self._busy: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def target(self, name: str, watch: Watch) -> Target:
        """Describe an image for the resolver. It is pulled only if it has never been inspected."""
        image = Image(_full_name(name), self._identify(name).digest)
        survey = self.known(image) or self._survey(image, watch)
        image = replace(image, contents=survey.distributions, cuda=survey.cuda, libraries=survey.libraries)
        return Target(survey.interpreter, survey.platforms, image, survey.needs)

    def missing(self, image: Image) -> dict[str, int]:
        """Return the sizes of the layers to pull to run the image or, if it has no digest yet, to inspect it."""
        unseen = not image.digest
        image = replace(image, digest=image.digest or self._identify(image.reference).digest)
        if (unseen and self.known(image)) or self.engine.has(image):
            return {}
        return self._manifest(image).layers or {image.digest: 0}

    def known(self, image: Image) -> Survey | None:
        if image.digest not in self._surveys:
            with suppress(OSError, ValueError):
                self._surveys[image.digest] = from_json(Survey, self._file(image).read_text())
        return self._surveys.get(image.digest)

    def survey(self, image: Image, watch: Watch) -> Survey:
        return self.known(image) or self._survey(image, watch)

    def reservation(self, image: Image, *, bare: bool) -> dict[str, int]:
        """Return the sizes of the cache items that `ready` may use or make."""
        sizes = self.engine.reservation(image, partial(self._manifest, image))
        # An engine that keeps the image in the cache adds Python to a copy of it.
        return sizes | ({self._python_item(image): PYTHON_SIZE + sum(sizes.values())} if bare else {})

    def ready(self, image: Image, survey: Survey, watch: Watch) -> str:
        """Return the engine's name for the image, with a Python in it. The caller leases `reservation`."""
        if not survey.bare:
            return self._pulled(image, watch)
        return self._with_python(image, watch)

    def _identify(self, name: str) -> ImageManifest:
        with self._busy[name := _full_name(name)]:
            if name not in self._manifests:
                self._manifests[name] = found = self.engine.identify(name)
                self._manifests.setdefault(found.digest, found)
            return self._manifests[name]

    def _manifest(self, image: Image) -> ImageManifest:
        if known := self._manifests.get(image.digest):
            return known
        if is_image_file(image.reference):
            return self._identify(image.reference)
        return self._identify(str(replace(references.parse(image.reference), tag="", digest=image.digest)))

    def _pulled(self, image: Image, watch: Watch) -> str:
        with self._cache.locked(f"pull-{image.digest[-16:]}", watch):
            return self.engine.pulled(image, partial(self._manifest, image), watch)

    def _survey(self, image: Image, watch: Watch) -> Survey:
        with self._cache.locked(f"survey-{image.digest[-16:]}", watch):
            if known := self.known(image):
                return known
            with self._cache.lease(self.reservation(image, bare=False), watch):
                if found := _inspect_python(self.engine, self._pulled(image, watch), watch):
                    return self._keep(image, found)
            with self._cache.lease(self.reservation(image, bare=True), watch):
                name = self._with_python(image, watch)
                return self.known(image) or self._survey_added(image, name, watch)

    def _with_python(self, image: Image, watch: Watch) -> str:
        item = self._python_item(image)
        name = self.engine.name_of(item)
        with self._cache.locked(item, watch):
            if not self.engine.is_built(item):
                base = self._pulled(image, watch)
                watch.say(f"adding Python to {image.reference}")
                try:
                    self.engine.add_python(item, base, watch)
                except BuildFailed as error:
                    if "\nfirstbad: no package manager\n" in error.log:
                        raise _no_python(image) from None
                    raise
                # Each time, as the distribution may have updated its Python since.
                self._survey_added(image, name, watch)
                self.engine.keep(item, base, list(self.reservation(image, bare=False)))
        return name

    def _survey_added(self, image: Image, name: str, watch: Watch) -> Survey:
        if found := _inspect_python(self.engine, name, watch):
            return self._keep(image, replace(found, bare=True))
        raise _no_python(image)

    def _keep(self, image: Image, survey: Survey) -> Survey:
        folders.replace_file(self._file(image), to_json(survey).encode())
        self._surveys[image.digest] = survey
        return survey

    def _file(self, image: Image) -> Path:
        return (
            self._cache.folder
            / "surveys"
            / f"{digest(image.digest, platform.machine(), scripts_hash())[:32]}.json"
        )

    def _python_item(self, image: Image) -> str:
        return self.engine.item(image.digest, scripts_hash())


@cache
def scripts_hash() -> str:
    """Hash our scripts and Dockerfiles, so that nothing made by other versions of them is reused."""
    files = (*sorted(running.SCRIPTS), recipe("layer"), recipe("cuda"))
    return digest([file.read_text() for file in files])


def _full_name(name: str) -> str:
    return name if is_image_file(name) else str(references.parse(name))


def _inspect_python(engine: Engine, image: str, watch: Watch) -> Survey | None:
    """Return the survey of an image, or None if it has no Python that runs."""
    watch.say("looking into the image")
    for entrypoint in (True, False) if engine.may_have_entrypoint(image) else (False,):
        for python in ("python", "python3"):
            try:
                facts = running.ask(ImagePython(engine, image, python, entrypoint), (), watch)
            except NotStarted as error:
                if error.slow and not entrypoint:
                    raise
                if error.slow:
                    break
            else:
                return _survey_of(facts, entrypoint=entrypoint)
    return None


def _survey_of(facts: dict[str, Any], *, entrypoint: bool) -> Survey:
    if not facts["path"]:
        raise Trouble("The image's Python does not know its own path.")
    return Survey(
        interpreter=Interpreter(facts["path"], facts["version"].rstrip("+"), facts["build"]),
        platforms=platform_tags(facts["machine"], facts["glibc"]),
        needs={name: tuple(lines) for name, lines in facts["needs"].items()},
        paths={name: tuple(paths) for name, paths in facts["paths"].items()},
        entrypoint=entrypoint,
        **{name: facts[name] for name in ("distributions", "site", "prefix", "cuda", "libraries")},
    )


def _no_python(image: Image) -> Unmet:
    return Unmet(
        f"{image.reference} has no Python 3.7 or later on its PATH that you may run, and neither apt-get nor "
        "dnf could add one. Use an image with Python."
    )
