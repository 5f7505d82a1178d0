"""Find the user's files that a case depends on."""

import ast
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path

from orchestrator.model.case import Case
from orchestrator.model.errors import BadInput
from orchestrator.model.size import GB, KB, MB, show_size
from orchestrator.spec import named_files
from orchestrator.spec.notebook import SUFFIX, python_source, script_name
from orchestrator.spec.pyproject import FILE
from orchestrator.system import folders, process
from orchestrator.system.stand_in_repository import TAGS, nearest_tags
from orchestrator.system.syntax import syntax_tree

MAX_BYTES = 2 * GB
NEAR_FILES, NEAR_BYTES = 2000, 50 * MB
"""A folder above the project is copied whole if it adds no more than this."""
NAMED_BYTES = 250 * MB
"""More data than this has to be asked for. It is not linked unasked, as a write would then reach the user's file."""
MOST_GENERATED = 10 * MB
_PROJECT_MARKS = (FILE, "setup.py", "requirements.txt")
_SETTINGS = (
    *(FILE, "setup.cfg", "tox.ini", "conftest.py", ".coveragerc"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
)
_OUTPUT_FOLDERS = ("build", "dist", "node_modules", "checkpoints", "logs", "outputs", "runs", "wandb")
_NOT_PORTABLE = (
    *(".so", ".pyd", ".dylib", ".o", ".pyc", ".log"),
    *(".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".safetensors"),
)
"""These were made by the user's own versions, and may work with no others."""
_SECRET_NAME = re.compile(
    r"secrets?|credentials?|passwords?|^\.(env.*|netrc|pypirc|ssh|aws)$|^id_\w+sa|\.(env|pem|key|p12|pfx)$"
    r"|(^|[._-])(token|api_?key)s?(\.(txt|json))?$",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    rb"PRIVATE KEY-----|://[^\s/:@]+:[^\s/@{$]+@"
    rb"""|(password|secret|token|(api|secret|access)_?key)["']? *[=:] *["']?(?=[\w/+=-]*[\d-])[\w/+=-]{8}"""
    rb"""|(password|secret|(api|secret|access)_?key)["']? *[=:] *["'][^"'\s]{4}""",
    re.IGNORECASE,
)
_ASKS_GIT = re.compile(
    r"(?<![\w/-])(?<!\w\.)git(?![\w+:@])|[-_](scm|vcs)\b|dynamic.versioning|dunamai|versioningit|\bpbr\b"
)
TOOL_FOLDERS = (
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


@dataclass(frozen=True)
class Copy:
    """What to copy of the user's files, laid out as they are below one folder."""

    top: Path
    contents: dict[str, Path | str]
    folder: str
    """The path from `top` to the case's or the project's own folder. It is empty if they are the same."""
    links: dict[str, str]
    """The absolute path to link to, for each path from that folder."""


def case_files(case: Case, without: Collection[Path], subjects: Iterable[str] = ()) -> Copy:
    """Return the files that a probe sees.

    A checkout of one of the `subjects` is left out, as it would be imported in place of the version under test.
    """
    without, root = [*without, *map(Path, case.data.values())], case.root
    names, top = named_files.in_command(case.command), root
    if case.script:
        code = list(_with_imports([root / case.script, *root.glob("conftest.py")], root, without))
        paths = _listing(code)
        paths |= _listing(path for path in names.inputs(root) if _is_plain_file_in(path, root, without))
    else:
        code = [path for path in names.inputs(root) if path.suffix == ".py" and path.is_file()]
        top, paths = _surroundings(root, without)
    code = [file for file in code if file.suffix == ".py" or file == root / (case.script or "")]
    paths |= _inputs(code, names, root, paths, without)
    for pattern in case.files:
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise BadInput(f"{case.name}: files: {pattern} is outside {root}. List it under `data`.")
        found = [root] if Path(pattern) == Path() else list(root.glob(pattern))
        if not found:
            raise BadInput(f"{case.name}: files: nothing in {root} matches {pattern}.")
        for path in found:
            paths |= _wanted(_names_below(path), path, without) if path.is_dir() else _listing([path])
    for checkout in checkouts(case, subjects):
        paths = {path: status for path, status in paths.items() if not f"{path}/".startswith(f"{checkout}/")}
    copy = _laid_out(paths, root, top)
    if case.script and (name := script_name(case.script)) != case.script:
        # Saving a notebook changes its outputs, which must not outdate the stored runs.
        copy.contents.pop(str(Path(copy.folder, case.script)), None)
        copy.contents[str(Path(copy.folder, name))] = python_source(root / case.script).decode()
    if not case.script and (repository := _repository_of(root)) and _asks_git(case, copy.contents):
        copy.contents[TAGS] = nearest_tags(repository)
    return replace(copy, links=copy.links | case.data)


def checkouts(case: Case, packages: Iterable[str]) -> list[Path]:
    """Return the project's modules that are named after these packages, unless the case itself may be in them."""
    found = []
    for module in (name.replace("-", "_") for name in packages):
        roots = [case.root] if case.script else _upwards(case.root)
        names = (f"{folder}{module}{suffix}" for folder in ("", "src/") for suffix in ("", ".py"))
        places = [root / name for name in names for root in roots]
        for path in (place for place in places if place.suffix or (place / "__init__.py").is_file()):
            named = re.search(
                rf"(?<![\w-]){re.escape(path.name)}{'' if path.suffix else '/'}", " ".join(case.command)
            )
            has_tests = not case.script and any(path.rglob("test*.py"))
            if path.exists() and not (named or has_tests or path.name == case.script):
                found.append(path)
    return found


def project_files(root: Path, without: Collection[Path]) -> Copy:
    """Return the files that a project is built from, with those above it that its build files name."""
    paths, above = _with_generated(root, without), _upwards(root)
    named = [path for path in _named_by_build(root).inputs(root) if not path.is_relative_to(root)]
    named = [path for path in named if path.is_relative_to(above[-1]) and path.name not in (FILE, "uv.toml")]
    paths |= _within_room((path for path in named if path not in above), without)
    # An sdist has no repository to list its data files, so setuptools reads this.
    is_sdist = (root / "PKG-INFO").is_file() and not (root / ".git").exists()
    for pattern in ("PKG-INFO", "*.egg-info/SOURCES.txt", "*/*.egg-info/SOURCES.txt") if is_sdist else ():
        paths |= _listing(root.glob(pattern))
    copy = _laid_out(paths, root, Path(os.path.commonpath([root, *named])))
    if not is_sdist and (repository := _repository_of(root)):
        copy.contents[TAGS] = nearest_tags(repository)
    elif not is_sdist and _has_lost_its_repository(root):
        copy.contents[TAGS] = "v0.0.0\n"
    return copy


def own_files(root: Path, without: Collection[Path]) -> list[Path]:
    """Return the files below a folder that git does not ignore, however large they are."""
    return list(map(Path, _unignored(root, without)))


def _upwards(root: Path) -> list[Path]:
    """Return a folder and those above it, to the top of its repository. Without one, to the last with settings."""
    line = []
    for folder in (root, *root.parents):
        if folder != root and folder in (
            Path.home(),
            Path(tempfile.gettempdir()),
            Path("/tmp"),
            folder.parent,
        ):
            break
        line.append(folder)
        if (folder / ".git").exists():
            return line
    while len(line) > 1 and not any((line[-1] / name).is_file() for name in (*_PROJECT_MARKS, *_SETTINGS)):
        line.pop()
    return line


def _repository_of(root: Path) -> Path | None:
    return top if ((top := _upwards(root)[-1]) / ".git").exists() else None


def _surroundings(root: Path, without: Collection[Path]) -> tuple[Path, Listing]:
    """Return the top of a command's copy and its files: the project's, and those around it while they are few."""
    line, paths, is_whole = _upwards(root), _with_generated(root, without), True
    project = next(
        (folder for folder in line if any((folder / name).is_file() for name in _PROJECT_MARKS)), root
    )
    for inner, folder in pairwise(line):
        is_own = folder.is_relative_to(project)
        more = _with_generated(folder, [*without, inner]) if is_whole else {}
        # A linked folder counts as data, which is watched and has to be on every host.
        more = {
            path: status
            for path, status in more.items()
            if is_own or (os.access(path, os.R_OK) and not _leads_out(path, status, line[-1]))
        }
        size = sum(status.st_size for status in more.values())
        is_whole &= size <= MAX_BYTES // 2 if is_own else (size <= NEAR_BYTES and len(more) <= NEAR_FILES)
        if not is_whole:
            settings = [file for name in (*_SETTINGS, "__init__.py") if (file := folder / name).is_file()]
            more = _listing(_with_imports(settings, folder, [*without, inner]))
        paths = more | paths
    # If the top is itself a package, then its name is how the tests import it.
    return line[-1].parent if (line[-1] / "__init__.py").is_file() else line[-1], paths


def _leads_out(path: str, status: os.stat_result, top: Path) -> bool:
    return (
        stat.S_ISLNK(status.st_mode) and Path(path).is_dir() and not Path(path).resolve().is_relative_to(top)
    )


def _with_generated(folder: Path, without: Collection[Path]) -> Listing:
    """Return the files that git does not ignore, and of the others those that are part of the code."""
    paths = _unignored(folder, without)
    packages = {path.removesuffix("/__init__.py") for path in paths if path.endswith("/__init__.py")}
    shipped = (folder / "PKG-INFO").stat().st_mtime if (folder / "PKG-INFO").is_file() else 0
    shipped *= not (folder / ".git").exists()

    def package_of(path: Path) -> Path | None:
        return next((parent for parent in reversed(path.parents) if str(parent) in packages), None)

    @cache
    def read_in(package: Path) -> set[Path]:
        code = (Path(path) for path in paths if path.startswith(f"{package}/") and path.endswith(".py"))
        wanted = re.compile(b"|".join(re.escape(os.fsencode(Path(path).name)) for path in ignored))
        users = (file for file in code if file.is_file() and wanted.search(file.read_bytes()))
        return {path for file in users for path in named_files.in_code(file).inputs(file.parent, package)}

    names = []
    for name in _listed_by_git(folder, "--others", "--ignored", "--directory") or ():
        path = folder / name
        if not name.endswith("/"):
            names.append(name)
        elif path.name not in (*TOOL_FOLDERS, *_OUTPUT_FOLDERS) and (
            package_of(path) or (path / "__init__.py").is_file()
        ):
            names += (name + inside for inside in islice(_names_below(path), NEAR_FILES))
    ignored = {
        path: status
        for path, status in _wanted(names, folder, without).items()
        if stat.S_ISREG(status.st_mode)
        and status.st_size <= MOST_GENERATED
        and not path.endswith(_NOT_PORTABLE)
    }
    for text, status in ignored.items():
        path = Path(text)
        is_code = path.suffix in (".py", ".pyi", ".mo") or status.st_mtime <= shipped
        if (is_code or ((package := package_of(path)) and path in read_in(package))) and not _is_secret(path):
            paths[text] = status
    return paths


def _is_secret(file: Path) -> bool:
    if _SECRET_NAME.search(file.name) or any(_SECRET_NAME.fullmatch(part) for part in file.parent.parts[-1:]):
        return True
    try:
        with file.open("rb") as opened:
            return bool(_SECRET_TEXT.search(opened.read(64 * KB)))
    except OSError:
        return True


def _is_plain_file_in(path: Path, root: Path, without: Collection[Path]) -> bool:
    return path.is_relative_to(root) and path.is_file() and not any(map(path.is_relative_to, without))


def _inputs(
    code: Iterable[Path], names: named_files.Names, root: Path, held: Listing, without: Collection[Path]
) -> Listing:
    """Return the data that a command and its code name, whether or not git ignores it."""
    given, places = set(names.inputs(root)), {root}
    for file in code:
        names |= named_files.in_code(file)
        places.add(file.parent)
    # A script that is in no project may still have its data one folder up.
    top = min(_upwards(root)[-1], root.parent)
    wanted = (
        path
        for path in names.inputs(*places)
        if path.is_relative_to(top)
        and not root.is_relative_to(path)
        and str(path) not in held
        # The folder of a project may be named to say where its tests are, and not to ask for what git ignores there.
        and not (path.is_dir() and any(name.startswith(f"{path}/") for name in held))
        and (path in given or path.name not in _OUTPUT_FOLDERS)
    )
    return _within_room(wanted, without)


def _within_room(named: Iterable[Path], without: Collection[Path]) -> Listing:
    """Return the files of those paths that are small enough for every probe to copy, and hold no secret."""
    paths: Listing = {}
    room = NAMED_BYTES
    for path in (path for path in named if not any(map(path.is_relative_to, without))):
        below = [f"{path.name}/{name}" for name in islice(_names_below(path), NEAR_FILES + 1)]
        found = _wanted(below or [path.name], path.parent, without) if len(below) <= NEAR_FILES else {}
        files = [file for file in map(Path, found) if file.is_file() and not _is_secret(file)]
        if (size := sum(file.stat().st_size for file in files)) <= room:
            paths |= _listing(files)
            room -= size
    return paths


def _named_by_build(root: Path) -> named_files.Names:
    names = named_files.in_code(root / "setup.py")
    for file in (file for name in (FILE, "setup.cfg") if (file := root / name).is_file()):
        # A path dependency is a project of its own.
        lines = re.sub(r"(?m)#.*|.*(\bpath *=.*[,}]|\{ *path *=|@).*", "", file.read_text(errors="replace"))
        names.read.update(re.findall(r"""(?m)(?<=[\s"'=])\.\.(?:/[\w./-]*)?(?=["',]|\s*$)""", lines))
    return names


def _has_lost_its_repository(root: Path) -> bool:
    """Return whether the build asks git for a version, and was left none when the files were taken out of git."""
    files = (file for name in (FILE, "setup.py", ".git_archival.txt") if (file := root / name).is_file())
    text = "".join(file.read_text(errors="replace") for file in files)
    return bool(_ASKS_GIT.search(text)) and not re.search(r"fallback.version|(?m:^describe-name: \w)", text)


def _asks_git(case: Case, contents: Mapping[str, Path | str]) -> bool:
    """Return whether the command or the project's version seems to need a repository, which costs each probe time."""
    words = " ".join(case.command)
    likely = re.compile(
        r"(?:[^/]+/){0,2}(?:\w*version\w*\.py|__init__\.py|__about__\.py|conftest\.py|Makefile)"
    )
    named = {word.rpartition("/")[2] for word in re.findall(r"[\w./-]+\.(?:py|sh)\b", words)}
    files = [
        file for name, file in contents.items() if likely.fullmatch(name) or name.rpartition("/")[2] in named
    ]
    texts = (Path(file).read_text(errors="replace") for file in files if Path(file).is_file())
    return any(_ASKS_GIT.search(re.sub("#.*", "", text)) for text in chain([words], texts))


def _laid_out(paths: Listing, root: Path, top: Path) -> Copy:
    if any(not path.startswith(f"{top}/") for path in paths):
        top = Path(os.path.commonpath([top, *paths]))
    copies, links = _split(paths, top)
    links = {os.path.relpath(top / name, root): place for name, place in links.items()}
    return Copy(top, {**copies}, "/".join(root.relative_to(top).parts), links)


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


def _listed_by_git(folder: Path, *which: str) -> list[str] | None:
    listing = ["ls-files", "-z", "--exclude-standard", *which]
    names = process.ask("git", "-C", str(folder), *listing)
    if names is None or names == "./\0" or (not names and "--cached" in which):
        # Outside a repository, or in a folder that it ignores, an empty one still lets git read the .gitignore files.
        with folders.scratch() as empty:
            process.ask("git", "init", "--bare", "--template=", str(empty))
            names = process.ask("git", "-C", str(folder), f"--git-dir={empty}", "--work-tree=.", *listing)
    return None if names is None else [name for name in names.split("\0") if name not in ("", "./")]


def _unignored(folder: Path, without: Collection[Path]) -> Listing:
    names = _listed_by_git(folder, "--cached", "--others")
    if names is None and (folder / ".gitignore").exists():
        raise BadInput(
            f"git is needed to leave out what {folder / '.gitignore'} names, and did not answer. Install it."
        )
    listed = _names_below(folder) if names is None else (name.rstrip("/") for name in names)
    found = _wanted(listed, folder, without)
    for path, status in list(found.items()):
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            del found[path]
            found |= _unignored(Path(path), without) if stat.S_ISDIR(status.st_mode) else {}
    return found


def _listing(paths: Iterable[Path]) -> Listing:
    return {str(path): path.lstat() for path in paths}


def _names_below(folder: Path) -> Iterator[str]:
    return (name for name, _ in folders.walk(folder))


def _wanted(names: Iterable[str], folder: Path, without: Collection[Path]) -> Listing:
    """Leave out venvs, tool caches, our report sites, and the files that our output is redirected to."""
    streams = {(status.st_dev, status.st_ino) for status in map(os.fstat, (1, 2))}
    top, unwanted, found = str(folder).rstrip("/"), set(map(str, without)), {}

    def is_clutter(path: str, name: str) -> bool:
        return name in TOOL_FOLDERS or name.endswith(".egg-info") or path in unwanted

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


def _with_imports(scripts: Iterable[Path], root: Path, without: Collection[Path]) -> Iterator[Path]:
    """Yield scripts and the local modules that they import. A package is included with all its files."""
    seen: set[str] = set()
    waiting = list(scripts := list(scripts))
    while waiting:
        path = waiting.pop()
        yield path
        for name in (
            imports_of(path) - seen
            if path.suffix == ".py" or (path.suffix == SUFFIX and path in scripts)
            else ()
        ):
            seen.add(name)
            waiting += [*root.glob(f"{name}.py"), *root.glob(f"{name}.so"), *root.glob(f"{name}.*.so")]
            if (root / name).is_dir() and root / name not in without:
                inside = list(map(Path, _with_generated(root / name, without)))
                waiting += inside if any(file.suffix in (".py", ".so") for file in inside) else []


def imports_of(path: Path) -> set[str]:
    """Return the top-level modules that a file imports anywhere."""
    try:
        source = python_source(path)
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
