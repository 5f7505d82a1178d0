"""Define what firstbad asks of a container engine. `docker` and `apptainer` each implement it.

An engine names an image that is ready to run by a string of its own choosing, which others only pass on.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from orchestrator.catalog.registry import ImageManifest
from orchestrator.model.errors import Trouble
from orchestrator.model.machine import Gpu, Image
from orchestrator.system import folders
from orchestrator.system.watch import Watch

APPTAINER = "Apptainer"
CONTROL = "/firstbad"
"""Our scripts are mounted at this path in the container."""

Output = Callable[[int, bytes], None]
"""Such a function takes a stream's number and a chunk of what was printed on it."""


@dataclass(frozen=True)
class EngineInfo:
    name: str
    version: str
    gpu_problem: str | None = None
    """If the engine cannot give a container a GPU, this says what to do about it."""


@dataclass(frozen=True)
class ImagePython:
    """How to start the Python in an image."""

    engine: "Engine"
    image: str
    python: str
    entrypoint: bool
    """If true, Python starts through the entrypoint. NGC's sets up the driver's forward compatibility."""

    @property
    def argv(self) -> list[str]:
        return [self.python, "-I", "-S", f"{CONTROL}/start.py"]


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    folder: Path
    scratch: Path
    """The folder that is mounted for writing. If firstbad is killed, it is removed with the container."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables are passed in a file, so that the engine never sees a secret."""
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    programs: Sequence[Path] = ()
    """Folders to add to the image's PATH."""
    gpus: Sequence[Gpu] = ()
    network: bool = False
    is_probe: bool = False


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    read_only: bool


@dataclass(frozen=True)
class ContainerSpec:
    """The description of one container. Its only process is `start.py`, which finds the command in `control`."""

    start: ImagePython
    command: Command
    control: Path
    mounts: Sequence[Mount]

    @property
    def has_begun(self) -> bool:
        """Return whether `start.py` has taken the command."""
        return not (self.control / "order.json").exists()


@dataclass(frozen=True)
class Layer:
    """The files of a lock's distributions, and where they go in the image."""

    python: str
    site: str
    prefix: str
    files: Mapping[str, Path | bytes]
    """A path starts with `site/` or `prefix/`, and maps to a file or to the bytes of an executable."""
    kept: Sequence[str]
    """The distributions of the image that must stay exactly as they are."""
    added: Sequence[str]

    @property
    def plan(self) -> dict[str, object]:
        """Return the instructions for `scripts/layer.py`."""
        sources = [
            self.site + path.removeprefix("site")
            for path in self.files
            if path.startswith("site/") and path.endswith(".py")
        ]
        return {"kept": list(self.kept), "added": list(self.added), "sources": sources}


class BuildFailed(Trouble):
    def __init__(self, error: str, log: str) -> None:
        last = [
            line for line in log.splitlines() if line.strip() and not line.startswith((" ---", "Removing"))
        ]
        super().__init__(f"Building the image failed: {' '.join(last[-2:])[-300:]} ({error[-100:]}).", log)


def recipe(name: str) -> Path:
    return folders.shipped("Dockerfiles") / f"{name}.Dockerfile"


class Engine(Protocol):
    @property
    def keeps_images_in_cache(self) -> bool:
        """Return True if images are files in the cache. A layer then needs its base, and hosts can share both."""

    @property
    def fences_gpus(self) -> bool:
        """Return True if a container has only the GPUs that it was given. Otherwise it has all, as a venv does."""

    def describe(self) -> EngineInfo:
        """Describe the engine. Raise Unmet, saying what to do, if it cannot be used."""

    def identify(self, name: str) -> ImageManifest:
        """Return the manifest that an image's name refers to now."""

    def has(self, image: Image) -> bool:
        """Return whether the image can run without a pull."""

    def reservation(self, image: Image, manifest: Callable[[], ImageManifest]) -> dict[str, int]:
        """Return the sizes of the cache items that `pulled` may use or make."""

    def pulled(self, image: Image, manifest: Callable[[], ImageManifest], watch: Watch) -> str:
        """Pull the image unless it is here, and return the engine's name for it."""

    def may_have_entrypoint(self, name: str) -> bool: ...

    def item(self, *parts: object) -> str:
        """Return the name in the cache of the image that is built from these parts."""

    def name_of(self, item: str) -> str:
        """Return the engine's name for an image that it has built."""

    def is_built(self, item: str) -> bool: ...

    def add_python(self, item: str, base: str, watch: Watch) -> None:
        """Build an image as `cuda.Dockerfile` says. The caller leases the item, checks it and calls `keep`."""

    def add_layer(self, item: str, base: str, layer: Layer, watch: Watch) -> str:
        """Build an image with the layer on it, and return what `scripts/layer.py` printed."""

    def keep(self, item: str, base: str, links: Sequence[str]) -> None:
        """Record a built image in the cache."""

    def run(self, request: ContainerSpec, output: Output, is_overdue: Callable[[], bool]) -> bool:
        """Run a container until it ends or `is_overdue`. Return whether the engine saw it run out of memory."""

    def enter(self, request: ContainerSpec, output: Output) -> None:
        """Run a container with our standard input, and on the user's terminal if there is one."""

    def sweep(self) -> None:
        """Remove what killed commands have left."""
