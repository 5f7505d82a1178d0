"""Ask a project's build backend for its name, its dependencies and its extras."""

import json
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from build import BuildBackendException, BuildException, ProjectBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.build_settings import BuildSettings
from orchestrator.model.errors import Uninstallable
from orchestrator.model.plain import digest
from orchestrator.model.recipe import Indexes, Local
from orchestrator.spec.pyproject import Project
from orchestrator.spec.uv_settings import UvSettings
from orchestrator.system import folders, inherit, process, uv
from orchestrator.system.python_libraries import with_libraries
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

_EXTRA = r'extra == "([^"]+)"'
_ANY_EXTRA = rf"{_EXTRA}(?: or {_EXTRA})*"
_NOTE_TESTS_REQUIRE = """
import configparser, json, setuptools.dist

def noting(self, attrs=None, original=setuptools.dist.Distribution.__init__):
    settings = configparser.RawConfigParser(strict=False)
    settings.read("setup.cfg", encoding="utf-8")
    listed = (attrs or {}).get("tests_require") or settings.get("options", "tests_require", fallback="")
    if listed:
        with open(%r, "w") as file:
            json.dump(listed.splitlines() if isinstance(listed, str) else list(listed), file)
    original(self, attrs)

setuptools.dist.Distribution.__init__ = noting
"""
"""setuptools leaves `tests_require` out of the metadata. This is a sitecustomize.py that keeps it."""


def project_table(
    project: Local,
    python: str,
    as_of: datetime | None,
    settings: UvSettings,
    indexes: Indexes,
    cache: Path,
    watch: Watch,
) -> dict[str, Any] | None:
    """Return the metadata in the form of a static `[project]`, with `tests-require` added.

    The backend runs in a copy, with the build tools of the date. Return None if it fails there.
    """
    uv_cache = folders.resolver_folder(cache)
    key = digest(
        project.snapshot, project.path, python, str(as_of), settings.builds, settings.build_constraints
    )
    kept = uv_cache / "projects" / f"metadata-{key[:16]}"
    if not (kept / "table.json").is_file():
        watch.say("asking your project's build backend")
        # The library repeats the backend's warnings as its own.
        with folders.scratch() as folder, warnings.catch_warnings(action="ignore"):
            Snapshots(cache).copy(project.snapshot, folder / "source")
            try:
                table = _ask(
                    folder / "source" / project.path,
                    folder,
                    python,
                    as_of,
                    settings,
                    indexes,
                    uv_cache,
                    watch,
                )
            except (BuildException, BuildBackendException, Uninstallable, ValueError):
                watch.check()
                return None
        folders.replace_file(kept / "table.json", json.dumps(table).encode())
    return dict(json.loads((kept / "table.json").read_bytes()))


def _ask(
    source: Path,
    folder: Path,
    python: str,
    as_of: datetime | None,
    settings: UvSettings,
    indexes: Indexes,
    cache: Path,
    watch: Watch,
) -> dict[str, Any]:
    venv, noted = folder / "venv", folder / "tests_require.json"
    variables = inherit.inherited(*inherit.NETWORK, *inherit.TOOLS, *inherit.IDENTITY, "HOME", "TMPDIR")
    variables["PATH"] = f"{venv / 'bin'}:{inherit.search_path()}"
    name, builds = Project.at(source).name or "", BuildSettings(settings.builds)
    own = builds.for_building(name)
    variables |= own.get("extra-build-variables", {}).get(name, {})
    options = own.get("config-settings", {}) | own.get("config-settings-package", {}).get(name, {})
    folders.replace_file(folder / "constraints.txt", "\n".join(settings.build_constraints).encode())
    if (source / "setup.py").is_file() or (source / "setup.cfg").is_file():
        folders.replace_file(folder / "hook/sitecustomize.py", (_NOTE_TESTS_REQUIRE % str(noted)).encode())
        variables["PYTHONPATH"] = str(folder / "hook")

    def install(lines: set[str]) -> None:
        if lines:
            dated = uv.as_of(as_of) if as_of else []
            arguments = ["pip", "install", f"--python={venv}", "--constraints=constraints.txt", *dated]
            uv.run(
                [*arguments, "--", *sorted(lines)],
                folder=folder,
                cache=cache,
                watch=watch,
                indexes=indexes,
                builds=builds.for_resolving,
            )

    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        given = with_libraries({**variables, **(extra_environ or {})}, Path(python))
        if process.capture(cmd, folder=source, variables=given, watch=watch, limit=uv.LIMIT)[0]:
            raise BuildException("The backend failed.")

    uv.run(["venv", "--no-project", f"--python={python}", str(venv)], folder=folder, cache=cache, watch=watch)
    builder = ProjectBuilder(source, str(venv / "bin" / "python"), run)
    install({*builder.build_system_requires, *builds.extra_requirements(name, {})})
    install(builder.get_requires_for_build("wheel", options))
    # A backend with no hook for metadata has to build the wheel.
    if not (built := builder.prepare("wheel", folder / "metadata", options)):
        wheel = zipfile.Path(builder.build("wheel", folder / "metadata", options))
    info = (
        Path(built) if built else next(path for path in wheel.iterdir() if path.name.endswith(".dist-info"))
    )
    table = _as_table(PathDistribution(info))
    return table | {"tests-require": json.loads(noted.read_bytes()) if noted.is_file() else []}


def _as_table(built: PathDistribution) -> dict[str, Any]:
    Version(built.version)  # Old tools let through a version that no installer takes.
    fields = built.metadata
    lists: dict[str, list[str]] = {
        canonicalize_name(name): [] for name in fields.get_all("Provides-Extra", [])
    }
    for need in map(Requirement, built.requires or ()):
        marker, need.marker = str(need.marker or ""), None
        rest = re.sub(rf"(?: and )?(?:\({_ANY_EXTRA}\)|{_ANY_EXTRA})", "", marker).removeprefix(" and ")
        with suppress(ValueError):
            need = Requirement(f"{need} ; {rest}")
        for extra in re.findall(_EXTRA, marker) or [""]:
            lists.setdefault(canonicalize_name(extra), []).append(str(need))
    table = {"name": built.name, "dependencies": lists.pop("", []), "optional-dependencies": lists}
    pythons = fields.get_all("Requires-Python", [])
    return table | ({"requires-python": pythons[0]} if pythons else {})
