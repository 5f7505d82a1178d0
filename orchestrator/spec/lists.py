"""Collect every list of packages that a project keeps, so that what its tests need can be found among them."""

import ast
import configparser
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from orchestrator.model.errors import BadInput
from orchestrator.model.requirement import name_of
from orchestrator.spec import declared
from orchestrator.spec.pyproject import Project
from orchestrator.spec.requirements import INCLUDE, read_requirements, requirement
from orchestrator.spec.text import optional_toml, read_text
from orchestrator.spec.well_known import WELL_KNOWN
from orchestrator.system.syntax import syntax_tree

MAIN_FILES = ("requirements.txt", "requirements/base.txt", "requirements/main.txt")
_FOR_TESTS = {"test", "tests", "testing", "unittest", "unittests", "pytest", "hatch-test"}
_FOR_DEVELOPMENT = {"dev", "devel", "develop", "development"}
_FOR_RUNNING = {"base", "common", "core", "main", "prod", "production", "runtime"}
_FILES = (
    "*req*.txt",
    "*requirements*.in",
    "*requirements*.pip",
    "req*/*.txt",
    "req*/*.in",
    "*/*requirements*.txt",
)
_NAMED_AS_LIST = re.compile(r"requirement|(?<![a-z])req(s|uire[sd]?)?(?![a-z])")
"""The patterns above also match data, such as frequencies.txt and requests.txt."""
_NAMES_AN_INDEX = re.compile(
    r"-[if]\W*(https?:|\{env:)|--(extra-|default-)?index|--find-links|indexserver|index-url"
    r"|(PIP|UV)_\w*(INDEX|FIND_LINKS)"
)
_CI_FILES = (".github/workflows/*.y*ml", ".travis.yml", ".gitlab-ci.yml", ".circleci/config.yml", "Makefile")


class Rank(IntEnum):
    """How likely a list is to be what the tests need, the likeliest first."""

    TESTS = 0
    RUNNER = 1
    """What tox, hatch or setuptools installs to run the tests."""
    DEVELOPMENT = 2
    MAIN = 3
    """requirements.txt, or the packages of a Pipfile."""
    OTHER = 4
    LOOSE = 5
    """Names that were never meant to be installed all together, so they are taken one at a time."""


@dataclass(frozen=True)
class PackageList:
    title: str
    """What to call it in a sentence."""
    rank: Rank
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    workspace_groups: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    lines: tuple[str, ...] = ()
    index_options: tuple[tuple[str, Path], ...] = ()
    """Those of the requirements files from which its lines were picked."""

    def part(self, title: str, lines: Iterable[str]) -> "PackageList":
        """Return a list of just these lines, which still come from this list's indexes."""
        options = tuple(option for file in self.files for option in read_requirements(file).options)
        return PackageList(title, Rank.LOOSE, lines=tuple(lines), index_options=self.index_options + options)


def package_lists(project: Project, tests_require: Sequence[str] = ()) -> list[PackageList]:
    """Return the lists, the likeliest first. A tool's file that cannot be read is for that tool to report."""
    found = [*_groups_and_extras(project), *_requirements_files(project.root)]
    found.append(_typed("tests_require", Rank.RUNNER, project, tests_require))
    for reader in (_tox, _hatch, _pipfile, _scripts):
        with suppress(BadInput, ValueError, TypeError, AttributeError, configparser.Error):
            found.extend(reader(project))
    filled = (listed for listed in found if listed != PackageList(listed.title, listed.rank))
    return sorted(filled, key=lambda listed: listed.rank)


def _rank(name: str) -> Rank:
    return Rank.TESTS if name in _FOR_TESTS else Rank.DEVELOPMENT if name in _FOR_DEVELOPMENT else Rank.OTHER


def _groups_and_extras(project: Project) -> Iterator[PackageList]:
    for name in declared.group_names(project):
        yield PackageList(f"the group {name}", _rank(name), groups=(name,))
    for name in declared.extra_names(project):
        yield PackageList(f"the extra {name}", _rank(name), extras=(name,))
    if (root := project.workspace) is not project:
        for name in declared.group_names(root):
            rank = max(_rank(name), Rank.DEVELOPMENT)
            yield PackageList(f"the workspace's group {name}", rank, workspace_groups=(name,))


