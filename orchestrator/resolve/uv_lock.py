"""Have uv revise a project's uv.lock, in a copy of the project, so that the user's files are only read."""

import os
import re
import tomllib
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.catalog.releases import Catalog
from orchestrator.catalog.torch_index import without_build
from orchestrator.model.errors import BadInput, Uninstallable
from orchestrator.model.phrases import listed
from orchestrator.model.specifiers import specifier
from orchestrator.resolve.project_copy import ProjectCopy
from orchestrator.spec.pyproject import FILE
from orchestrator.system import process, uv
from orchestrator.system.watch import Watch

_REDIRECTING = re.compile(r"VIRTUAL_ENV|UV_(FROZEN|LOCKED|PROJECT|WORKING_DIR|PYTHON|OFFLINE|CACHE_DIR)")


class UvLock:
    def __init__(
        self, path: Path, copy: ProjectCopy, variables: Mapping[str, str], catalog: Catalog, watch: Watch
    ) -> None:
        """`variables` are uv's, on top of the user's own."""
        self.path, self.copy, self._catalog, self._watch = path, copy, catalog, watch
        self._text = path.read_bytes()
        self.versions = versions_in(self._text)
        self._variables = {
            **{name: value for name, value in os.environ.items() if not _REDIRECTING.fullmatch(name)},
            **dict.fromkeys(("UV_NO_PROGRESS", "UV_NO_WRAP", "NO_COLOR"), "1"),
            "UV_PYTHON_DOWNLOADS": "never",
            "GIT_TERMINAL_PROMPT": "0",
            **variables,
        }
        settings = list(filter(Path.is_file, (folder / "uv.toml" for folder in path.parents)))
        for place in (path.parent, *self._neighbours(), *settings):
            copy.add(place)
        self._settings = [copy.path(file) for file in (*settings, path.parent / FILE)]

    def check(self) -> None:
        """Refuse a lock that uv would change before it ran anything."""
        if self._lock([]) != self._text:
            raise BadInput(
                f"{self.path} is out of date with pyproject.toml or with uv's settings. Run `uv lock` first."
            )

    def upgraded(self, terms: Mapping[str, str]) -> bytes:
        """Return the lock with these packages at their newest within their terms, and the others where they are."""
        held: dict[str, str] = {}
        while True:
            lock = self._lock(name + term for name, term in {**terms, **held}.items())
            if not (strays := self._strays(lock, {}) - terms.keys() - held.keys()):
                return lock
            held |= {name: self.only(name, self.versions[name]) for name in strays}

    def holding(self, versions: Mapping[str, str]) -> bytes:
        """Return the lock with these versions, and with no other package moved.

        Where another Python cannot have one of them, it keeps what it had.
        """
        had = self.versions
        moving = {name: version for name, version in versions.items() if had[name] != {version}}
        either = {name: self.only(name, {*had[name], version}) for name, version in moving.items()}
        terms = {
            name: self.only(name, {version}) if len(had[name]) < 2 else either[name]
            for name, version in moving.items()
        }
        while True:
            try:
                lock = self._lock(name + term for name, term in terms.items())
            except Uninstallable as refusal:
                named = set(re.findall(r"[\w.-]+", refusal.log))
                strict = {name for name in either if terms[name] != either[name]}
                if not strict:
                    raise
                terms |= {name: either[name] for name in strict & named or strict}
                continue
            if not (strays := self._strays(lock, versions)):
                return lock
            if strays <= terms.keys():
                raise Uninstallable(f"uv would move {listed(sorted(strays))} to a version that was not run.")
            terms |= {name: self.only(name, had[name]) for name in strays - terms.keys()}

    def with_only(self, allowed: Mapping[str, Collection[str]]) -> bytes:
        """Return the lock for the project as it is in the copy, with these packages at one of their versions."""
        return self._lock(name + self.only(name, versions) for name, versions in allowed.items())

    def only(self, name: str, versions: Collection[str]) -> str:
        """Return a range with these releases of a package, and no others."""
        known = {without_build(name, str(release.version)) for release in self._catalog.releases(name)}
        wanted = {Version(version) for version in versions}
        # A plain version cannot be ruled out without its local builds, which uv prefers anyway.
        wanted |= {Version(version.public) for version in wanted}
        others = [version for version in known if Version(version) not in wanted]
        return specifier(versions, others, floor=True, cap=True)

    def _strays(self, lock: bytes, ran: Mapping[str, str]) -> set[str]:
        """Return the packages that have moved to a version other than the one that ran."""
        had, new = self.versions, versions_in(lock)
        return {name for name in new if had[name] and new[name] - had[name] - {ran.get(name)}}

    def _lock(self, upgrades: Iterable[str]) -> bytes:
        # uv records the whole path of an index that is a folder.
        real, copied = b'"file:///', f'"{self.copy.path(Path("/")).as_uri()}/'.encode()
        inside = f'"{self.path.parent.as_uri()}/'.encode()
        self.copy.put({self.path: self._text.replace(inside, inside.replace(real, copied))})
        code, printed = process.capture(
            [self._program(), "lock", *(f"--upgrade-package={line}" for line in upgrades)],
            folder=self.copy.path(self.path.parent),
            variables=self._variables,
            watch=self._watch,
            limit=uv.LIMIT,
        )
        if code:
            raise uv.failure(printed, self._variables)
        return _with_line_ends(self.copy.path(self.path).read_bytes().replace(copied, real), self._text)

    def _program(self) -> str:
        """Return the uv to lock with. If the project's `required-version` rules ours out, that is the user's own.

        Failing that, ours is not shown the setting. Each uv reads the locks that later ones write.
        """
        for file in filter(Path.is_file, self._settings):
            document = tomlkit.parse(file.read_bytes())
            table = document.get("tool", {}).get("uv", {}) if file.name == FILE else document
            if "required-version" not in table:
                continue
            if program := uv.within(str(table["required-version"])):
                return program
            del table["required-version"]
            file.write_text(tomlkit.dumps(document), encoding="utf-8")
        return uv.binary()

    def _neighbours(self) -> Sequence[Path]:
        """Return the folders and files outside the project's own that the lock refers to."""
        packages = tomllib.loads(self._text.decode()).get("package", ())
        sources = (package.get("source", {}) for package in packages)
        names = (
            source[kind]
            for source in sources
            for kind in source.keys() & {"editable", "directory", "virtual", "path", "registry"}
            if kind != "registry" or not re.match(r"/|\w+://", source[kind])
        )
        places = (Path(os.path.normpath(self.path.parent / name)) for name in names)
        return [place for place in places if place != self.path.parent and place.exists()]


