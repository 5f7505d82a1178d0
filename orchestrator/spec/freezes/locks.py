"""Read uv.lock, pylock.toml and poetry.lock, with all their extras and groups."""

import re
import tomllib
from collections import defaultdict
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.version import Version

from orchestrator.model.errors import BadInput
from orchestrator.spec.freezes.draft import Draft
from orchestrator.spec.freezes.entry import (
    PackageEntry,
    editable,
    from_address,
    from_git,
    release,
    unavailable,
)
from orchestrator.spec.requirements import package_name

TomlTable = dict[str, Any]

_PACKAGE_TABLE = re.compile(r"^[ \t]*\[\[[ \t]*packages?[ \t]*\]\]", re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*(?:[\w\"'-]+[ \t]*=[^=]|\[)", re.MULTILINE)
_OWN_PROJECT = "the lock's own project"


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
            draft.add(_pylock_entry(package))


def _pylock_entry(package: TomlTable) -> PackageEntry:
    name = package["name"]
    if vcs := package.get("vcs"):
        if vcs["type"] != "git" or "url" not in vcs:
            return unavailable(name, f"a {vcs['type']} checkout")
        return from_git(name, vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
    if folder := package.get("directory"):
        return _folder_entry(name, folder["path"], bool(folder.get("editable")))
    file = package.get("archive")
    if not file and "version" in package:
        return release(name, package["version"])
    file = file or package.get("sdist") or package["wheels"][0]
    return from_address(name, file.get("url") or file["path"])


def _folder_entry(name: str, path: str, is_editable: bool) -> PackageEntry:
    if path == ".":
        return unavailable(name, _OWN_PROJECT)
    return editable(name, path) if is_editable else unavailable(name, f"installed from {path}")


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
            draft.add(_uv_entry(package))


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


def _uv_entry(package: TomlTable) -> PackageEntry:
    name, source = package["name"], package["source"]
    if "registry" in source:
        return release(name, package["version"])
    if "git" in source:
        address = urlsplit(source["git"])
        inside = parse_qs(address.query).get("subdirectory", [""])[0]
        return from_git(name, re.split(r"[?#]", source["git"])[0], address.fragment, inside)
    if "url" in source or "path" in source:
        inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return from_address(name, (source.get("url") or source["path"]) + inside)
    return _folder_entry(name, next(iter(source.values()), "."), "editable" in source)


def _read_poetry(lock: TomlTable, draft: Draft) -> None:
    draft.formats.append("poetry.lock")
    _require_python(lock.get("metadata", {}).get("python-versions"), draft)
    # The metadata comes last, so a lock without it has lost its end.
    draft.has_gaps |= "metadata" not in lock
    packages = lock["package"]
    if not any("groups" in package for package in packages):
        packages = _narrow_old_poetry(packages, draft)
    for package in packages:
        markers = package.get("markers", "")
        if not isinstance(markers, dict):
            markers = dict.fromkeys(package.get("groups", ["main"]), markers)
        groups = package.get("groups", ["main"])
        if any(draft.markers.holds_for_some_extra(markers.get(group, "")) for group in groups):
            draft.add(_poetry_entry(package))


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
            draft.add(unavailable(name, "the lock needs it only on other platforms"))
        elif fitting:
            kept.append(max(fitting, key=lambda fork: Version(fork["version"])))
        else:
            draft.add(unavailable(name, "the lock has it only for other versions of Python"))
    return kept


def _poetry_entry(package: TomlTable) -> PackageEntry:
    name, source = package["name"], package.get("source", {})
    match source.get("type"):
        case "git":
            revision = source.get("resolved_reference") or source["reference"]
            return from_git(name, source["url"], revision, source.get("subdirectory"))
        case "directory":
            return _folder_entry(name, source["url"], bool(package.get("develop")))
        case "file" | "url":
            return from_address(name, source["url"])
        case None | "legacy" | "PyPI":
            return release(name, package["version"])
    return unavailable(name, f"its source is of the unknown type {source['type']!r}")
