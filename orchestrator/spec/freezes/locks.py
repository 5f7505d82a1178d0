"""Read the locks of uv, Poetry, PDM, Pipenv and pixi, and pylock.toml, with all their extras and groups."""

import json
import os
import platform
import re
import tomllib
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import tomli_w
import yaml
from packaging.version import Version

from orchestrator.model.errors import BadInput, Trouble
from orchestrator.model.phrases import listed
from orchestrator.model.recipe import USUAL
from orchestrator.spec.freezes.conda import read_exported
from orchestrator.spec.freezes.draft import (
    Draft,
    PackageEntry,
    Rank,
    editable,
    from_address,
    from_git,
    release,
    unavailable,
)
from orchestrator.spec.freezes.freeze import Origin
from orchestrator.spec.pyproject import FILE
from orchestrator.spec.requirements import package_name
from orchestrator.spec.text import exists
from orchestrator.spec.tool_sources import index_address
from orchestrator.system import folders, uv
from orchestrator.system.watch import Watch

TomlTable = dict[str, Any]
_Part = tuple[str, str]
"""`extra`, `group` or `package`, and a name."""

_PACKAGE_TABLE = re.compile(r"^[ \t]*\[\[[ \t]*packages?[ \t]*\]\]", re.MULTILINE)
_FIRST_LINE = re.compile(r"^[ \t]*(?:[\w\"'-]+[ \t]*=[^=]|\[)", re.MULTILINE)
_PIPENV_START = re.compile(r'\{\s*"_meta"\s*:')
_PIXI_START = re.compile(r"^version: \d+\s*\n(?=environments:|platforms:)", re.MULTILINE)
_UV_FACTS = {"name", "version", "source", "sdist", "wheels"}
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
# A base loader keeps a version such as 3.10 as it was written, and Python's takes seconds for a large lock.
_YAML_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_USE_IT_WHOLE = "Use the whole file as its tool wrote it."
OWN_PROJECT = "the lock's own project"


def read_lock(text: str, draft: Draft) -> bool:
    """Read the text if it is a lock, and say whether it was."""
    try:
        if start := _PIPENV_START.search(text):
            _read_pipenv(json.JSONDecoder().raw_decode(text, start.start())[0], draft)
        elif start := _PIXI_START.search(text):
            _read_pixi(yaml.load(text[start.start() :], _YAML_LOADER), draft)
        elif (start := _FIRST_LINE.search(text)) and _PACKAGE_TABLE.search(text):
            _read_toml("\n" * text.count("\n", 0, start.start()) + text[start.start() :], draft)
        else:
            return False
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        StopIteration,
        yaml.YAMLError,
    ) as error:
        is_syntax = isinstance(error, tomllib.TOMLDecodeError | json.JSONDecodeError)
        detail = error if is_syntax else getattr(error, "problem", "an entry has the wrong shape")
        raise BadInput(f"This lock is damaged ({detail}). {_USE_IT_WHOLE}") from None
    draft.claims_complete = True
    return True


def _read_toml(text: str, draft: Draft) -> None:
    lock = tomllib.loads(text)
    for package in lock.get("packages") or lock["package"]:
        if not isinstance(package.get("version", ""), str):
            raise TypeError(package)
    if "packages" in lock:
        draft.formats.append("pylock.toml")
        _read_pylock(lock, draft)
    elif "lock_version" in lock.get("metadata", {}):
        _read_pdm(lock, draft)
    elif "metadata" in lock or any("python-versions" in package for package in lock["package"]):
        _read_poetry(lock, draft)
    else:
        _read_uv(text, lock, draft)


def _require_python(specifier: object, draft: Draft) -> None:
    if isinstance(specifier, str) and re.match(r"[<>=~!]", specifier):
        draft.markers.requires_python = specifier


def _read_pylock(lock: TomlTable, draft: Draft) -> None:
    _require_python(lock.get("requires-python"), draft)
    for package in lock.get("packages", ()):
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
    inside = f"#subdirectory={file['subdirectory']}" if "subdirectory" in file else ""
    return _file_entry(name, (file.get("url") or file["path"]) + inside, base, file)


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


