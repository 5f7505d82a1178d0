"""Find the user's files that a case depends on."""

import ast
import os
import re
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput
from orchestrator.model.plain import digest
from orchestrator.model.size import GB, show_size
from orchestrator.spec.pyproject import Project
from orchestrator.system import folders, process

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


def case_files(
    case: Case, without: Collection[Path], subjects: Iterable[str] = ()
) -> tuple[dict[str, Path], dict[str, str]]:
    """Return the files to copy into the working folder, and the paths to link into it.

    A checkout of one of the `subjects` is left out, as it would be imported in place of the version under test.
    """
    without = [*without, *map(Path, case.data.values())]
    if case.script:
        paths = set(_with_imports(case.root / case.script, case.root, without))
        arguments = (Path(word.rpartition("=")[2]) for word in case.command if len(word) < 256)
        inside = (case.root / one for one in arguments if not one.is_absolute() and ".." not in one.parts)
        paths.update(one for one in inside if one.is_file() and not any(map(one.is_relative_to, without)))
    else:
        paths = set(_unignored(case.root, without))
    for pattern in case.files:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise BadInput(f"{case.name}: files: {pattern} is outside {case.root}. List it under `data`.")
        found = [case.root] if Path(pattern) == Path() else list(case.root.glob(pattern))
        if not found:
            raise BadInput(f"{case.name}: files: nothing in {case.root} matches {pattern}.")
        for path in found:
            paths.update(_wanted(_below(path), path, without) if path.is_dir() else [path])
    for checkout in checkouts(case, subjects):
        paths = {path for path in paths if not path.is_relative_to(checkout)}
    copies, links = _split(paths, case.root)
    return copies, links | case.data


def checkouts(case: Case, packages: Iterable[str]) -> list[Path]:
    """Return the project's modules that are named after these packages, unless the case itself may be in them."""
    found = []
    for module in (name.replace("-", "_") for name in packages):
        places = [case.root / folder / name for folder in ("", "src") for name in (module, f"{module}.py")]
        for path in (one for one in places if one.suffix or (one / "__init__.py").is_file()):
            named = re.search(
                rf"(?<![\w-]){re.escape(path.name)}{'' if path.suffix else '/'}", " ".join(case.command)
            )
            has_tests = not case.script and any(path.rglob("test*.py"))
            if path.exists() and not (named or has_tests or path.name == case.script):
                found.append(path)
    return found


def project_files(root: Path, without: Collection[Path]) -> dict[str, Path | str]:
    """Return the files that a project is built from."""
    copies, _ = _split(set(_unignored(root, without)), root)
    return {**_version_file(root), **copies}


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
            one
            for one in parts
            if os.access(one, os.F_OK) and Path(one) not in wide and not one.startswith(devices)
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
    for one in _below(path) if path.is_dir() else [path]:
        if "__pycache__" in one.parts:
            continue
        with suppress(OSError):
            if not one.is_dir():
                status = one.stat()
                yield str(one), status.st_size, status.st_mtime_ns
            elif (real := one.resolve()) not in seen:
                seen.add(real)
                yield from _stamps(one, seen)


def _split(paths: set[Path], root: Path) -> tuple[dict[str, Path], dict[str, str]]:
    """Divide paths into those to copy and those to link.

    A symlink to something that is not copied would break. So its target is copied if that is a file, and
    linked as data if it is a folder.
    """
    copies, links = {}, {}
    held = paths | {parent for path in paths for parent in path.parents if parent.is_relative_to(root)}
    for path in sorted(paths):
        name = path.relative_to(root).as_posix()
        if not path.is_symlink() or (not path.readlink().is_absolute() and path.resolve() in held):
            copies[name] = path
        elif path.is_dir():
            links[name] = str(path.resolve())
        elif path.exists():
            copies[name] = path.resolve()
    sizes = {name: path.lstat().st_size for name, path in copies.items()}
    if sum(sizes.values()) > MAX_BYTES:
        raise BadInput(
            f"{root} holds {show_size(sum(sizes.values()))}, which every probe would copy; the largest file is "
            f"{max(sizes, key=sizes.__getitem__)}. Pass data with --data, or add it to .gitignore."
        )
    return copies, links


def _unignored(folder: Path, without: Collection[Path]) -> Iterator[Path]:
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
    listed = _below(folder) if names is None else (folder / name for name in names.split("\0") if name)
    for path in _wanted(listed, folder, without):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and path != folder:
            yield from _unignored(path, without)


def _below(folder: Path) -> Iterator[Path]:
    return (Path(entry.path) for _, entry in folders.walk(folder))


def _wanted(paths: Iterator[Path], folder: Path, without: Collection[Path]) -> Iterator[Path]:
    """Leave out venvs, tool caches, our report sites, and the files that our output is redirected to."""
    streams = {(status.st_dev, status.st_ino) for status in map(os.fstat, (1, 2))}
    verdicts = {folder: True}

    def kept(path: Path) -> bool:
        if path not in verdicts:
            clutter = path.name in _TOOL_FOLDERS or path.suffix == ".egg-info" or path in without
            environment = path.is_dir() and any(
                (path / name).exists() for name in ("pyvenv.cfg", "conda-meta", "firstbad-files.json")
            )
            verdicts[path] = kept(path.parent) and not clutter and not environment
        return verdicts[path]

    for path in filter(kept, paths):
        with suppress(FileNotFoundError):
            if ((status := path.lstat()).st_dev, status.st_ino) not in streams:
                yield path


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
                inside = list(_unignored(root / name, without))
                waiting += inside if any(one.suffix in (".py", ".so") for one in inside) else []


def imports_of(path: Path) -> set[str]:
    """Return the top-level modules that a file imports anywhere."""
    try:
        source = path.read_bytes()
    except OSError:
        return set()
    named = re.findall(r"""(?:import_module|__import__)\(\s*["'](\w+)""", source.decode(errors="replace"))
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        # It may be written for a newer Python than ours. Too many names do no harm.
        lines = re.findall(r"^\s*(?:from|import)\s.*", source.decode(errors="replace"), re.MULTILINE)
        return {*named, *re.findall(r"\w+", " ".join(lines))}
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
