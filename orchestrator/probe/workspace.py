"""A probe's fresh folders and its own variables."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.catalog import nvidia
from orchestrator.envs.environment import STRAY_MODULES, Invocation
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Gpu, Vendor
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Launch
from orchestrator.probe import launchers, private_data
from orchestrator.probe.logs.cleaning import COLUMNS
from orchestrator.system import folders, inherit
from orchestrator.system.snapshots import Snapshots

LONGEST_TMPDIR = 50
SHORT_FOLDER = Path("/tmp")
_PREFIX = "firstbad-probe-"
SOURCE_FOLDERS = ("", "src", "lib", "python")
# By default these are shared between torch versions, and then run one version's code under another.
JIT_CACHES = (
    *("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("HF_MODULES_CACHE", "NUMBA_CACHE_DIR"),
)


@dataclass(frozen=True)
class Order:
    """All that a host needs to run a probe."""

    lock: Lock
    launch: Launch
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    subjects: tuple[str, ...] = ()
    """The packages whose versions are in question."""
    is_mix: bool = False
    """Whether a search chose those, so that the case may well have no use for them."""
    is_repeat: bool = False


@dataclass(frozen=True)
class Share:
    """The part of a machine that one probe has."""

    gpus: Sequence[Gpu] = ()
    threads: int = 1
    host_gpus: Vendor | None = None
    """The maker of the host's GPUs, if firstbad assigns them."""
    driver_folder: str | None = None


def jit_folder(environment: Path, launch: Launch) -> Path:
    """Return the folder for JIT caches. Each set of variables has its own, since CXX changes what is compiled."""
    return environment / "jit" / digest(launch.case, launch.snapshot, launch.variables)[:12]


@contextmanager
def prepared(
    order: Order, share: Share, snapshots: Snapshots, jit: Path, projects: Sequence[Path]
) -> Iterator[Invocation]:
    launch = order.launch
    with (
        folders.scratch(_PREFIX) as scratch,
        _short_way_to(scratch / "tmp") as temporary,
        launchers.free_port() as port,
    ):
        for name in ("home", "tmp"):
            (scratch / name).mkdir()
        snapshots.copy(launch.snapshot, scratch / "work", for_build=False)
        (work := scratch / "work" / launch.folder).mkdir(parents=True, exist_ok=True)
        for site in projects:
            _add_generated(site, [work, *work.parents[: len(Path(launch.folder).parts)]])
        private_data.provide(launch, work, read_only=bool(order.lock.image))
        variables = {
            **inherit.inherited(*inherit.NETWORK, *inherit.HUB),
            **private_data.users_model_folders(),
            **{name: str(jit / name.lower()) for name in JIT_CACHES},
            **_fixed(scratch, share, port),
            "TMPDIR": str(temporary),
            **_devices(launch, share),
            **launch.variables,
            **order.secrets,
        }
        variables = nvidia.with_driver(variables, share.driver_folder, scratch)
        shared = Path(variables["HF_HOME"])
        variables = private_data.with_own_model_home(
            variables,
            launch.variables,
            scratch / "huggingface",
            downloads="huggingface-hub" in order.lock.versions,
        )
        argv = launchers.command_line(launch, port, share.gpus if _assigns(launch, share) else None)
        outside = [Path(path) for path in launch.data.values()]
        if temporary.parent != scratch:
            outside.append(temporary.parent)
        yield Invocation(
            argv, scratch, work, variables, share.gpus, outside, [shared] if shared.is_absolute() else []
        )


def _add_generated(site: Path, places: Sequence[Path]) -> None:
    """Complete each package of a project with what its build generated, as the copy may hide the installed one."""
    for package in site.iterdir():
        if not package.name.isidentifier() or package.name in STRAY_MODULES:
            continue
        names = [name for name, _ in folders.walk(package)]
        for copy in (place / folder / package.name for place in places for folder in SOURCE_FOLDERS):
            missing = [name for name in names if not os.path.lexists(copy / name)]
            # A link may lead to the user's own folder.
            for name in missing if len(missing) < len(names) else ():
                if (copy / name).resolve().is_relative_to(places[-1]):
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(package / name, copy / name)


def has_long_tmpdir() -> bool:
    with folders.scratch(_PREFIX) as scratch:
        return len(bytes(scratch / "tmp")) > LONGEST_TMPDIR


def can_shorten() -> bool:
    return os.access(SHORT_FOLDER, os.W_OK)


@contextmanager
def _short_way_to(temporary: Path) -> Iterator[Path]:
    """Yield the probe's temporary folder or, if its path is long, a link to it in /tmp.

    The path of a Unix socket may have only about 100 bytes, and multiprocessing makes its sockets in TMPDIR.
    """
    if len(bytes(temporary)) <= LONGEST_TMPDIR or not can_shorten():
        yield temporary
        return
    folders.sweep(SHORT_FOLDER)
    with folders.scratch(_PREFIX, inside=SHORT_FOLDER) as short:
        (short / "tmp").symlink_to(temporary)
        yield short / "tmp"


def _fixed(scratch: Path, share: Share, port: int) -> dict[str, str]:
    return {
        "HOME": str(scratch / "home"),
        "COLUMNS": str(COLUMNS),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONNOUSERSITE": "1",
        # Where the agent cannot load, the log has to name the tests that passed and the subtests that did not.
        "PYTEST_ADDOPTS": "-rap -o verbosity_subtests=1",
        "MASTER_ADDR": launchers.LOOPBACK,
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": launchers.LOOPBACK_DEVICE,
        "OMP_NUM_THREADS": str(share.threads),
        "OMP_WAIT_POLICY": "PASSIVE",
    }


def _assigns(launch: Launch, share: Share) -> bool:
    """Return whether firstbad decides which GPUs the probe sees. GPUs that it did not find are left as they are."""
    return bool(share.host_gpus) or launch.gpus == 0


def _devices(launch: Launch, share: Share) -> dict[str, str]:
    if not _assigns(launch, share):
        return inherit.inherited(*inherit.DEVICES)
    ids = ",".join(gpu.id for gpu in share.gpus)
    variables = {"CUDA_VISIBLE_DEVICES": ids}
    if share.host_gpus == "AMD":
        # ROCm's own variable hides the other GPUs from everything. The two others count within what is left.
        variables |= {"ROCR_VISIBLE_DEVICES": ",".join(gpu.device for gpu in share.gpus)}
        variables |= {"HIP_VISIBLE_DEVICES": ids}
    elif share.gpus:
        variables |= nvidia.device_order()
    return variables