def _read_uv(text: str, lock: TomlTable, draft: Draft) -> None:
    """Have uv say which packages apply, with all the extras and groups that can be had together."""
    draft.formats.append("uv.lock")
    members = {
        package["name"]: place
        for package in lock["package"]
        for place in package["source"].values()
        if place == "." or package["name"] in lock.get("manifest", {}).get("members", ())
    }
    if not (members or "manifest" in lock):
        # An excerpt, which has no root to start from. Each package in it counts, without what it needs.
        packages = [{key: package[key] for key in package.keys() & _UV_FACTS} for package in lock["package"]]
        needs = [{"name": package["name"]} for package in packages]
        lock = {
            "version": 1,
            "requires-python": ">=3",
            "manifest": {"requirements": needs},
            "package": packages,
        }
        text, draft.has_gaps = tomli_w.dumps(lock), True
    dropped = _dropped(lock.get("conflicts", ()), members, draft)
    options = [f"--no-{kind}={name}" for kind, name in dropped if kind != "package"]
    kept = [f"--package={name}" for name in members if ("package", name) not in dropped]
    options += kept if len(kept) < len(members) else ["--all-packages"]
    hashed = _with_hashed_files(lock)
    text = text if hashed == lock else tomli_w.dumps(hashed)
    _read_pylock(_exported(text, draft.base.resolve(), tuple(members.items()), *options), draft)
    # uv exports only what it would install.
    for package in lock["package"]:
        if place := package["source"].get("virtual"):
            reason = OWN_PROJECT if place == "." else f"a member of the workspace, in {place}"
            draft.add(unavailable(package["name"], reason))


def _dropped(conflicts: list[list[TomlTable]], members: dict[str, str], draft: Draft) -> list[_Part]:
    """Return the extras, groups and members that have to be left out, as they conflict and were not asked for."""
    asked, dropped = draft.asked, list[_Part]()
    wanted = {("extra", name) for name in asked.extras} | {("group", name) for name in asked.groups}
    wanted |= {
        ("package", name) for name, place in members.items() if (draft.base / place).resolve() == asked.root
    }
    for conflict in conflicts:
        parts = [
            next((kind, item[kind]) for kind in ("extra", "group", "package") if kind in item)
            for item in conflict
        ]
        left = [part for part in dict.fromkeys(parts) if part not in dropped]
        chosen = [part for part in left if part in wanted]
        if len(chosen) > 1:
            names = listed([" ".join(part) for part in chosen])
            raise BadInput(f"The project says that {names} conflict. Ask for only one of them.")
        if not chosen and not asked.is_all:
            chosen = left[:1]
            for part in left[1:]:
                draft.note_unused(f"{' '.join(part)} is left out, as it conflicts with {' '.join(left[0])}")
        dropped += [part for part in left if part not in chosen]
    return dropped


def _with_hashed_files(lock: TomlTable) -> TomlTable:
    """Return a uv.lock without the files that have no hash. uv would download each, to export its hash."""

    def hashed(package: TomlTable) -> TomlTable:
        kept = {key: value for key, value in package.items() if key != "sdist" or "hash" in value}
        wheels = [file for file in package.get("wheels", ()) if "hash" in file]
        return kept | {"wheels": wheels} if "wheels" in package else kept

    return lock | {"package": list(map(hashed, lock["package"]))}


@lru_cache(8)
def _exported(text: str, base: Path, members: tuple[tuple[str, str], ...], *options: str) -> TomlTable:
    """Return a uv.lock in the form of a pylock.toml."""
    arguments = ["export", "--frozen", "--offline", "--quiet", "--all-extras", "--all-groups", *options]
    with folders.scratch() as scratch:
        # The copy keeps the whole path, as uv makes that of an index absolute.
        folder = scratch / "copy" / base.relative_to(base.anchor)
        folders.replace_file(folder / "uv.lock", text.encode())
        # A lock may come alone. uv wants a workspace around it, but reads only the names of the members there.
        stubs: dict[str, TomlTable] = {".": {}}
        for number, (name, place) in enumerate(members):
            stubs[place if place == "." else f"members/{number}"] = {
                "project": {"name": name, "version": "0"}
            }
        stubs["."]["tool"] = {"uv": {"workspace": {"members": ["members/*"]}}}
        for place, tables in stubs.items():
            folders.replace_file(folder / place / FILE, tomli_w.dumps(tables).encode())
        try:
            uv.run(
                [*arguments, "--output-file=pylock.toml"], folder=folder, cache=scratch / "uv", watch=Watch()
            )
        except Trouble as error:
            problem = re.match(r"uv failed: (.*?)(?:: \|.*|\.)$", str(error).replace(f"{folder}/", ""))
            if not problem:
                raise
            raise BadInput(f"This lock is damaged ({problem[1]}). {_USE_IT_WHOLE}") from None
        exported = (folder / "pylock.toml").read_text(encoding="utf-8")
        return tomllib.loads(exported.replace((scratch / "copy").as_uri(), "file://"))


