"""Read where pip, Poetry, PDM and Pipenv are told to get a project's packages."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from platformdirs import user_config_path

from orchestrator.model.addresses import redacted, with_login, without_credentials
from orchestrator.model.errors import BadInput, nearest
from orchestrator.model.recipe import FLAT, USUAL, PackageSource
from orchestrator.spec import declared
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.spec.requirements import INDEX_OPTION, remote_requirement, requirement
from orchestrator.spec.text import optional_toml


@dataclass
class ToolSources:
    """What one tool's settings say. Addresses may hold logins."""

    urls: list[str] = field(default_factory=lambda: [USUAL])
    """The indexes to search, in order."""
    explicit: list[str] = field(default_factory=list)
    only: dict[str, list[str]] = field(default_factory=dict)
    """For a pattern of names, the only indexes that may serve them."""
    never: dict[str, list[str]] = field(default_factory=dict)
    packages: list[PackageSource] = field(default_factory=list)


def index_address(text: str, base: Path, *, flat: bool = False) -> str:
    """Return an index's address, with a folder made absolute and a flat index marked as such."""
    url = text if re.match(r"\w+:/", text) else (base / Path(text).expanduser()).resolve().as_uri()
    return url + FLAT if flat else url.rstrip("/")


def from_pip_options(lines: Iterable[tuple[str, Path]]) -> ToolSources:
    """Read the lines of requirements files that name indexes. Each comes with the folder of its file."""
    links, extras, main, searches = [], [], USUAL, True
    for line, base in lines:
        for option in INDEX_OPTION.finditer(line):
            flag, url = option["flag"], option["url"]
            if not flag:
                searches = False
            elif flag in ("-f", "--find-links"):
                # As in pip, a folder is sought beside the file first.
                links.append(index_address(url, base if (base / url).exists() else Path.cwd(), flat=True))
            elif "extra" in flag:
                extras.append(index_address(url, Path.cwd()))
            else:
                main = index_address(url, Path.cwd())
    return ToolSources([*links, *extras, main] if searches else links)


def from_project(project: Project) -> list[ToolSources]:
    with _reading(project.root / FILE):
        found = [_from_poetry(project), _from_pdm(project)]
    if (file := project.root / "Pipfile").is_file():
        with _reading(file):
            found.append(_from_pipfile(file))
    return found


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (BadInput, tomllib.TOMLDecodeError) as error:
        raise BadInput(f"{file}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{file}: A source cannot be read ({redacted(repr(error))}). Give each a `name` and a `url`."
        ) from None


def _from_poetry(project: Project) -> ToolSources:
    primary, supplemental, named = list[str](), list[str](), {}
    for table in project.table("tool", "poetry").get("source", []):
        name, url = table["name"].lower(), USUAL
        if name != "pypi" or "url" in table:
            variable = f"POETRY_HTTP_BASIC_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
            url = with_login(
                index_address(table["url"], project.root, flat=table["url"].endswith(".html")),
                *(os.environ.get(f"{variable}_{part}", "") for part in ("USERNAME", "PASSWORD")),
            )
        named[name] = url
        priority = table.get("priority", "secondary" if table.get("secondary") else "primary")
        if priority != "explicit":
            (supplemental if priority in ("supplemental", "secondary") else primary).append(url)
    # Poetry pools its primary sources, so their order does not put the default index before a private one.
    primary.sort(key=lambda url: url == USUAL)
    implied = [] if primary or "pypi" in named else [USUAL]
    found = ToolSources([*primary, *implied, *supplemental], [url for url in named.values() if url])
    for name, details in declared.poetry_entries(project):
        marker = declared.poetry_marker(details)
        if "source" in details:
            found.packages += _assigned(name, details["source"].lower(), {"pypi": USUAL} | named, marker)
        else:
            reference = details.get("rev") or details.get("tag") or details.get("branch")
            found.packages += _direct(name, details, reference, project.root, marker)
    return found


