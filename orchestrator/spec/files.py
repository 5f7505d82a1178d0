"""Find the user's files that a case depends on."""

import ast
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput
from orchestrator.model.plain import digest
from orchestrator.model.size import GB, show_size
from orchestrator.spec.pyproject import Project
from orchestrator.system import folders, process
from orchestrator.system.syntax import syntax_tree

MAX_BYTES = 2 * GB
MOST_STAMPS = 20_000
_TOOL_FOLDERS = (
    ".git",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".nox",
    ".tox",
    ".hypothesis",
)

Listing = dict[str, os.stat_result]
"""The status of each absolute path. A project may have 100,000 files, so they are strings, looked at once."""


def case_files(
    case: Case, without: Collection[Path], subjects: Iterable[str] = ()
) -> tuple[dict[str, Path], dict[str, str]]:
    """Return the files to copy into the working folder, and the paths to link into it.

    A checkout of one of the `subjects` is left out, as it would be imported in place of the version under test.
    """
    without = [*without, *map(Path, case.data.values())]
    if case.script:
        paths = _listing(_with_imports(case.root / case.script, case.root, without))
        arguments = (Path(word.rpartition("=")[2]) for word in case.command if len(word) < 256)
        inside = (
            case.root / argument
            for argument in arguments
            if not argument.is_absolute() and ".." not in argument.parts
        )
        paths |= _listing(
            file for file in inside if file.is_file() and not any(map(file.is_relative_to, without))
        )
    else:
        paths = _unignored(case.root, without)
    for pattern in case.files:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise BadInput(f"{case.name}: files: {pattern} is outside {case.root}. List it under `data`.")
        found = [case.root] if Path(pattern) == Path() else list(case.root.glob(pattern))
        if not found:
            raise BadInput(f"{case.name}: files: nothing in {case.root} matches {pattern}.")
        for path in found:
            paths |= _wanted(_names_below(path), path, without) if path.is_dir() else _listing([path])
    for checkout in checkouts(case, subjects):
        paths = {path: status for path, status in paths.items() if not f"{path}/".startswith(f"{checkout}/")}
    copies, links = _split(paths, case.root)
    return copies, links | case.data


def checkouts(case: Case, packages: Iterable[str]) -> list[Path]:
    """Return the project's modules that are named after these packages, unless the case itself may be in them."""
    found = []
    for module in (name.replace("-", "_") for name in packages):
        places = [case.root / folder / name for folder in ("", "src") for name in (module, f"{module}.py")]
        for path in (place for place in places if place.suffix or (place / "__init__.py").is_file()):
            named = re.search(
                rf"(?<![\w-]){re.escape(path.name)}{'' if path.suffix else '/'}", " ".join(case.command)
            )
            has_tests = not case.script and any(path.rglob("test*.py"))
            if path.exists() and not (named or has_tests or path.name == case.script):
                found.append(path)
    return found


def project_files(root: Path, without: Collection[Path]) -> dict[str, Path | str]:
    """Return the files that a project is built from."""
    copies, _ = _split(_unignored(root, without), root)
    return {**_version_file(root), **copies}


def own_files(root: Path, without: Collection[Path]) -> list[Path]:
    """Return the files below a folder that git does not ignore, however large they are."""
    return list(map(Path, _unignored(root, without)))


def project_name(root: Path) -> str | None:
    try:
        return Project.at(root).name
    except BadInput:
        return None


def named_paths(words: Iterable[str]) -> tuple[str, ...]:
    """Return the existing files and folders that arguments or variables name by an absolute path."""
    parts = {
        part for word in words for part in (word, *re.split(r"[=:,\s'\"]", word)) if part.startswith(os.sep)
    }
    wide = {Path(os.sep), Path(tempfile.gettempdir())}
    devices = ("/dev/", "/proc/", "/sys/", "//")
    return tuple(
        sorted(
            part
            for part in parts
            if os.access(part, os.F_OK) and Path(part) not in wide and not part.startswith(devices)
        )
    )


def named_stamp(paths: Collection[str]) -> str:
    """Hash the sizes and times of files that were not declared as data. A huge folder counts only in part."""
    return (
        digest([sorted(islice(_stamps(Path(path), set()), MOST_STAMPS)) for path in paths]) if paths else ""
    )


def data_stamp(paths: Collection[str]) -> str:
    """Hash the sizes and times of data files. Their content is not read, as it can be terabytes."""
    return digest([sorted(_stamps(Path(path), set())) for path in paths]) if paths else ""


def commit_of(root: Path) -> str | None:
    commit = process.ask(
        "git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"
    )
    return commit.strip() if commit else None


def _stamps(path: Path, seen: set[Path]) -> Iterator[tuple[str, int, int]]:
    for file in _below(path) if path.is_dir() else [path]:
        if "__pycache__" in file.parts:
            continue
        with suppress(OSError):
            if not file.is_dir():
                status = file.stat()
                yield str(file), status.st_size, status.st_mtime_ns
            elif (real := file.resolve()) not in seen:
                seen.add(real)
                yield from _stamps(file, seen)


