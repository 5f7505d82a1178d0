"""Check what this machine has, and say what each missing part rules out."""

import shutil
from collections.abc import Iterator

from orchestrator.api.check import Check
from orchestrator.api.gpu_checks import gpu_checks
from orchestrator.api.set_up_checks import set_up_checks
from orchestrator.catalog import indexes, interpreters, machine
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.choosing import choose
from orchestrator.envs.container.engine import EngineInfo
from orchestrator.hosts import set_up
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.machine import Machine
from orchestrator.model.size import GB, show_size
from orchestrator.runner.settings import Settings
from orchestrator.system import process, uv

TORCH_STACK = 9 * GB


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
        elif (releases := catalog.page(url, "pip")) and not any(one.uploaded for one in releases):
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