def _from_pdm(project: Project) -> ToolSources:
    found, named = ToolSources(), {}
    files = [user_config_path("pdm") / "config.toml"] if project.table("tool", "pdm") else []
    stored = {
        key: value
        for file in (*files, project.root / "pdm.toml")
        for key, value in optional_toml(file).get("pypi", {}).items()
    }
    tables = {name: table for name, table in stored.items() if isinstance(table, dict) and "url" in table}
    tables |= {"pypi": {"url": stored["url"]}} if "url" in stored else {}
    for table in project.table("tool", "pdm").get("source", []):
        tables[table["name"]] = stored.get(table["name"], tables.get(table["name"], {})) | table
    for name, table in tables.items():
        if name != "pypi" and not table.get("url"):
            raise BadInput(
                f"The source {name} has no `url`. Give it there, or with `pdm config pypi.{name}.url`."
            )
        url = USUAL
        if text := table.get("url"):
            text = re.sub(r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}", project.root.as_uri(), text)
            url = with_login(
                index_address(os.path.expandvars(text), project.root, flat=table.get("type") == "find_links"),
                *(os.path.expandvars(table.get(part, "")) for part in ("username", "password")),
            )
        named[name] = url
        for key, rules in (("include_packages", found.only), ("exclude_packages", found.never)):
            for pattern in table.get(key, ()):
                rules.setdefault(pattern, []).append(url)
    resolution = project.table("tool", "pdm", "resolution")
    if resolution.get("respect-source-order"):
        found.urls = list((named if "pypi" in named else {"pypi": USUAL} | named).values())
    else:
        main = named.pop("pypi", USUAL)
        found.urls = [*named.values(), main]
    for name, wanted in resolution.get("overrides", {}).items():
        if "://" in wanted:
            kind = "git" if wanted.startswith("git+") else "url"
            found.packages += _direct(canonicalize_name(name), {kind: wanted}, None, project.root)
    return found


def _from_pipfile(file: Path) -> ToolSources:
    tables = optional_toml(file)
    named = {
        table["name"]: index_address(os.path.expandvars(table["url"]), file.parent)
        for table in tables.pop("source", [])
    }
    # Pipenv searches only the first source, unless a package names another.
    found = ToolSources(list(named.values())[:1] or [USUAL], list(named.values()))
    for category in (table for table in tables.values() if isinstance(table, dict)):
        for key, details in category.items():
            if isinstance(details, dict) and "index" in details:
                found.packages += _assigned(canonicalize_name(key), details["index"], {"pypi": USUAL} | named)
            elif isinstance(details, dict) and details.get("path") != ".":
                found.packages += _direct(canonicalize_name(key), details, details.get("ref"), file.parent)
    return found


def _assigned(name: str, source: str, named: dict[str, str], marker: str = "") -> Iterator[PackageSource]:
    if source not in named:
        raise BadInput(
            f"{name} is to come from {source}, but no source is called that.{nearest(source, named)}"
        )
    yield PackageSource(name, "index", without_credentials(named[source]), marker)


def _direct(
    name: str, details: dict[str, Any], reference: str | None, base: Path, marker: str = ""
) -> Iterator[PackageSource]:
    """Yield the repository, address or path that a dependency's table gives. It may be one that cannot be had."""
    inside = f"#subdirectory={details['subdirectory']}" if details.get("subdirectory") else ""
    place = details.get("url") or details.get("file") or details.get("path")
    try:
        if git := details.get("git"):
            git = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", git.removeprefix("git+"))
            address = f"git+{git}{f'@{reference}' if reference else ''}{inside}"
            remote_requirement(f"{name} @ {address}")
            yield PackageSource(name, "git", address, marker)
        elif place and re.match(r"https?://", place):
            remote_requirement(f"{name} @ {place}")
            yield PackageSource(name, "url", place + inside, marker)
        elif place:
            path = place if place.startswith("file:") else str(base / place)
            yield PackageSource(name, "path", requirement(path, base), marker)
        elif kinds := details.keys() & {"hg", "svn", "bzr"}:
            yield barred(name, f"The project takes {name} from {kinds.pop()}", marker)
    except (BadInput, ValueError):
        where = redacted(details.get("git") or str(place))
        yield barred(name, f"The project takes {name} from {where}, which cannot be reached", marker)


def barred(name: str, fact: str, marker: str = "") -> PackageSource:
    """Return the source that keeps the index's namesake of a package out, with the message for when it is needed."""
    advice = (
        "The index's package of that name may be a stranger's. Give its folder, wheel or address with --with, "
        f"or `--with {name}==VERSION` if the index's is the right one."
    )
    return PackageSource(name, "none", f"{fact}. {advice}", marker)