def _with_line_ends(new: bytes, old: bytes) -> bytes:
    """Give each line the end that it had, and a new line that of the one before. uv writes only LF."""
    ends, end, lines = defaultdict[bytes, deque[bytes]](deque), b"\n", []
    for line in old.splitlines(keepends=True):
        ends[line.rstrip(b"\r\n")].append(b"\r\n" if line.endswith(b"\r\n") else b"\n")
    for line in new.splitlines():
        end = ends[line].popleft() if ends[line] else end
        lines.append(line + end)
    return old if new == old else b"".join(lines)


def versions_in(lock: bytes) -> defaultdict[str, set[str]]:
    """Return every release that a uv.lock has of each package, for whichever Python or platform."""
    found = defaultdict(set)
    for package in tomllib.loads(lock.decode()).get("package", ()):
        if "registry" in package["source"]:
            found[package["name"]].add(without_build(package["name"], package["version"]))
    return found


def ranges_in(lock: bytes) -> Iterator[tuple[Requirement, str]]:
    """Yield what each of a uv.lock's own projects requires, with that project's folder."""
    for package in tomllib.loads(lock.decode()).get("package", ()):
        source, metadata = package["source"], package.get("metadata", {})
        needs = chain(metadata.get("requires-dist", ()), *metadata.get("requires-dev", {}).values())
        folder = source.get("editable") or source.get("virtual") or source.get("directory")
        for need in needs if folder else ():
            marker = f" ; {need['marker']}" if "marker" in need else ""
            yield Requirement(need["name"] + need.get("specifier", "") + marker), folder
