"""Ask uv whether a project's files would still install after a write, on each Python that they are for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os.path import expandvars
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog import interpreters, torch_index
from orchestrator.catalog.releases import Catalog
from orchestrator.model.errors import Trouble, Uninstallable, Unmet
from orchestrator.model.versions import minor_of
from orchestrator.resolve.mirror import Mirror, in_conflict
from orchestrator.resolve.project_copy import ProjectCopy
from orchestrator.spec import declared, pythons
from orchestrator.spec.includes import Included, included, local_path
from orchestrator.spec.pyproject import FILE, Project
from orchestrator.system import uv
from orchestrator.system.watch import Watch

Drafts = Mapping[Path, bytes]
Resolved = dict[str, set[Version]]

_INDEX = re.compile(r"(?P<flag>-i|--index-url|--extra-index-url)[=\s]*(?P<url>\S+)")
_LINKS = re.compile(r"(?:-f|--find-links)[=\s]*(?P<place>(?!\S*://).+)")
_NOT_REQUIREMENTS = re.compile(r"Couldn't parse requirement|Unexpected '.', expected")


@dataclass(frozen=True)
class Install:
    """One way in which a file is installed today."""

    file: Path
    python: str
    options: tuple[str, ...] = ()
    unlisted: frozenset[str] | None = None
    """If the file has hashes, the packages that it already lacks. It must not come to lack another."""


@dataclass
class Installs:
    project: Project
    python: str
    """The Python that the tests ran on."""
    catalog: Catalog
    copy: ProjectCopy
    cache: Path
    watch: Watch
    neighbours: Sequence[Path] = ()
    """Other projects that this one takes by their paths."""
    builds: Mapping[str, object] = field(default_factory=dict)
    found: list[Install] = field(default_factory=list)
    unresolved: dict[Path, str] = field(default_factory=dict)
    """The files that do not resolve even as they are, each with the reason."""
    _own: set[Path] = field(default_factory=set)
    _drafted: set[Path] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._mirror = Mirror(self.catalog, self.copy.scratch / "firstbad-index")
        self._mirror.add({name: self.catalog.releases(name) for name in self.catalog.placed})
        self._undated = set(self._mirror.listings)

    def use_torch(self, build: str, *, nightly: bool) -> None:
        self._mirror.add(pages := torch_index.family(self.catalog, build, nightly=nightly))
        self._undated.update(pages)

    def add(self, files: Iterable[Path], own: Collection[Path] = ()) -> None:
        """Find how each file installs today. The catalog already stands for the indexes that `own` files name."""
        self._own.update(own)
        for file in files:
            ways = self._ways(file)
            found = [working for choices in ways if (working := self._first_working(choices))]
            self.found += dict.fromkeys(found)
            if found or _NOT_REQUIREMENTS.search(self.unresolved[file]):
                self.unresolved.pop(file, None)

    def obstacle(self, drafts: Drafts) -> str:
        """Say what would no longer install with these drafts, if anything."""
        return " ".join(self.broken_by(drafts) or ())

    def broken_by(self, drafts: Drafts) -> tuple[str, str] | None:
        """Return what would no longer install with these drafts, and the rest of a sentence that says why."""
        for install in self.found:
            try:
                if lacking := self._lacking(install, self._compile(install, drafts), drafts):
                    return self.describe(install), f"would lack the hashes of {', '.join(sorted(lacking))}."
            except Uninstallable as refusal:
                return self.describe(install), f"would no longer resolve: {refusal}"
        return None

    def unchecked(self, drafts: Drafts, files: Iterable[Path]) -> str:
        """Say which of these files resolves neither as it is nor with the drafts, if any."""
        for file in files:
            if file in self.unresolved:
                try:
                    self._compile(Install(file, self.python), drafts)
                except (Uninstallable, Trouble):
                    return (
                        f"{self._name(file)} depends on what would change, and cannot be checked, since it does "
                        f"not resolve here even as it is: {self.unresolved[file]}"
                    )
        return ""

    def resolve(self, install: Install, drafts: Drafts) -> Resolved:
        """Return the newest versions that the drafts allow, and that need no package whose hashes they lack."""
        banned: set[str] = set()
        while lacking := self._lacking(install, found := self._compile(install, drafts, banned), drafts):
            banned |= lacking
        return found

    def describe(self, install: Install) -> str:
        python = minor_of(install.python)
        words = [self._name(install.file), *install.options]
        where = "" if python == minor_of(self.python) else f" on Python {python}"
        if "--universal" in install.options:
            return f"{words[0]} on the other platforms and Pythons that it has lines for"
        return " ".join(words) + where

    def _name(self, file: Path) -> str:
        top = self.project.workspace.root
        return str(file.relative_to(top) if file.is_relative_to(top) else file)

    def _ways(self, file: Path) -> list[list[Install]]:
        """Return, for each way to install a file, the choices from the strictest on."""
        lines = [] if file.name == FILE else included(file, {})
        compiled = pythons.compiled_python(dict.fromkeys([file, *(line.file for line in lines)]))
        oldest = compiled or minor_of(pythons.oldest_python(self.project) or self.python)
        minors = range(max(Version(oldest).minor, interpreters.OLDEST.minor), Version(self.python).minor)
        # A file that has already left the oldest Python behind must not leave the next.
        rising = list(dict.fromkeys([oldest, *(f"3.{minor}" for minor in minors), minor_of(self.python)]))
        named = dict.fromkeys([pythons.chosen_python(self.project) or oldest, minor_of(self.python)])
        variants: list[tuple[str, ...]] = [()]
        if file.name == FILE:
            variants += [(f"--extra={name}",) for name in declared.extra_names(self.project)]
            variants += [(f"--group={name}",) for name in declared.group_names(self.project)]
        if any(line.entry.need and line.entry.need.marker for line in lines):
            variants.append(("--universal",))
        if platform := pythons.compiled_platform(file):
            variants.append((f"--python-platform={platform}",))
        ways = [[Install(file, python, options) for python in rising] for options in variants]
        return ways + [[Install(file, python)] for python in named if python != oldest]

    def _first_working(self, choices: Iterable[Install]) -> Install | None:
        for install in choices:
            try:
                found = self._compile(install, {}, refresh=True)
            except (Uninstallable, Trouble) as error:
                if isinstance(error, Trouble) and not str(error).startswith("uv failed"):
                    raise
                self.unresolved.setdefault(install.file, str(error))
                continue
            if install.file.name != FILE and any(
                line.entry.has_hashes for line in included(install.file, {})
            ):
                return replace(install, unlisted=frozenset(found.keys() - _listed(install.file, {})))
            return install
        return None

    def _lacking(self, install: Install, found: Resolved, drafts: Drafts) -> set[str]:
        if install.unlisted is None:
            return set()
        return found.keys() - _listed(install.file, drafts) - install.unlisted

    def _compile(
        self, install: Install, drafts: Drafts, banned: Collection[str] = (), *, refresh: bool = False
    ) -> Resolved:
        folder, lines = self.copy.scratch, []
        if install.file.name == FILE:
            folder = self._copied(install.file.parent, drafts)
            source = folder / FILE
        else:
            lines, source = included(install.file, drafts), folder / "firstbad-requirements.in"
            source.write_text(
                "\n".join(self._for_uv([line for line in lines if not line.is_constraint], drafts))
            )
        constraints, output = (
            self.copy.scratch / f"firstbad-{name}.txt" for name in ("constraints", "output")
        )
        bounds = self._for_uv([line for line in lines if line.is_constraint], drafts)
        constraints.write_text("\n".join([*bounds, *(f"{name}<0.dev0" for name in banned)]))
        output.unlink(missing_ok=True)

        python = interpreters.own()
        with suppress(Unmet):
            python = interpreters.find(minor_of(install.python), self.cache)
        # A bare minor version stands for its newest patch, which is what gets installed.
        version = install.python if install.python.count(".") == 2 else f"{install.python}.99"
        version = self.python if install.python == minor_of(self.python) else version
        arguments = ["pip", "compile", str(source), f"--constraints={constraints}", f"--output-file={output}"]
        arguments += [f"--python={python.path}", f"--python-version={version}", *install.options]
        arguments += ["--quiet", "--no-header", "--no-annotate", *(["--refresh"] if refresh else [])]
        named = [_INDEX.fullmatch(line.entry.line) for line in lines if line.file not in self._own]
        indexes, urls = self._mirror.indexes, {index["url"]: index["flag"] for index in named if index}
        if default := next((url for url, flag in urls.items() if flag != "--extra-index-url"), None):
            indexes = replace(indexes, urls=(*indexes.urls[:-1], expandvars(default)))
        if urls and all("/whl/" in url for url in urls):
            # The PyTorch index has stale copies of other packages, which pip looks past.
            indexes = replace(indexes, merge=True)
        exempt = dict.fromkeys([*self._undated, *self.catalog.named] if indexes.cut_off else ())
        indexes = replace(
            indexes, cut_off=replace(indexes.cut_off, packages=indexes.cut_off.packages | exempt)
        )
        try:
            uv.run(
                arguments,
                folder=folder,
                cache=self.cache,
                watch=self.watch,
                indexes=indexes,
                builds=self.builds,
            )
        except Uninstallable as refusal:
            if self._mirror.correct(in_conflict(refusal)):
                return self._compile(install, drafts, banned, refresh=refresh)
            raise
        found = defaultdict(set)
        for name, pinned in re.findall(r"(?m)^([\w.-]+)==([^\s;]+)", output.read_text()):
            found[name].add(Version(pinned))
        return self._compile(install, drafts, banned) if self._mirror.correct(found) else dict(found)

    def _for_uv(self, lines: Iterable[Included], drafts: Drafts) -> Iterator[str]:
        """Yield the entries so that they mean the same from another folder, and lead to no folder of the user's."""
        for line in lines:
            text, (place, rest) = line.entry.line, local_path(line, self.project.root)
            if place:
                yield f"{self._copied(place, drafts) if place.is_dir() else place}{rest}"
            elif links := _LINKS.fullmatch(text):
                places = [folder / links["place"] for folder in (line.file.parent, self.project.root)]
                yield f"--find-links {next(filter(Path.exists, places), places[0]).as_uri()}"
            else:
                index = _INDEX.fullmatch(text)
                if not index or (index["flag"] == "--extra-index-url" and line.file not in self._own):
                    yield text

    def _copied(self, place: Path, drafts: Drafts) -> Path:
        for folder in (self.project.workspace.root, *self.neighbours, place):
            self.copy.add(folder)
        # A build may read any of the drafts. uv builds again only if one of the first two files is new.
        self._drafted.update(drafts)
        files = [self.project.root / FILE, self.project.root / "setup.py", *self._drafted]
        self.copy.put({file: drafts.get(file) or file.read_bytes() for file in files if file.is_file()})
        return self.copy.path(place)


def _listed(file: Path, drafts: Drafts) -> set[str]:
    return {line.entry.need.name for line in included(file, drafts) if line.entry.need}
