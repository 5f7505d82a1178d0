"""Have uv revise a project's uv.lock, in a copy of the project, so that the user's files are only read."""

import os
import re
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog.releases import Catalog
from orchestrator.model.addresses import without_credentials, without_tokens
from orchestrator.model.errors import BadInput, Uninstallable
from orchestrator.model.requirement import name_of
from orchestrator.spec import files
from orchestrator.system import process, uv
from orchestrator.system.watch import Watch

_REDIRECTING = re.compile(r"VIRTUAL_ENV|UV_(FROZEN|LOCKED|PROJECT|WORKING_DIR|PYTHON|OFFLINE|CACHE_DIR)")


class UvLock:
    def __init__(
        self, path: Path, scratch: Path, variables: Mapping[str, str], without: Collection[Path], watch: Watch
    ) -> None:
        """`variables` are uv's, on top of the user's own. `without` names folders that are not to be copied."""
        self._path, self._watch, self._text = path, watch, path.read_bytes()
        self._variables = {
            **{name: value for name, value in os.environ.items() if not _REDIRECTING.fullmatch(name)},
            **dict.fromkeys(("UV_NO_PROGRESS", "UV_NO_WRAP", "NO_COLOR"), "1"),
            "UV_PYTHON_DOWNLOADS": "never",
            "GIT_TERMINAL_PROMPT": "0",
            **variables,
        }
        # The copy keeps the whole path, so that `../common` leads to the copy of that.
        self._copy = scratch / path.relative_to(path.anchor)
        for place in dict.fromkeys([path.parent, *self._neighbours()]):
            contents = files.project_files(place, without) if place.is_dir() else {"": place}
            for name, content in contents.items():
                _put(content, scratch / place.relative_to(place.anchor) / name)
        for settings in filter(Path.is_file, (folder / "uv.toml" for folder in path.parents)):
            _put(settings, scratch / settings.relative_to(settings.anchor))

    def check(self) -> None:
        """Refuse a lock that uv would change before it ran anything."""
        if self._lock([]) != self._text:
            raise BadInput(
                f"{self._path} is out of date with pyproject.toml or with uv's settings. Run `uv lock` first."
            )

    def upgraded(self, names: Iterable[str]) -> bytes:
        return self._lock(names)

    def holding(self, versions: Mapping[str, str], catalog: Catalog) -> bytes:
        """Return the lock with these versions. Where another Python cannot have one, it keeps what it had."""
        had, exact, either = versions_in(self._text), [], []
        for name, version in versions.items():
            if had[name] != {version}:
                allowed = set(map(Version, {*had[name], version}))
                low, high = min(allowed), max(allowed)
                between = {Version(one.version.public) for one in catalog.releases(name)} - allowed
                others = "".join(f",!={one}" for one in sorted(between) if low < one < high)
                either.append(f"{name}>={low},<={high}{others}")
                exact.append(f"{name}=={version}" if len(had[name]) < 2 else either[-1])
        while True:
            try:
                return self._lock(exact)
            except Uninstallable as refusal:
                if exact == either:
                    raise
                named = set(re.findall(r"[\w.-]+", refusal.log))
                looser = [b if name_of(a) in named else a for a, b in zip(exact, either, strict=True)]
                exact = either if looser == exact else looser

    def _lock(self, upgrades: Iterable[str]) -> bytes:
        self._copy.unlink(missing_ok=True)
        self._copy.write_bytes(self._text)
        code, printed = process.capture(
            [uv.binary(), "lock", *(f"--upgrade-package={line}" for line in upgrades)],
            folder=self._copy.parent,
            variables=self._variables,
            watch=self._watch,
            limit=uv.LIMIT,
        )
        if code:
            raise uv.failure(without_tokens(without_credentials(printed)))
        return self._copy.read_bytes()

    def _neighbours(self) -> Sequence[Path]:
        """Return the folders and files outside the project's own that the lock refers to."""
        sources = (one.get("source", {}) for one in tomllib.loads(self._text.decode()).get("package", ()))
        names = (
            one[kind] for one in sources for kind in one.keys() & {"editable", "directory", "virtual", "path"}
        )
        places = (Path(os.path.normpath(self._path.parent / name)) for name in names)
        return [place for place in places if place != self._path.parent and place.exists()]


def versions_in(lock: bytes) -> defaultdict[str, set[str]]:
    """Return every release that a uv.lock has of each package, for whichever Python or platform."""
    found = defaultdict(set)
    for package in tomllib.loads(lock.decode()).get("package", ()):
        if "registry" in package["source"]:
            found[package["name"]].add(Version(package["version"]).public)
    return found


def _put(content: Path | str, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    if isinstance(content, str):
        copy.write_text(content)
    else:
        shutil.copy(content, copy, follow_symlinks=False)
