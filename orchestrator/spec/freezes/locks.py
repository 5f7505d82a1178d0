"""Read uv.lock, pylock.toml, poetry.lock and pdm.lock, with all their extras and groups."""

import re
import tomllib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.version import Version

from orchestrator.model.errors import BadInput
from orchestrator.model.recipe import USUAL
from orchestrator.spec.freezes.draft import (
    Draft,
    PackageEntry,
    editable,
    from_address,
    from_git,
    release,
    unavailable,
)
from orchestrator.spec.freezes.freeze import Origin
from orchestrator.spec.requirements import package_name
from orchestrator.spec.text import exists
from orchestrator.spec.tool_sources import index_address

TomlTable = dict[str, Any]

_PACKAGE_TABLE = re.compile(r"^[ \t]*\[\[[ \t]*packages?[ \t]*\]\]", re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*(?:[\w\"'-]+[ \t]*=[^=]|\[)", re.MULTILINE)
OWN_PROJECT = "the lock's own project"


def read_lock(text: str, draft: Draft) -> bool:
    """Read the text if it is a lock, and say whether it was."""
    start = _FIRST_LINE.search(text)
    if not start or not _PACKAGE_TABLE.search(text):
        return False
    try:
        lock = tomllib.loads("\n" * text.count("\n", 0, start.start()) + text[start.start() :])
        for package in lock.get("packages") or lock["package"]:
            if not isinstance(package.get("version", ""), str):
                raise TypeError(package)
        if "packages" in lock:
            _read_pylock(lock, draft)
        elif "lock_version" in lock.get("metadata", {}):
            _read_pdm(lock, draft)
        elif "metadata" in lock or any("python-versions" in package for package in lock["package"]):
            _read_poetry(lock, draft)
        else:
            _read_uv(lock, draft)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        detail = error if isinstance(error, tomllib.TOMLDecodeError) else "an entry has the wrong shape"
        raise BadInput(f"This lock is damaged ({detail}). Use the whole file as its tool wrote it.") from None
    draft.claims_complete = True
    return True


def _require_python(specifier: object, draft: Draft) -> None:
    if isinstance(specifier, str) and re.match(r"[<>=~!]", specifier):
        draft.markers.requires_python = specifier


def _read_pylock(lock: TomlTable, draft: Draft) -> None:
    draft.formats.append("pylock.toml")
    _require_python(lock.get("requires-python"), draft)
    for package in lock["packages"]:
        if draft.markers.holds_for_some_extra(package.get("marker", "")):
            draft.add(_pylock_entry(package, draft.base))


def _pylock_entry(package: TomlTable, base: Path) -> PackageEntry:
    name = package["name"]
    if vcs := package.get("vcs"):
        if vcs["type"] != "git" or "url" not in vcs:
            return unavailable(name, f"a {vcs['type']} checkout")
        return from_git(name, vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
    if folder := package.get("directory"):
        return _path_entry(name, folder["path"], base, bool(folder.get("editable")))
    file = package.get("archive")
    if not file and "version" in package:
        return _release(package, package.get("index"), base)
    file = file or package.get("sdist") or package["wheels"][0]
    return _file_entry(name, file.get("url") or file["path"], base, file)


def _release(package: TomlTable, index: str | None, base: Path) -> PackageEntry:
    """Return the entry for a release, with all that the lock records of its index and its files."""
    files = [*package.get("wheels", ()), *package.get("files", ()), *filter(None, [package.get("sdist")])]
    addresses = (
        _hashed(file.get("url") or (base / file["path"]).resolve().as_uri(), file)
        for file in files
        if index is None and file.keys() & {"url", "path"}
    )
    origin = Origin(
        package["version"],
        index and index_address(index, base, flat=index.endswith(".html")),
        tuple(addresses),
        frozenset(filter(None, map(_sha256, files))),
    )
    return replace(release(package["name"], package["version"]), origin=origin)


def _sha256(file: TomlTable) -> str:
    kind, _, value = file.get("hash", "").partition(":")
    return str(value if kind == "sha256" else file.get("hashes", {}).get("sha256", ""))


def _hashed(url: str, file: TomlTable) -> str:
    return f"{url}#sha256={sha256}" if (sha256 := _sha256(file)) and "#" not in url else url


def _file_entry(name: str, place: str, base: Path, file: TomlTable) -> PackageEntry:
    if "://" in place:
        return from_address(name, _hashed(place, file))
    return _path_entry(name, place, base)


def _path_entry(name: str, path: str, base: Path, is_editable: bool = False) -> PackageEntry:
    if Path(path) == Path():
        return unavailable(name, OWN_PROJECT)
    entry = editable(name, path) if is_editable else unavailable(name, f"installed from {path}")
    place = base / path
    is_here = any(exists(place / file) for file in ("pyproject.toml", "setup.py")) or (
        exists(place) and place.is_file()
    )
    return replace(entry, path=place.resolve()) if is_here else entry


def _read_uv(lock: TomlTable, draft: Draft) -> None:
    """Walk down from the workspace, because uv keeps markers on the dependencies, not on the packages."""
    draft.formats.append("uv.lock")
    _require_python(lock.get("requires-python"), draft)
    by_name = defaultdict(list)
    for package in lock["package"]:
        by_name[package["name"]].append(package)
    active, dropped = _choose_among_conflicts(lock, draft)
    pending = _uv_roots(lock, dropped)
    seen = set()
    while pending:
        edge = pending.pop()
        if not draft.markers.holds(edge.get("marker", ""), active):
            continue
        targets = [package for package in by_name[edge["name"]] if _is_target(edge, package, draft, active)]
        if not targets:
            draft.has_gaps = True
            draft.note_unused(f"{edge['name']} is needed, but the lock has no entry for it")
        for package in targets:
            parts = {("dependencies", None): package.get("dependencies", [])}
            for table, key in (("optional-dependencies", "extra"), ("dev-dependencies", "group")):
                parts |= {(table, name): package.get(table, {}).get(name, []) for name in edge.get(key, [])}
            for part, edges in parts.items():
                if (id(package), part) not in seen:
                    seen.add((id(package), part))
                    pending += edges
    for package in lock["package"]:
        if (id(package), ("dependencies", None)) in seen:
            draft.add(_uv_entry(package, draft.base))


def _uv_roots(lock: TomlTable, dropped: set[str]) -> list[TomlTable]:
    manifest = lock.get("manifest", {})
    members = [
        package
        for package in lock["package"]
        if package["name"] in manifest.get("members", []) or "." in package["source"].values()
    ]
    # A script's lock, or a workspace with no project of its own, lists what it needs in the manifest.
    groups = [manifest.get("requirements", []), *manifest.get("dependency-groups", {}).values()]
    roots = [{**need, "extra": need.get("extras", [])} for group in groups for need in group]
    for package in members or ([] if roots else lock["package"]):
        root = {"name": package["name"]}
        for table, key in (("optional-dependencies", "extra"), ("dev-dependencies", "group")):
            names = package.get(table, {})
            root[key] = [name for name in names if _flag(key, package["name"], name) not in dropped]
        roots.append(root)
    return roots


def _is_target(edge: TomlTable, package: TomlTable, draft: Draft, active: set[str]) -> bool:
    if "version" in edge or "source" in edge:
        return all(edge[key] == package.get(key) for key in ("version", "source") if key in edge)
    return any(draft.markers.holds(fork, active) for fork in package.get("resolution-markers", [""]))


def _choose_among_conflicts(lock: TomlTable, draft: Draft) -> tuple[set[str], set[str]]:
    """Return the active and the dropped extras and groups. Of those that conflict, the first is active."""
    active: set[str] = set()
    dropped: set[str] = set()
    for conflict in lock.get("conflicts", []):
        choices = {
            _flag(kind, item["package"], item[kind]): f"{kind} {item[kind]}"
            for item in conflict
            for kind in ("extra", "group")
            if kind in item
        }
        left = sorted((flag for flag in choices if flag not in dropped), key=lambda flag: flag not in active)
        active.update(left[:1])
        dropped.update(left[1:])
        for flag in left[1:]:
            draft.note_unused(f"{choices[flag]} is left out, as it conflicts with {choices[left[0]]}")
    return active - dropped, dropped


def _flag(kind: str, package: str, name: str) -> str:
    """Return the name that uv's markers use for an extra or a group."""
    return f"{kind}-{len(package)}-{package}-{name}"


def _uv_entry(package: TomlTable, base: Path) -> PackageEntry:
    name, source = package["name"], package["source"]
    if "registry" in source:
        return _release(package, source["registry"], base)
    if "git" in source:
        address = urlsplit(source["git"])
        inside = parse_qs(address.query).get("subdirectory", [""])[0]
        return from_git(name, re.split(r"[?#]", source["git"])[0], address.fragment, inside)
    if "url" in source or "path" in source:
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        file: TomlTable = package.get("sdist") or next(iter(package.get("wheels", ())), {})
        return _file_entry(name, (source.get("url") or source["path"]) + inside, base, file)
    path = next(iter(source.values()), ".")
    if "virtual" in source and path != ".":
        return unavailable(name, f"a member of the workspace, in {path}")
    return _path_entry(name, path, base, "editable" in source)


def _read_pdm(lock: TomlTable, draft: Draft) -> None:
    draft.formats.append("pdm.lock")
    if len(targets := lock["metadata"].get("targets", [])) == 1:
        _require_python(targets[0].get("requires_python"), draft)
    for package in _with_listed_files(lock):
        if draft.markers.holds_for_some_extra(package.get("marker", "")):
            draft.add(_pdm_entry(package, draft.base))


def _pdm_entry(package: TomlTable, base: Path) -> PackageEntry:
    name = package["name"]
    if "git" in package:
        revision = package.get("revision") or package.get("ref", "")
        return from_git(name, package["git"], revision, package.get("subdirectory"))
    if kinds := package.keys() & {"hg", "svn", "bzr"}:
        return unavailable(name, f"a {kinds.pop()} checkout")
    if place := package.get("path") or package.get("url"):
        place = re.sub(r"^(?:file:///\$\{PROJECT_ROOT\}|\{root:uri\})", ".", place)
        return _file_entry(name, place, base, next(iter(package.get("files", ())), {}))
    # PDM leaves the local part of a version out, except in the names of the files.
    names = (unquote(file.get("file") or file.get("url", "")) for file in package["files"])
    parts = {
        found[1] if (found := re.search(r"-\d[\w.!]*(\+[\w.]+?)(?:-|\.tar\.gz$)", name)) else ""
        for name in names
    }
    local = parts.pop() if len(parts) == 1 and "+" not in package["version"] else ""
    return _release(package | {"version": package["version"] + local}, None, base)


def _with_listed_files(lock: TomlTable) -> list[TomlTable]:
    """Return the packages with their files, which early locks of Poetry and PDM keep in a table at the end."""
    listed = lock.get("metadata", {}).get("files", {})
    return [
        {
            "files": listed.get(package["name"])
            or listed.get(f"{package['name']} {package.get('version')}", [])
        }
        | package
        for package in lock["package"]
    ]


def _read_poetry(lock: TomlTable, draft: Draft) -> None:
    draft.formats.append("poetry.lock")
    _require_python(lock.get("metadata", {}).get("python-versions"), draft)
    # The metadata comes last, so a lock without it has lost its end.
    draft.has_gaps |= "metadata" not in lock
    packages = _with_listed_files(lock)
    if not any("groups" in package for package in packages):
        packages = _narrow_old_poetry(packages, draft)
    for package in packages:
        markers = package.get("markers", "")
        if not isinstance(markers, dict):
            markers = dict.fromkeys(package.get("groups", ["main"]), markers)
        groups = package.get("groups", ["main"])
        if any(draft.markers.holds_for_some_extra(markers.get(group, "")) for group in groups):
            draft.add(_poetry_entry(package, draft.base))


def _narrow_old_poetry(packages: list[TomlTable], draft: Draft) -> list[TomlTable]:
    """Return the packages that apply here, from a lock written before Poetry 2.

    Such a lock has no markers on packages, and does not say which ones the project asks for.
    """
    conditions = defaultdict(list)
    versions = defaultdict(list)
    for package in packages:
        versions[package_name(package["name"])].append(package)
        for name, needs in package.get("dependencies", {}).items():
            for need in needs if isinstance(needs, list) else [needs]:
                conditions[package_name(name)].append(
                    need.get("markers", "") if isinstance(need, dict) else ""
                )

    def for_other_platform(marker: str) -> bool:
        on_platform = re.search(r"sys_platform|platform_(?:system|machine)|os_name", marker)
        return bool(on_platform) and not draft.markers.holds_for_some_extra(marker)

    kept = []
    for name, forks in versions.items():
        fitting = [fork for fork in forks if draft.markers.allows(fork.get("python-versions", ""))]
        if conditions[name] and all(map(for_other_platform, conditions[name])):
            draft.add(unavailable(name, "the lock needs it only on other platforms", private=False))
        elif fitting:
            kept.append(max(fitting, key=lambda fork: Version(fork["version"])))
        else:
            draft.add(unavailable(name, "the lock has it only for other versions of Python", private=False))
    return kept


def _poetry_entry(package: TomlTable, base: Path) -> PackageEntry:
    name, source = package["name"], package.get("source", {})
    match source.get("type"):
        case "git":
            revision = source.get("resolved_reference") or source["reference"]
            return from_git(name, source["url"], revision, source.get("subdirectory"))
        case "directory":
            return _path_entry(name, source["url"], base, bool(package.get("develop")))
        case "file" | "url":
            return _file_entry(name, source["url"], base, next(iter(package["files"]), {}))
        case None | "legacy" | "PyPI":
            return _release(package, source.get("url", USUAL), base)
    return unavailable(name, f"its source is of the unknown type {source['type']!r}")
