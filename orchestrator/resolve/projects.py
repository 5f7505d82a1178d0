"""Add the user's own projects to a resolve.

A cut-off date is meant for a project's dependencies, but uv also applies it to the build tools, which may
then be too old to read the project's pyproject.toml. In that case the project is built with current tools,
and uv reads its requirements from that wheel.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from packaging.pylock import Package, PackageDirectory
from packaging.utils import canonicalize_name, parse_wheel_filename

from orchestrator.model.errors import Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Indexes, Local, Recipe
from orchestrator.spec.pyproject import Project, check_extras, wheel_extras
from orchestrator.system import folders, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch


class Projects:
    def __init__(self, recipe: Recipe, snapshots: Snapshots, cache: Path) -> None:
        self._snapshots, self._cache = snapshots, cache
        self._required = {self._place(one): one for one in recipe.local}
        # A project that the user names outright replaces the source of that name.
        named = set(map(_name, self._required))
        self._neighbours = {name: one for name, one in recipe.neighbours.items() if name not in named}
        self.places: Mapping[Path, Local] = {
            self._place(one): one for one in self._neighbours.values()
        } | self._required
        self._wheels: dict[Path, Path] = {}

    @property
    def requirements(self) -> list[str]:
        return [self._address(path) + one.extras for path, one in self._required.items()]

    @property
    def constraints(self) -> list[str]:
        """Return the constraints that tie each path dependency to its copy."""
        return [f"{name} @ {self._address(self._place(one))}" for name, one in self._neighbours.items()]

    def check_extras(self, log: str, python: str, indexes: Indexes, watch: Watch) -> None:
        """Refuse an extra that uv has warned about. Only a build can tell the extras of a setup.py."""
        for path, one in self._required.items():
            warning = rf"{re.escape(self._address(path))}/?` does not have an extra named `([\w.-]+)`"
            if missing := re.findall(warning, log):
                check_extras(path, missing, wheel_extras(self._wheel(one, python, indexes, watch)))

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
            Package(name=one.name, directory=PackageDirectory(path=paths[one.name]))
            if one.name in paths
            else one
            for one in packages
        ]

    def _place(self, project: Local) -> Path:
        return self._snapshots.shared_copy(project.snapshot, self._cache / "projects") / project.path

    def _address(self, place: Path) -> str:
        return self._wheels.get(place, place).as_uri()

    def _wheel(self, project: Local, python: str, indexes: Indexes, watch: Watch) -> Path:
        kept = self._cache / "projects" / f"wheel-{digest(project.snapshot, project.path, python)[:16]}"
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
                uv.run(arguments, folder=folder, cache=self._cache, watch=watch, indexes=indexes)
                built = next(folder.glob("out/*.whl"))
                folders.replace_file(kept / built.name, built.read_bytes())
        return min(kept.glob("*.whl"))


def _name(place: Path) -> str | None:
    return Project.at(place).name if place.is_dir() else canonicalize_name(place.name.partition("-")[0])
