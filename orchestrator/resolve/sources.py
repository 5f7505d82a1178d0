"""Add the user's own projects to a resolve, with the sources that they give for their dependencies.

A path or an address becomes a constraint, so the package is installed only if something needs it. A package
that is assigned to an index goes through the mirror.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.pylock import Package, PackageDirectory
from packaging.utils import canonicalize_name, parse_wheel_filename

from orchestrator.catalog import indexes, torch_index
from orchestrator.catalog.releases import Catalog, releases_at
from orchestrator.model.addresses import redacted
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.lock import Distribution
from orchestrator.model.machine import Target
from orchestrator.model.plain import digest
from orchestrator.model.recipe import USUAL, Indexes, Local, PackageSource, Recipe
from orchestrator.resolve.builds import tools_of_source
from orchestrator.resolve.mirror import Mirror
from orchestrator.spec.pyproject import Project, check_extras, wheel_extras
from orchestrator.system import folders, inherit, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


def for_target(recipe: Recipe, target: Target, torch_root: str) -> Recipe:
    """Return the recipe with at most one source for each package: the one that applies to the target."""
    kept = target.image.torch_family if target.image else {}
    chosen: dict[str, PackageSource] = {}
    for source in recipe.sources:
        if source.name not in kept and source.holds(_marker_values(target)):
            first = chosen.setdefault(source.name, source)
            if first.address != source.address and not _is_set_by_cuda(source.name, recipe.cuda):
                raise Uninstallable(
                    f"The project gives two places for {source.name}: {redacted(first.address)} and "
                    f"{redacted(source.address)}. Ask for only one of the extras that choose between them."
                )
    cuda = recipe.cuda
    builds = {
        name: indexes.torch_build_at(chosen[name].address, torch_root)
        for name in chosen.keys() & torch_index.FAMILY
    }
    if recipe.frozen:
        # Exact versions say which build they are, as in 2.9.0+cu126.
        chosen = {name: source for name, source in chosen.items() if not builds.get(name)}
    elif cuda == "default":
        cuda = builds.get("torch") or cuda

    def follows_torch(source: PackageSource) -> bool:
        is_companion = source.name in torch_index.COMPANIONS and cuda != "default"
        return is_companion and indexes.torch_build_at(source.address, torch_root) is not None

    sources = (
        source
        for source in chosen.values()
        if source.kind not in ("index", "files", "none")
        or source.name in recipe.commits
        or not (_is_set_by_cuda(source.name, cuda) or follows_torch(source))
    )
    return replace(recipe, cuda=cuda, sources=tuple(sources))


def catalog_for(recipe: Recipe, job: Catalog) -> Catalog:
    """Return the catalog in which each package is where the recipe says."""
    assigned = {source.name: _index(source, job) for source in _assigned(recipe)}
    catalog = job.with_indexes(recipe.indexes, assigned)
    for source in recipe.sources:
        if source.kind in ("files", "none"):
            files = source.address.split() if source.kind == "files" else []
            catalog.follow(source.name, releases_at(source.name, files), alone=True)
    for name, versions in recipe.named.items():
        for version in versions:
            catalog.name(name, version)
    return catalog


def assign(recipe: Recipe, mirror: Mirror) -> dict[str, Exception]:
    """Mirror the packages that have a place of their own, so that no other index is asked for them.

    Return the error for each that cannot be had there. It counts only if the package turns out to be needed.
    """
    catalog, errors = mirror.catalog, dict[str, Exception]()
    for source in recipe.sources:
        if source.kind not in ("index", "files", "none"):
            continue
        name = source.name
        try:
            releases = catalog.listed(name)
        except Trouble as error:
            catalog.follow(name, releases := (), alone=True)
            errors[name] = error
        if source.kind == "none":
            errors[name] = BadInput(source.address)
        elif not releases:
            errors.setdefault(name, Uninstallable(f"{_assignment(source)}, which does not have it."))
        mirror.add({name: releases}, dated=True)
        mirror.bounds += mirror.strangers(name)
    return errors


def raise_if_needed(errors: dict[str, Exception], refusal: Uninstallable, catalog: Catalog) -> None:
    """Raise the error of a package that cannot be had, if a conflict is over that package."""
    start = r"(?<![\w.-])" if catalog.indexes.merge else "no versions? of "
    for name, error in errors.items():
        if re.search(rf"{start}{re.escape(name)}(?![\w-])", refusal.log):
            raise error


def check(recipe: Recipe, mirror: Mirror, found: Sequence[Distribution]) -> None:
    files = {dist.name: dist for dist in found}
    for source in _assigned(recipe):
        if (dist := files.get(source.name)) and not mirror.serves(dist.name, dist.filename, dist.hash):
            raise Uninstallable(f"{_assignment(source)}, which has no file of {dist.version} that fits.")


def _assigned(recipe: Recipe) -> list[PackageSource]:
    return [source for source in recipe.sources if source.kind == "index"]


def _assignment(source: PackageSource) -> str:
    return f"The project assigns {source.name} to {redacted(source.address) or 'the default index'}"


def _index(source: PackageSource, catalog: Catalog) -> str:
    is_default = source.address == USUAL or indexes.is_public(source.address)
    return catalog.indexes.default if is_default else source.address


def _is_set_by_cuda(name: str, cuda: str) -> bool:
    return cuda != "default" and name in torch_index.FAMILY


def _marker_values(target: Target) -> dict[str, str]:
    """Return how the target differs from the Python that we run on."""
    version = target.interpreter.version
    values = {
        "python_version": target.interpreter.minor,
        "python_full_version": version,
        "implementation_version": version,
    }
    if target.image:
        machine = "aarch64" if target.platforms[0].endswith("aarch64") else "x86_64"
        values |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": machine}
    return values


class Projects:
    """The user's own projects in a resolve.

    A cut-off date is meant for a project's dependencies, but uv also applies it to the build tools, which may
    then be too old to read the project's pyproject.toml. In that case the project is built with current tools,
    and uv reads its requirements from that wheel.
    """

    def __init__(
        self,
        recipe: Recipe,
        target: Target,
        snapshots: Snapshots,
        cache: Path,
        todays_tools: Callable[[list[str]], str],
    ) -> None:
        self._snapshots, self._cache, self._todays_tools = snapshots, cache, todays_tools
        self._builds = recipe.build_settings.for_resolving
        machine = inherit.inherited(*inherit.TOOLS), inherit.search_path(), target.interpreter.build
        self._setting = digest(machine, self._builds, recipe.tools, str(recipe.as_of))
        self._required = {self._place(project): project for project in recipe.local}
        # A project that the user names outright replaces the source of that name.
        named = set(map(_name, self._required))
        self._neighbours = {name: project for name, project in recipe.neighbours.items() if name not in named}
        self.places: Mapping[Path, Local] = {
            self._place(project): project for project in self._neighbours.values()
        } | self._required
        self._wheels: dict[Path, Path] = {}

    @property
    def requirements(self) -> list[str]:
        return [self._address(path) + project.extras for path, project in self._required.items()]

    @property
    def constraints(self) -> list[str]:
        """Return the constraints that tie each path dependency to its copy."""
        return [
            f"{name} @ {self._address(self._place(project))}" for name, project in self._neighbours.items()
        ]

    def check_extras(self, log: str, python: str, indexes: Indexes, watch: Watch) -> None:
        """Refuse an extra that uv has warned about. Only a build can tell the extras of a setup.py."""
        for path, project in self._required.items():
            warning = rf"{re.escape(self._address(path))}/?` does not have an extra named `([\w.-]+)`"
            if missing := re.findall(warning, log):
                check_extras(path, missing, wheel_extras(self._wheel(project, python, indexes, watch)))

    def prebuild(self, refusal: Uninstallable, python: str, indexes: Indexes, watch: Watch) -> bool:
        """Build the projects into wheels if uv failed to build one, and return whether to resolve again."""
        another = re.search(r"Failed to (?:download and )?build `[\w.-]+(?:==| @ (?!file:))", refusal.log)
        if self._wheels or another or not re.search("Failed to build|build backend", refusal.log):
            return False
        for path in filter(Path.is_dir, self.places):
            self._wheels[path] = self._wheel(self.places[path], python, indexes, watch)
        return bool(self._wheels)

    def restored(self, packages: list[Package]) -> list[Package]:
        """Return the packages with each prebuilt wheel replaced by its project folder."""
        paths = {parse_wheel_filename(wheel.name)[0]: str(path) for path, wheel in self._wheels.items()}
        return [
            Package(name=package.name, directory=PackageDirectory(path=paths[package.name]))
            if package.name in paths
            else package
            for package in packages
        ]

    def _place(self, project: Local) -> Path:
        """Return a copy for this Python, machine and tools, since uv keeps one set of metadata for a folder."""
        copy = self._cache / "projects" / f"{project.snapshot}-{self._variant(project)}"
        return folders.made_once(copy, partial(self._snapshots.copy, project.snapshot)) / project.path

    def _variant(self, project: Local) -> str:
        source = self._snapshots.path(project.snapshot) / project.path
        tools = "" if source.suffix == ".whl" else self._todays_tools(tools_of_source(source))
        return digest(self._setting, tools)[:8]

    def _address(self, place: Path) -> str:
        return self._wheels.get(place, place).as_uri()

    def _wheel(self, project: Local, python: str, indexes: Indexes, watch: Watch) -> Path:
        kept = self._cache / "projects" / f"wheel-{digest(self._place(project).as_uri())[:16]}"
        if not any(kept.glob("*.whl")):
            watch.say("building your project with today's tools", Stage.BUILDING)
            with folders.scratch() as folder:
                self._snapshots.copy(project.snapshot, folder / "source")
                arguments = [
                    "build",
                    "--wheel",
                    "--no-sources",
                    python,
                    "--out-dir=out",
                    f"source/{project.path}",
                ]
                uv.run(
                    arguments,
                    folder=folder,
                    cache=self._cache,
                    watch=watch,
                    indexes=indexes,
                    builds=self._builds,
                )
                built = next(folder.glob("out/*.whl"))
                folders.replace_file(kept / built.name, built.read_bytes())
        return min(kept.glob("*.whl"))


def _name(place: Path) -> str | None:
    return Project.at(place).name if place.is_dir() else canonicalize_name(place.name.partition("-")[0])