def _requirements_files(root: Path) -> Iterator[PackageList]:
    files = [file for pattern in _FILES for file in sorted(root.glob(pattern)) if file.is_file()]
    for file in dict.fromkeys(files):
        if not _NAMED_AS_LIST.search(name := file.relative_to(root).as_posix()):
            continue
        is_compiled = file.suffix == ".in" and file.with_suffix(".txt") in files
        words = [word for word in re.split(r"[-_./]", name.lower())[:-1] if not word.startswith("req")]
        if not (is_compiled or name.startswith(".") or ".egg-info" in name or "constraints" in words):
            is_main = _FOR_RUNNING.issuperset(words) and ("/" not in name or name.startswith("req"))
            rank = Rank.MAIN if is_main else max(map(_rank, words))
            yield PackageList(name, rank, files=(file,))


def _typed(
    title: str,
    rank: Rank,
    project: Project,
    texts: Iterable[Any],
    extras: Iterable[str] = (),
    groups: Iterable[str] = (),
    *,
    settings: object = "",
) -> PackageList:
    """Make a list from what a tool hands to pip. Options, and lines that only the tool can expand, are left out.

    If the tool's `settings` name an index, a package may be private, and the default index's a stranger's.
    """
    lines, files = [], []
    for text in (text.strip() for text in texts if isinstance(text, str)):
        if include := INCLUDE.fullmatch(text):
            if include["flag"] in ("-r", "--requirement") and (project.root / include["file"]).is_file():
                files.append(Path(os.path.normpath(project.root / include["file"])))
        elif text and "{" not in text and "$" not in text:
            with suppress(BadInput):
                lines.append(requirement(text, project.root))
    if _NAMES_AN_INDEX.search(str(settings)):
        lines = [line for line in lines if name_of(line) in (None, *WELL_KNOWN) or "@" in line]

    def existing(names: Iterable[str], known: list[str]) -> tuple[str, ...]:
        return tuple(name for name in map(canonicalize_name, names) if name in known)

    return PackageList(
        title,
        rank,
        existing(extras, declared.extra_names(project)),
        existing(groups, declared.group_names(project)),
        files=tuple(files),
        lines=tuple(lines),
    )


def _tox(project: Project) -> Iterator[PackageList]:
    table = optional_toml(project.root / "tox.toml") or project.table("tool", "tox")
    environments = {"": table.get("env_run_base", {}), **table.get("env", {})}
    settings = configparser.RawConfigParser(strict=False, inline_comment_prefixes="#")
    settings.read_string(table.get("legacy_tox_ini", ""))
    for file in filter(Path.is_file, (project.root / "setup.cfg", project.root / "tox.ini")):
        settings.read_string(read_text(file))

    def values(section: str, key: str) -> list[str]:
        text = settings.get(section, key, fallback="")
        for _ in range(3):  # A reference to another section may itself hold one.
            text = re.sub(r"\{\[(.+?)\](\w+)\}", lambda to: settings.get(to[1], to[2], fallback=""), text)
        return text.splitlines() if key == "deps" else re.split(r"\s*[,\n]\s*", text)

    for section in (section for section in settings.sections() if section.partition(":")[0] == "testenv"):
        keys = ("deps", "extras", "dependency_groups")
        environments[section.partition(":")[2]] = {key: values(section, key) for key in keys}
    # Environments inherit from one another, and from the section of tox itself.
    everything = [
        environments,
        *(dict(settings[name]) for name in settings if name.startswith(("tox", "testenv"))),
    ]
    sometimes = []
    for name, keys_of in environments.items():
        deps = keys_of.get("deps", ())
        texts = [
            re.sub(r"\{(toxinidir|tox_root)\}(/|\{/\})?", "./", str(text))
            for text in (deps.splitlines() if isinstance(deps, str) else deps)
        ]
        conditional = [re.fullmatch(r"\s*[\w{}!,. -]+:\s+(.+)", text) for text in texts]
        # Such lines choose among versions, as `django22: Django<3` does.
        sometimes += [name_of(found[1]) for found in conditional if found and "@" not in found[1]]
        yield _typed(
            f"tox's environment {name}" if name else "what tox installs",
            max(_rank(name), Rank.RUNNER) if name else Rank.RUNNER,
            project,
            (text for text, found in zip(texts, conditional, strict=True) if not found),
            keys_of.get("extras", ()),
            keys_of.get("dependency_groups", ()),
            settings=everything,
        )
    yield _typed("tox's settings", Rank.LOOSE, project, sometimes, settings=everything)