def _split(paths: Listing, root: Path) -> tuple[dict[str, Path], dict[str, str]]:
    """Divide paths into those to copy and those to link.

    A symlink to something that is not copied would break. So its target is copied if that is a file, and
    linked as data if it is a folder.
    """
    copies, links, sizes, start = {}, {}, {}, len(str(root).rstrip("/")) + 1

    @cache
    def held() -> set[str]:
        folders = set(map(Path, {text.rpartition("/")[0] for text in paths}))
        return {
            *paths,
            *(
                str(parent)
                for each in folders
                for parent in (each, *each.parents)
                if parent.is_relative_to(root)
            ),
        }

    for text, status in paths.items():
        name, path = text[start:], Path(text)
        if not stat.S_ISLNK(status.st_mode) or (
            not path.readlink().is_absolute() and str(path.resolve()) in held()
        ):
            copies[name], sizes[name] = path, status.st_size
        elif path.is_dir():
            links[name] = str(path.resolve())
        elif path.exists():
            copies[name], sizes[name] = path.resolve(), path.stat().st_size
    if sum(sizes.values()) > MAX_BYTES:
        raise BadInput(
            f"{root} holds {show_size(sum(sizes.values()))}, which every probe would copy; the largest file is "
            f"{max(sizes, key=sizes.__getitem__)}. Pass data with --data, or add it to .gitignore."
        )
    return copies, dict(sorted(links.items()))


def _unignored(folder: Path, without: Collection[Path]) -> Listing:
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = process.ask("git", "-C", str(folder), *listing)
    if not names:
        # Outside a repository, an empty one still lets git read the .gitignore files.
        with folders.scratch() as empty:
            process.ask("git", "init", "--bare", "--template=", str(empty))
            names = process.ask("git", "-C", str(folder), f"--git-dir={empty}", "--work-tree=.", *listing)
    if names is None and (folder / ".gitignore").exists():
        raise BadInput(
            f"git is needed to leave out what {folder / '.gitignore'} names, and did not answer. Install it."
        )
    listed = _names_below(folder) if names is None else (name.rstrip("/") for name in names.split("\0"))
    found = _wanted((name for name in listed if name not in ("", ".")), folder, without)
    for path, status in list(found.items()):
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            del found[path]
            found |= _unignored(Path(path), without) if stat.S_ISDIR(status.st_mode) else {}
    return found


def _listing(paths: Iterable[Path]) -> Listing:
    return {str(path): path.lstat() for path in paths}


def _below(folder: Path) -> Iterator[Path]:
    return (Path(entry.path) for _, entry in folders.walk(folder))


def _names_below(folder: Path) -> Iterator[str]:
    return (name for name, _ in folders.walk(folder))


def _wanted(names: Iterable[str], folder: Path, without: Collection[Path]) -> Listing:
    """Leave out venvs, tool caches, our report sites, and the files that our output is redirected to."""
    streams = {(status.st_dev, status.st_ino) for status in map(os.fstat, (1, 2))}
    top, unwanted, found = str(folder).rstrip("/"), set(map(str, without)), {}

    def is_clutter(path: str, name: str) -> bool:
        return name in _TOOL_FOLDERS or name.endswith(".egg-info") or path in unwanted

    @cache
    def keeps_folder(path: str) -> bool:
        parent, _, name = path.rpartition("/")
        if path == top:
            return True
        marks = ("pyvenv.cfg", "conda-meta", "firstbad-files.json")
        return (
            keeps_folder(parent)
            and not is_clutter(path, name)
            and not any(Path(path, mark).exists() for mark in marks)
        )

    for path in (f"{top}/{name}" for name in names):
        parent, _, name = path.rpartition("/")
        if not keeps_folder(parent) or is_clutter(path, name):
            continue
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        if (status.st_dev, status.st_ino) not in streams and (
            stat.S_ISREG(status.st_mode) or keeps_folder(path)
        ):
            found[path] = status
    return found


def _with_imports(script: Path, root: Path, without: Collection[Path]) -> Iterator[Path]:
    """Yield a script and the local modules that it imports. A package is included with all its files."""
    seen: set[str] = set()
    waiting = [script, *root.glob("conftest.py")]
    while waiting:
        path = waiting.pop()
        yield path
        for name in imports_of(path) - seen if path.suffix == ".py" else ():
            seen.add(name)
            waiting += [*root.glob(f"{name}.py"), *root.glob(f"{name}.so"), *root.glob(f"{name}.*.so")]
            if (root / name).is_dir() and root / name not in without:
                inside = list(map(Path, _unignored(root / name, without)))
                waiting += inside if any(file.suffix in (".py", ".so") for file in inside) else []


def imports_of(path: Path) -> set[str]:
    """Return the top-level modules that a file imports anywhere."""
    try:
        source = path.read_bytes()
    except OSError:
        return set()
    named = re.findall(r"""(?:import_module|__import__)\(\s*["'](\w+)""", source.decode(errors="replace"))
    tree = syntax_tree(source)
    if not tree:
        # It may be written for a newer Python than ours. Too many names do no harm.
        lines = re.findall(r"^\s*(?:from|import)\s.*", source.decode(errors="replace"), re.MULTILINE)
        return {*named, *re.findall(r"\w+", " ".join(lines))}
    nodes = list(ast.walk(tree))
    named += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    named += [
        node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level
    ]
    return {name.partition(".")[0] for name in named}


def _version_file(root: Path) -> dict[str, str]:
    """Return a PKG-INFO file if the project takes its version from git, since a copy has no history."""
    settings = "".join(
        path.read_text(errors="replace")
        for name in ("pyproject.toml", "setup.py")
        for path in root.glob(name)
    )
    if not re.search(r"setuptools[-_]scm|hatch-vcs", settings):
        return {}
    tag = re.search(
        r"\d+(\.\d+)+", process.ask("git", "-C", str(root), "describe", "--tags", "--abbrev=0") or ""
    )
    return {"PKG-INFO": f"Metadata-Version: 1.0\nName: {root.name}\nVersion: {tag[0] if tag else '0.0'}\n"}
