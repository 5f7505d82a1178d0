"""Read the pylock.toml that uv writes, and choose exactly one file for each package."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.pylock import (
    Package,
    PackageArchive,
    PackageSdist,
    PackageWheel,
    Pylock,
    PylockValidationError,
)

from orchestrator.catalog.release import File, fitting
from orchestrator.catalog.releases import Catalog
from orchestrator.catalog.torch_index import FAMILY
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import BadInput, Trouble, Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.machine import Target
from orchestrator.model.recipe import Local, Recipe
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.system import folders
from orchestrator.system.snapshots import file_hash

LOCAL_VERSION = "local"


def read(text: str) -> list[Package]:
    """Parse a lock that uv wrote.

    uv accepts old sdist names that packaging rejects, such as `a-1.0.tar.bz2` and `a-1.0-1.tar.gz`. It also
    lists files without a hash if the index gives none. Both get a placeholder that passes validation.
    """
    lock = tomllib.loads(text)
    sdist_names = {}
    for package in lock.setdefault("packages", []):
        for file in filter(None, [package.get("archive"), package.get("sdist"), *package.get("wheels", [])]):
            file["hashes"] = file.get("hashes") or {"sha256": ""}
        if sdist := package.get("sdist"):
            sdist_names[package["name"]] = sdist.get("name")
            sdist["name"] = f"{package['name']}-{package['version']}.tar.gz"
    try:
        packages = Pylock.from_dict(lock).packages
    except PylockValidationError as error:
        raise Trouble(f"Cannot read the lock that uv wrote: {error}.") from error
    return [
        replace(package, sdist=replace(package.sdist, name=sdist_names[package.name]))
        if package.sdist
        else package
        for package in packages
    ]


def distributions(
    packages: Sequence[Package], recipe: Recipe, target: Target, local: Mapping[Path, Local], catalog: Catalog
) -> tuple[list[Distribution], dict[str, tuple[str, ...]]]:
    """Return the chosen distributions, and the names of the wheels that differ only in their build number."""
    found, others = [], dict[str, tuple[str, ...]]()
    for package in packages:
        name, version = package.name, str(package.version or LOCAL_VERSION)
        if vcs := package.vcs:
            inside = f"#subdirectory={vcs.subdirectory}" if vcs.subdirectory else ""
            url = f"git+{without_credentials(vcs.url or '')}@{vcs.commit_id}{inside}"
            found.append(Distribution(name, version, "git", url, vcs.commit_id))
        elif package.directory:
            url, snapshot = _snapshot(package.directory.path, local)
            found.append(Distribution(name, version, "project", url, snapshot))
        else:
            file, *rest = _files(package, recipe, target, catalog)
            url = _snapshot(file.url, local)[0] if package.archive and package.archive.path else file.url
            found.append(file.as_distribution(name, version, url))
            if builds := tuple(other.name for other in rest if _tags(other) == _tags(file)):
                others[name] = builds
    return found, others


def is_dated(package: Package) -> bool:
    return any(file.upload_time for file in (*(package.wheels or ()), package.sdist) if file)


def preferring(versions: Mapping[str, str]) -> str:
    """Return a lock that lists only versions. uv keeps the versions in its output file where it can."""
    packages = [{"name": name, "version": version} for name, version in versions.items()]
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "firstbad", "packages": packages})


def _files(package: Package, recipe: Recipe, target: Target, catalog: Catalog) -> list[File]:
    """Return the files that the target can install, best first."""
    if package.archive:
        return [_file(package.archive)]
    offered = [] if package.name in recipe.builds else [_file(wheel) for wheel in package.wheels or ()]
    wheels = fitting(offered, target.interpreter.version, target.platforms)
    if cut_off := recipe.as_of:
        wheels.sort(key=lambda wheel: wheel.uploaded is not None and wheel.uploaded > cut_off)
    files = [*wheels, *([_file(package.sdist)] if package.sdist else [])]
    # A release may have gained its wheels since it was frozen as a source.
    wanted = recipe.wheels.get(package.name)
    files.sort(key=lambda file: not (file.name == wanted and (file.is_wheel or recipe.frozen)))
    if not files:
        raise Uninstallable(
            f"{package.name} {package.version} has no file for Python {target.interpreter.minor} here."
        )
    allowed = recipe.hashes.get(f"{package.name}=={package.version}")
    # A chosen build of torch may have files of its own under the same version.
    if not allowed or (
        recipe.cuda != "default" and package.name in FAMILY and "+" not in str(package.version)
    ):
        return list(catalog.on_time(package.name, files))
    for at, file in enumerate(files):
        if (sha256 := file.sha256 or catalog.pages.sha256(file.url)) in allowed:
            return [
                replace(file, sha256=sha256),
                *(other for other in files[at + 1 :] if other.sha256 in allowed),
            ]
    problem = (
        f"The lock has hashes for {package.name} {package.version}, and {files[0].name} has none of them."
    )
    listed = (file.sha256 for release in catalog.listed(package.name) for file in release.files)
    if set(allowed).intersection(listed):
        raise Uninstallable(
            f"{problem} Lock it again for Python {target.interpreter.minor} on this platform."
        )
    raise BadInput(
        f"{problem} It may be a stranger's. Name the index that it came from with --index, or lock again."
    )


def _file(entry: PackageArchive | PackageSdist | PackageWheel) -> File:
    url = without_credentials(entry.url or Path(entry.path or "").as_uri())
    sha256 = entry.hashes.get("sha256", "")
    if not sha256 and url.startswith("file:"):
        sha256 = file_hash(folders.path_of(url))
    name = getattr(entry, "name", None) or unquote(urlsplit(url).path.rpartition("/")[2])
    return File(name, url, sha256, entry.size, entry.upload_time)


def _tags(wheel: File) -> list[str]:
    return wheel.name.split("-")[-3:]


def _snapshot(place: str, local: Mapping[Path, Local]) -> tuple[str, str]:
    """Return the `snapshot:` URL of a path in one of the user's projects, and the snapshot's digest."""
    path = folders.path_of(place) if place.startswith("file:") else Path(place)
    for known, project in local.items():
        if path.is_relative_to(known):
            inside = Path(project.path, path.relative_to(known)).as_posix()
            return f"{SNAPSHOT}{project.snapshot}/{inside}", project.snapshot
    raise Uninstallable(f"A package depends on {path}, which is outside its project. Add that with --with.")
