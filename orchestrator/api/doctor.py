"""`firstbad doctor`: what this machine has, what each missing part rules out, and its cure."""

import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from orchestrator.catalog import amd, gpus, indexes, interpreters, machine, nvidia
from orchestrator.catalog.gpus import has_code_for
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.choosing import choose
from orchestrator.envs.container.engine import EngineInfo
from orchestrator.hosts import set_up
from orchestrator.hosts.set_up import SetUp
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.machine import Gpu, Interpreter, Machine
from orchestrator.model.size import GB, show_size
from orchestrator.runner.settings import Settings
from orchestrator.system import process, uv

TORCH_STACK = 9 * GB

_NO_GPU = "Cases that need a GPU are skipped."
_UNLISTED = {
    "NVIDIA": (
        "NVIDIA's kernel module is loaded, but nvidia-smi is missing or fails",
        "Run nvidia-smi to see why. On GKE, put /usr/local/nvidia/bin on PATH and /usr/local/nvidia/lib64 on "
        "LD_LIBRARY_PATH. After an upgrade of the driver, reboot.",
    ),
    "AMD": (
        "AMD's kernel module is loaded, but rocminfo is missing or fails",
        f"To use an AMD GPU, put rocminfo on PATH. {amd.ACCESS_CURE}",
    ),
}


@dataclass(frozen=True)
class Check:
    subject: str
    found: str
    rules_out: str | None = None
    """What the user cannot do, and the cure. None if nothing is missing."""
    essential: bool = False


def checks(settings: Settings) -> Iterator[Check]:
    cache = Cache(settings.cache, to_read=True)
    yield Check("uv", (process.ask(uv.binary(), "--version") or "does not run").strip())
    found = interpreters.installed(cache.resolver)
    host = machine.describe()
    yield from set_up_checks(set_up.describe(found), found, host.gpus)
    yield from machine_checks(host)
    yield from container_checks(host, *_own_engine(cache, host))
    git = shutil.which("git")
    yield Check("git", git or "not found", None if git else "git+ addresses, --commits and .gitignore files.")
    yield from _index_checks(Catalog(indexes.configured(settings.index, settings.torch_index)))
    try:
        cache.check_writable()
    except Trouble as error:
        yield Check("cache", str(error), "Everything that installs packages.", essential=True)
    used = sum(item.size for item in cache.items())
    yield disk_check(str(cache.folder), used, cache.budget(used))


def machine_checks(host: Machine) -> Iterator[Check]:
    builds = (
        "Source builds, torch.compile on the CPU, and deepspeed's operators. Install g++, or name one in CXX."
    )
    yield Check("compiler", host.compiler or "not found", None if host.compiler else builds)
    yield from gpu_checks(host)


def container_checks(host: Machine, engine: EngineInfo | None, problem: str | None) -> Iterator[Check]:
    """Check a host's container engine, or report the problem that leaves it without one."""
    if not engine:
        yield Check("Docker", problem or "", "Cells with an `image` are skipped.")
        return
    yield Check(engine.name, engine.version)
    if host.gpu_vendor == "NVIDIA" and engine.gpu_problem:
        yield Check("NVIDIA runtime", "not found", f"GPUs in containers. {engine.gpu_problem}.")
    elif host.gpu_vendor == "NVIDIA" and engine.name != "Apptainer":
        yield Check("NVIDIA runtime", "installed")


def _own_engine(cache: Cache, host: Machine) -> tuple[EngineInfo | None, str | None]:
    try:
        return choose(cache, None, gpus=host.gpu_vendor == "NVIDIA")[1], None
    except (Unmet, Trouble) as error:
        return None, str(error)


def disk_check(folder: str, used: int, budget: int) -> Check:
    small = (
        f"torch's CUDA builds need {show_size(TORCH_STACK)}. Use --cuda cpu, or raise FIRSTBAD_DISK_BUDGET."
    )
    return Check(
        "disk",
        f"{show_size(used)} used of a {show_size(budget)} budget, in {folder}",
        small if budget < TORCH_STACK else None,
    )


def _index_checks(catalog: Catalog) -> Iterator[Check]:
    for url in catalog.indexes.urls:
        if problem := _index_problem(catalog, url, "pip"):
            yield Check("index", problem, "Everything that installs packages.", essential=True)
        elif (releases := catalog.page(url, "pip")) and not any(release.uploaded for release in releases):
            undated = (
                "--as-of and other dates, for its packages. Use --index with one that gives upload times."
            )
            yield Check("index", f"{without_credentials(url)}, which gives no upload times", undated)
        else:
            yield Check("index", without_credentials(url))
    torch = catalog.indexes.torch
    if problem := _index_problem(catalog, f"{torch}/cpu", "torch"):
        yield Check("PyTorch index", problem, "Every `cuda` value but default, and nightlies.")
    else:
        yield Check("PyTorch index", without_credentials(torch))


def _index_problem(catalog: Catalog, url: str, package: str) -> str | None:
    try:
        catalog.page(url, package)
    except Trouble as error:
        return str(error)
    return None


