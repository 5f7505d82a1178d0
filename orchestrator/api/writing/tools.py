"""The tools that check a write before it is made, set up with a job's indexes, cache and Python."""

from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog import torch_index
from orchestrator.catalog.release import nightly_date
from orchestrator.catalog.releases import Catalog
from orchestrator.hosts.local import LocalHost
from orchestrator.model.addresses import without_credentials
from orchestrator.model.build_settings import BuildSettings
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.machine import Machine
from orchestrator.resolve.installs import Installs
from orchestrator.resolve.project_copy import ProjectCopy
from orchestrator.resolve.uv_lock import UvLock
from orchestrator.runner.runner import Runner, open_runner
from orchestrator.runner.settings import Settings
from orchestrator.spec.includes import dependents
from orchestrator.spec.own_project import find_project
from orchestrator.spec.pins import Statement, exact_term, with_constraints
from orchestrator.spec.pyproject import Project
from orchestrator.system import folders
from orchestrator.system.user_files import UserFiles


def write_constraints(file: Path, lines: Sequence[str], case: Case, python: str, settings: Settings) -> None:
    """Add a way out to a constraints file, unless a file of the project that includes it would stop resolving."""
    file, project = file.resolve(), Project.at(find_project(case.root) or case.root)
    files, top = UserFiles([file]), project.workspace.root
    needs = (Statement(line).need for line in lines)
    versions = {need.name: term.version for need in needs if need and (term := exact_term(need))}
    with open_runner(settings, [case]) as runner, folders.scratch() as scratch:
        old = files.contents.get(file, b"")
        drafts = {
            file: with_constraints(
                old, lines, python, lambda name: hashes_of(runner.catalog, name, versions[name])
            )
        }
        installs = installs_for(runner, Cell(case, {}), project, python, scratch)
        if others := dependents(top, [file], installs.copy.without):
            for name, version in versions.items():
                if torch_index.without_build(name, version) != version:
                    installs.use_torch(
                        version.partition("+")[2], nightly=bool(nightly_date(Version(version)))
                    )
            installs.add(others)
        if obstacle := installs.obstacle(drafts) or installs.unchecked(drafts, others):
            raise BadInput(f"{obstacle} Mend that, and add these lines to {file.name}: {', '.join(lines)}.")
    files.write(drafts)


def installs_for(runner: Runner, base: Cell, project: Project, python: str, scratch: Path) -> Installs:
    settings = runner.recipes.uv_settings(base)
    sources, builds = settings.sources, BuildSettings(settings.builds).for_resolving
    neighbours = [Path(source.address) for source in sources if source.kind == "path"]
    cache = runner.cache.resolver
    return Installs(
        project, python, runner.catalog, _copy(runner, base, scratch), cache, runner.watch, neighbours, builds
    )


def uv_lock_for(
    runner: Runner, machine: Machine, base: Cell, path: Path, scratch: Path, settings: Settings
) -> UvLock:
    variables = {"UV_CACHE_DIR": str(runner.cache.resolver)}
    if settings.index:
        # To uv, a closing slash makes another index.
        text = path.read_text()
        urls = (
            f"{url}/" if f'"{without_credentials(url)}/"' in text else url
            for url in runner.catalog.indexes.urls
        )
        *extra, variables["UV_DEFAULT_INDEX"] = urls
        variables |= {"UV_INDEX": " ".join(extra)} if extra else {}
    if isinstance(runner.fleet, LocalHost):
        variables["UV_PYTHON"] = runner.fleet.target(
            machine, base.case.python, None, runner.watch
        ).interpreter.path
    return UvLock(path, _copy(runner, base, scratch), variables, runner.catalog, runner.watch)


def hashes_of(catalog: Catalog, name: str, version: str) -> list[str]:
    wanted, releases = Version(version), catalog.releases(name)
    if torch_index.without_build(name, version) != version and all(
        other.version != wanted for other in releases
    ):
        releases = torch_index.releases(catalog, name, wanted.local or "", nightly=bool(nightly_date(wanted)))
    digests = [file.sha256 for release in releases if release.version == wanted for file in release.files]
    if not (digests and all(digests)):
        raise Trouble(f"The index gives no SHA-256 for {name} {version}, so nothing was written.")
    return digests


def _copy(runner: Runner, base: Cell, scratch: Path) -> ProjectCopy:
    return ProjectCopy(
        scratch, [runner.store.folder.resolve(), runner.cache.folder, *map(Path, base.case.data.values())]
    )