def _read_pipenv(lock: TomlTable, draft: Draft) -> None:
    draft.formats.append("Pipfile.lock")
    meta = lock.pop("_meta")
    requires = meta.get("requires", {})
    draft.add_python(requires.get("python_full_version") or requires.get("python_version", ""), Rank.PIP)
    indexes = {source["name"]: os.path.expandvars(source["url"]) for source in meta.get("sources", ())}
    # Where two categories differ, Pipenv installs the default one's version.
    categories = [*lock.values(), lock.get("default", {})]
    packages = {
        name: package
        for category in categories
        for name, package in category.items()
        if draft.markers.holds_for_some_extra(package.get("markers", ""))
    }
    for name, package in packages.items():
        if "git" in package:
            url = package["git"].removeprefix("git+")
            draft.add(from_git(name, url, package.get("ref", ""), package.get("subdirectory")))
        elif place := package.get("file") or package.get("path"):
            draft.add(_file_entry(name, place, draft.base, {}))
        elif kinds := package.keys() & {"hg", "svn", "bzr"}:
            draft.add(unavailable(name, f"a {kinds.pop()} checkout"))
        elif package.get("version", "").startswith("=="):
            files = [{"hash": text} for text in package.get("hashes", ())]
            index = indexes.get(package.get("index")) or next(iter(indexes.values()), USUAL)
            table = {"name": name, "version": package["version"].lstrip("="), "files": files}
            draft.add(_release(table, index, draft.base))
        else:
            draft.add(unavailable(name, "the lock has no version of it", private=False))


def _read_pixi(lock: TomlTable, draft: Draft) -> None:
    """Read the environment for the tests, or else the default one, on this platform."""
    draft.formats.append("pixi.lock")
    environments, here = lock["environments"], _CONDA_PLATFORMS.get(platform.machine(), platform.machine())
    chosen = next(name for name in ("test", "tests", "default", *environments) if name in environments)
    if len(environments) > 1:
        draft.note_unused(f"the environments other than {chosen} are left out")
    subdirs = {table["name"]: table.get("subdir") for table in lock.get("platforms", ())}
    platforms = environments[chosen]["packages"]
    packages = next((items for name, items in platforms.items() if (subdirs.get(name) or name) == here), None)
    if packages is None:
        raise BadInput(
            f"This lock has no packages for {here}. Add them with `pixi workspace platform add {here}`."
        )
    # Before version 6, a package's table names its place as `url` or `path`.
    tables = {table.get("pypi") or table.get("url") or table.get("path"): table for table in lock["packages"]}
    for item in packages:
        if "pypi" in item:
            draft.add(_pixi_entry(item["pypi"].removeprefix("direct+"), tables[item["pypi"]], draft.base))
        elif not read_exported(item.get("conda", ""), draft):
            draft.note_unused(" ".join(map(str, item.values())))


def _pixi_entry(place: str, package: TomlTable, base: Path) -> PackageEntry:
    name, file = package["name"], {"url": place, "hashes": {"sha256": package.get("sha256", "")}}
    if place.startswith("git+"):
        address = urlsplit(place)
        inside = parse_qs(address.query).get("subdirectory", [""])[0]
        return from_git(name, re.split(r"[?#]", place.removeprefix("git+"))[0], address.fragment, inside)
    if "://" not in place or package.get("pypi", place) != place:
        return _file_entry(name, place, base, file)
    return _release(package | {"wheels": [file]}, package.get("index"), base)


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
    files = lock.get("metadata", {}).get("files", {})
    return [
        {"files": files.get(package["name"]) or files.get(f"{package['name']} {package.get('version')}", [])}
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