def gpu_checks(host: Machine) -> Iterator[Check]:
    if host.gpus:
        yield Check("GPUs", f"{len(host.gpus)} × {host.kind.gpu}")
    elif host.unlisted:
        found, cure = _UNLISTED[host.unlisted]
        yield Check("GPUs", found, f"{_NO_GPU} {cure}")
    else:
        yield Check("GPUs", "none that nvidia-smi or rocminfo lists and CUDA_VISIBLE_DEVICES allows", _NO_GPU)
    if host.gpu_vendor == "AMD":
        yield Check(
            "driver",
            f"amdgpu {host.kind.driver or 'of the kernel'}; choose torch with --cuda rocm6.4 or the like",
        )
        return
    if host.gpus:
        yield _driver_check(host)
        yield _library_check(host)
        yield _builds_check(host)
    cure = "Install the toolkit that matches your torch's CUDA, and name its folder in CUDA_HOME."
    yield Check(
        "CUDA toolkit",
        host.toolkit or "not found",
        None if host.toolkit else f"Building CUDA extensions, such as apex and deepspeed's operators. {cure}",
    )


def _driver_check(host: Machine) -> Check:
    driver = Version(host.kind.driver or "0")
    old = {cuda: least for cuda, least in gpus.MINIMUM_DRIVER.items() if driver < Version(least)}
    if not old:
        return Check("driver", host.kind.driver or "")
    skipped = f"torch builds for CUDA {' and '.join(map(str, old))} are skipped."
    return Check("driver", host.kind.driver or "", f"{skipped} They need driver {old[max(old)]} or newer.")


def _library_check(host: Machine) -> Check:
    library, subject = host.driver_library, "driver's library"
    if not library.found:
        ruled_out = f"Using the GPUs: cases that need one are skipped. {nvidia.NO_LIBRARY_CURE}"
        return Check(subject, f"{nvidia.LIBRARY} not found", ruled_out)
    place = f"in {library.folder}, which probes are given" if library.folder else "on the system's own path"
    if library.error:
        words, cure = nvidia.explain(library.error)
        return Check(subject, f"{place}; {words}", f"Every probe with a GPU. {cure}")
    if library.misnumbered:
        return Check(
            subject, f"{place}; it opens another GPU", f"Every probe with a GPU. {nvidia.ORDER_CURE}"
        )
    return Check(subject, f"starts; {place}")


def _builds_check(host: Machine) -> Check:
    builds = gpus.builds_for(host)
    if not builds:
        return Check("torch builds", "none suits both card and driver", "torch on this GPU. Use --gpus 0.")
    return Check("torch builds", f"{builds[0]} to {builds[-1]} suit this card and driver")


def set_up_checks(set_up: SetUp, pythons: Sequence[Interpreter], gpus: Sequence[Gpu]) -> Iterator[Check]:
    yield from _python_checks(set_up, pythons)
    if set_up.long_tmpdir and set_up.can_shorten:
        yield Check("TMPDIR", f"{set_up.long_tmpdir} is long, so probes reach it through a link in /tmp")
    elif set_up.long_tmpdir:
        yield Check(
            "TMPDIR",
            f"{set_up.long_tmpdir} is long, and /tmp is not writable",
            "Cases that open a Unix socket, as multiprocessing does. Set TMPDIR to a shorter path.",
        )
    if set_up.architectures and gpus:
        yield _architectures_check(set_up.architectures, gpus)


def _python_checks(set_up: SetUp, pythons: Sequence[Interpreter]) -> Iterator[Check]:
    has_old = set_up.downloads_python or any(python.minor in ("3.9", "3.10") for python in pythons)
    yield Check(
        "Python",
        ", ".join(sorted({python.version for python in pythons}, key=Version)),
        None if has_old else "torch before 1.13 needs Python 3.10 or older: `uv python install 3.9`.",
    )
    for path, folders in set_up.libraries.items():
        yield Check(
            "Python's libraries",
            f"{path} needs {', '.join(folders)} on LD_LIBRARY_PATH, which its probes are given",
        )
    if set_up.downloads_python:
        yield Check("other Pythons", "uv may download one when a cell needs it")
    else:
        yield Check(
            "other Pythons",
            "uv's settings forbid downloads",
            "Cells that need another Python. Install it yourself, or set UV_PYTHON_DOWNLOADS=automatic, "
            "turn off UV_OFFLINE, and name any mirror in UV_PYTHON_INSTALL_MIRROR.",
        )


def _architectures_check(listed: str, gpus: Sequence[Gpu]) -> Check:
    entries = [re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", entry) for entry in listed.replace(";", " ").split()]
    # Names such as `Ampere` are left to torch.
    built = [f"{'compute' if match[3] else 'sm'}_{match[1]}{match[2]}" for match in entries if match]
    for gpu in gpus:
        if all(entries) and not has_code_for(gpu, built):
            cure = f"Add {gpu.capability} to TORCH_CUDA_ARCH_LIST, or unset it."
            return Check("TORCH_CUDA_ARCH_LIST", listed, f"Running source builds on the {gpu.model}. {cure}")
    return Check("TORCH_CUDA_ARCH_LIST", listed)
