"""Reading uv's pylock.toml: exactly one file for each package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import tomli_w

from orchestrator.catalog.release import File, fitting
from orchestrator.model.addresses import without_credentials
from orchestrator.model.errors import Uninstallable
from orchestrator.model.lock import Distribution
from orchestrator.model.machine import Target
from orchestrator.model.recipe import Local, Recipe
from orchestrator.model.requirement import SNAPSHOT
from orchestrator.system.snapshots import file_hash

LOCAL_VERSION = "local"


def distributions(
    packages: list[dict[str, Any]], recipe: Recipe, target: Target, local: Mapping[Path, Local]
) -> tuple[list[Distribution], dict[str, tuple[str, ...]]]:
    """The chosen files, and the other builds that would have fitted."""
    found, others = [], {}
    for package in packages:
        name, version = package["name"], package.get("version", LOCAL_VERSION)
        if vcs := package.get("vcs"):
            inside = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
            url = f"git+{without_credentials(vcs['url'])}@{vcs['commit-id']}{inside}"
            found.append(Distribution(name, version, "git", url, vcs["commit-id"]))
        elif "directory" in package:
            url, snapshot = _snapshot(package["directory"]["path"], local)
            found.append(Distribution(name, version, "project", url, snapshot))
        else:
            chosen, *rest = _files(package, recipe, target)
            url = _snapshot(chosen.url, local)[0] if "path" in package.get("archive", {}) else chosen.url
            found.append(
                Distribution(
                    name,
                    version,
                    "wheel" if chosen.is_wheel else "sdist",
                    url,
                    chosen.sha256,
                    chosen.name,
                    chosen.size,
                )
            )
            if builds := tuple(file.name for file in rest if _tags(file) == _tags(chosen)):
                others[name] = builds
    return found, others


def preferring(versions: Mapping[str, str]) -> str:
    packages = [{"name": name, "version": version} for name, version in versions.items()]
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "firstbad", "packages": packages})


def _files(package: dict[str, Any], recipe: Recipe, target: Target) -> list[File]:
    name = package["name"]
    if "archive" in package:
        return [_file(package["archive"])]
    offered = [] if name in recipe.builds else [_file(wheel) for wheel in package.get("wheels", [])]
    wheels = fitting(offered, target.interpreter.version, target.platforms)
    if cut_off := recipe.as_of:
        wheels.sort(key=lambda wheel: wheel.uploaded is not None and wheel.uploaded > cut_off)
    if wanted := recipe.wheels.get(name):
        wheels.sort(key=lambda wheel: wheel.name != wanted)
    if wheels:
        return wheels
    if "sdist" in package:
        return [_file(package["sdist"])]
    raise Uninstallable(
        f"{name} {package['version']} has no file for Python {target.interpreter.minor} here."
    )


def _file(entry: dict[str, Any]) -> File:
    url = without_credentials(entry.get("url") or Path(entry["path"]).as_uri())
    path = urlsplit(url).path
    sha256 = entry.get("hashes", {}).get("sha256", "")
    if not sha256 and url.startswith("file:"):
        sha256 = file_hash(Path(url2pathname(path)))
    name = entry.get("name") or unquote(path.rpartition("/")[2])
    return File(name, url, sha256, entry.get("size"), entry.get("upload-time"))


def _tags(wheel: File) -> list[str]:
    return wheel.name.split("-")[-3:]


def _snapshot(place: str, local: Mapping[Path, Local]) -> tuple[str, str]:
    path = Path(url2pathname(urlsplit(place).path) if place.startswith("file:") else place)
    for known, one in local.items():
        if path.is_relative_to(known):
            inside = Path(one.path, path.relative_to(known)).as_posix()
            return f"{SNAPSHOT}{one.snapshot}/{inside}", one.snapshot
    raise Uninstallable(f"A package depends on {path}, which is outside its project. Add that with --with.")
