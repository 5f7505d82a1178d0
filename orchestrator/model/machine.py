"""A host, and what a lock is resolved for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from orchestrator.model.versions import minor_of

Vendor = Literal["NVIDIA", "AMD"]

TORCH_FAMILY = ("torch", "torchvision", "torchaudio", "torchtext", "triton", "pytorch-triton")
TORCH_BUILD = r"cpu|xpu|cu\d+|rocm[\d.]+"
"""The pattern of a build's name, as in a local version or a folder of the PyTorch index."""


@dataclass(frozen=True)
class Gpu:
    id: str
    """Spelt as `CUDA_VISIBLE_DEVICES` takes it."""
    model: str
    memory: int | None = None
    capability: str | None = None
    """NVIDIA's compute capability, such as `9.0`, or AMD's architecture, such as `gfx942`."""
    uuid: str = ""
    vendor: Vendor = "NVIDIA"

    @property
    def device(self) -> str:
        """Return the name that holds whichever GPUs are visible, if it has one."""
        return self.uuid or self.id

    def is_called(self, name: str) -> bool:
        """Return whether an entry of `CUDA_VISIBLE_DEVICES` means this GPU. It may be the start of a UUID."""
        is_uuid = name.startswith(("GPU-", "MIG-"))
        return name == self.id or (is_uuid and self.uuid.lower().startswith(name.lower()))


def renumbered(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs as a process sees them if no others reach it: numbered from 0."""
    return [replace(gpu, id=str(number), uuid=gpu.device) for number, gpu in enumerate(gpus)]


def architectures(gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """Return what code for these GPUs is compiled for. An old driver does not say, so the model stands for it."""
    return tuple(sorted({gpu.capability or gpu.model for gpu in gpus}))


@dataclass(frozen=True)
class DriverLibrary:
    """Where a host has NVIDIA's libcuda, and whether it works."""

    found: bool = True
    folder: str | None = None
    """None if the system finds the library without LD_LIBRARY_PATH."""
    error: int = 0
    """The driver's code for why it did not start."""
    misnumbered: bool = False
    """Whether CUDA means another GPU by a number than nvidia-smi does."""


@dataclass(frozen=True)
class HostKind:
    """Hosts of one kind are expected to give one result, so results are shared between them."""

    platform: str
    gpu: str | None = None
    driver: str | None = None

    def __str__(self) -> str:
        return f"{self.gpu}, driver {self.driver}" if self.gpu else f"{self.platform}, no GPU"


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: str
    build: str = ""
    """`sys.version`, which tells two builds of one version apart."""

    @property
    def minor(self) -> str:
        return minor_of(self.version)


@dataclass(frozen=True)
class Machine:
    name: str
    kind: HostKind
    platforms: tuple[str, ...]
    """Wheel platform tags, best first."""
    cores: int
    memory: int
    gpus: tuple[Gpu, ...] = ()
    toolkit: str | None = None
    """The version of the system's CUDA toolkit, which is neither the wheel's nor the driver's."""
    compiler: str | None = None
    settings: str = ""
    """A hash of the inherited variables that can change a result."""
    driver_library: DriverLibrary = DriverLibrary()
    unlisted: Vendor | None = None
    """A maker whose driver is in the kernel, but whose tool lists no GPU."""

    @property
    def gpu_vendor(self) -> Vendor | None:
        return self.gpus[0].vendor if self.gpus else None


def is_image_file(reference: str) -> bool:
    """Return whether an image is given as the path of a SIF file, and not by its name in a registry."""
    return reference.lower().endswith(".sif")


@dataclass(frozen=True)
class Image:
    reference: str
    digest: str
    """Empty for an image that has not been pulled and inspected yet."""
    contents: dict[str, str] = field(default_factory=dict)
    """The version of each distribution inside it."""
    cuda: str | None = None
    """The version of its CUDA toolkit."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The version of whatever else it says it has, such as cuDNN and NCCL."""

    @property
    def torch_family(self) -> dict[str, str]:
        """Return its own torch and what was built for it, which nothing may replace."""
        inside = TORCH_FAMILY if "torch" in self.contents else ()
        return {name: self.contents[name] for name in inside if name in self.contents}


@dataclass(frozen=True)
class Target:
    """Where a lock will be installed."""

    interpreter: Interpreter
    platforms: tuple[str, ...]
    image: Image | None = None
    needs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each of the image's distributions requires."""