def _hatch(project: Project) -> Iterator[PackageList]:
    environments = project.table("tool", "hatch", "envs") | optional_toml(project.root / "hatch.toml").get(
        "envs", {}
    )
    for name, table in environments.items():
        yield _typed(
            f"hatch's environment {name}",
            Rank.DEVELOPMENT if name == "default" else max(_rank(name), Rank.RUNNER),
            project,
            [*table.get("dependencies", ()), *table.get("extra-dependencies", ())],
            table.get("features", ()),
            table.get("dependency-groups", ()),
            settings=environments,
        )


def _pipfile(project: Project) -> Iterator[PackageList]:
    """Yield a list for each category. Where a package comes from is read with the project's other sources."""
    for category, table in optional_toml(project.root / "Pipfile").items():
        if category not in ("source", "requires", "scripts", "pipenv"):
            entries = {
                name: given if isinstance(given, dict) else {"version": given}
                for name, given in table.items()
            }
            texts = (
                (str(project.root / entry["path"]) if "path" in entry else name)
                + f"[{','.join(entry.get('extras', ()))}]"
                + entry.get("version", "").removeprefix("*")
                + _pipfile_marker(entry)
                for name, entry in entries.items()
            )
            rank = Rank.MAIN if category == "packages" else _rank(category.removesuffix("-packages"))
            yield _typed(f"the Pipfile's {category}", rank, project, texts)


def _pipfile_marker(entry: dict[str, Any]) -> str:
    """Return an entry's marker, of which Pipenv also takes each variable as a key of its own."""
    parts = [f"{key} {entry[key]}" for key in default_environment() if key in entry]
    marker = " and ".join(f"({part})" for part in (entry.get("markers"), *parts) if part)
    return marker and f"; {marker}"


def _scripts(project: Project) -> Iterator[PackageList]:
    """Yield the packages that the project's CI and its noxfile install by name."""
    for file in (file for pattern in _CI_FILES for file in sorted(project.root.glob(pattern))):
        text, words = re.sub(r"\$\{\{.*?\}\}", "$", read_text(file).replace("\\\n", " ")), []
        variables = re.sub(r"\bpip3? install .*", "", text)
        for command in re.findall(r"\bpip3? install ([^\n;&|#]+)", text):
            with suppress(ValueError):
                words += _named(shlex.split(command))
        yield _typed(str(file.relative_to(project.root)), Rank.LOOSE, project, words, settings=variables)
    if (file := project.root / "noxfile.py").is_file() and (tree := syntax_tree(text := read_text(file))):
        calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
        installs = (call for call in calls if getattr(call.func, "attr", "") == "install")
        words = [str(word.value) for call in installs for word in call.args if isinstance(word, ast.Constant)]
        yield _typed(file.name, Rank.LOOSE, project, _named(words), settings=text)


def _named(words: Sequence[str]) -> list[str]:
    """Return the packages among pip's arguments; or none, if these may come from another index."""
    if any(re.match(r"-[if]$|--(extra-)?index|--find-links", word) for word in words):
        return []
    pairs = zip(["", *words], words, strict=False)
    takes_value = ("-r", "-c", "-e", "-t", "--requirement", "--constraint", "--group", "--target")
    return [word for before, word in pairs if before not in takes_value and name_of(word) and "@" not in word]
