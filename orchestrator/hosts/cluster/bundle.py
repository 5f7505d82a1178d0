"""Bundles: the files of a worker for an ssh host. The client packs it, so the host needs no index.

The files are copies of the client's own. Only compiled packages that do not fit the host are downloaded.
"""

import gzip
import io
import sys
import tarfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.catalog.release import OLD_NAMES, nearest_glibc
from orchestrator.hosts.cluster import code
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.plain import digest
from orchestrator.model.recipe import CutOff, Indexes
from orchestrator.system import folders, uv
from orchestrator.system.watch import Watch

CLIENT_ONLY = ("numpy", "pandas", "rich")


@dataclass(frozen=True)
class Platform:
    """The Python that will run the worker on a host."""

    python: str
    """The interpreter's path on the host. Empty if the host has yet to fetch it."""
    version: tuple[int, ...]
    system: str
    release: str
    """The version of glibc or of macOS."""
    machine: str

    @property
    def minor(self) -> str:
        return f"{self.version[0]}.{self.version[1]}"

    def tags(self) -> set[tags.Tag]:
        if self.system == "darwin":
            names = list(tags.mac_platforms((int(self.release.split(".")[0]), 0), self.machine))
        elif glibc := self._glibc():
            names = [f"manylinux_2_{minor}_{self.machine}" for minor in range(5, glibc + 1)]
            names += [f"{name}_{self.machine}" for minor, name in OLD_NAMES.items() if minor <= glibc]
        else:
            names = [f"musllinux_1_{minor}_{self.machine}" for minor in (1, 2)]
        version, abi = self.version[:2], f"cp{self.version[0]}{self.version[1]}"
        return {*tags.cpython_tags(version, [abi], names), *tags.compatible_tags(version, abi, names)}

    def for_uv(self) -> str:
        if self.system == "darwin":
            return f"{self.machine.replace('arm64', 'aarch64')}-apple-darwin"
        if glibc := self._glibc():
            return f"{self.machine}-manylinux_2_{nearest_glibc(glibc)}"
        return f"{self.machine}-unknown-linux-musl"

    def markers(self) -> dict[str, str]:
        return {
            "python_version": self.minor,
            "python_full_version": ".".join(map(str, self.version)),
            "sys_platform": self.system,
            "platform_system": self.system.capitalize(),
            "platform_machine": self.machine,
        }

    def _glibc(self) -> int | None:
        return int(self.release.split(".")[1]) if self.release.startswith("2.") else None


class Bundles:
    """A job's bundles, each packed once however many hosts need it."""

    def __init__(self, folder: Path, indexes: Indexes) -> None:
        # The project's cut-off is for its own packages, and these are ours.
        self._folder, self._indexes = folder, indexes and replace(indexes, cut_off=CutOff())
        self._mutex = threading.Lock()

    def name(self, platform: Platform) -> str:
        versions = {name: dist and dist.version for name, dist in _needed(platform).items()}
        return digest(code.digest(), versions, platform.python, platform.minor, platform.for_uv())[:16]

    def packed(self, platform: Platform, watch: Watch) -> Path:
        """Return the path of an archive that the host can unpack over an empty venv."""
        path = self._folder / f"{self.name(platform)}.tar.gz"
        with self._mutex:
            if not path.exists():
                with folders.scratch(inside=self._folder) as scratch:
                    _pack(self._contents(platform, scratch, watch), scratch / "bundle").rename(path)
        return path

    def uv_for(self, platform: Platform, watch: Watch) -> bytes:
        """Return the compressed uv program, for a host that needs it to fetch the worker's Python."""
        own = metadata.distribution("uv")
        with folders.scratch(inside=self._folder) as scratch:
            if _fits(own, platform.tags()):
                program = Path(uv.binary())
            else:
                program = self._download(["uv"], {"uv": own}, platform, scratch, watch) / "bin" / "uv"
            return gzip.compress(program.read_bytes(), compresslevel=1)

    def _contents(self, platform: Platform, scratch: Path, watch: Watch) -> dict[str, Path]:
        needed, fitting = _needed(platform), platform.tags()
        own = {name: dist for name, dist in needed.items() if dist and _fits(dist, fitting)}
        files = {**code.files(), **dict(pair for dist in own.values() for pair in _files(dist))}
        programs = {"bin/uv": Path(uv.binary()).resolve()}
        if others := sorted(needed.keys() - own.keys()):
            fetched = self._download(others, needed, platform, scratch, watch)
            files |= {
                name: Path(entry.path) for name, entry in folders.walk(fetched) if not name.startswith("bin/")
            }
            if "uv" in others:
                programs["bin/uv"] = fetched / "bin" / "uv"
        site = f"lib/python{platform.minor}/site-packages"
        return programs | {f"{site}/{name}": path for name, path in files.items()}

    def _download(
        self,
        names: list[str],
        needed: Mapping[str, metadata.Distribution | None],
        platform: Platform,
        scratch: Path,
        watch: Watch,
    ) -> Path:
        watch.say(
            f"downloading the worker's compiled packages for Python {platform.minor}", Stage.DOWNLOADING
        )
        (scratch / "pins.txt").write_text(
            "".join(f"{name}=={dist.version}\n" for name, dist in needed.items() if dist)
        )
        arguments = ["pip", "install", "--target=site", "--only-binary=:all:", "--constraints=pins.txt"]
        arguments += [f"--python={sys.executable}", f"--python-version={platform.minor}"]
        arguments += [f"--python-platform={platform.for_uv()}", "--link-mode=copy", *names]
        try:
            uv.run(arguments, folder=scratch, cache=scratch / "uv", watch=watch, indexes=self._indexes)
        except (Trouble, Uninstallable) as error:
            raise Trouble(
                f"Its worker needs {', '.join(names)} for Python {platform.minor} on {platform.machine}, "
                f"which the index did not give: {error}"
            ) from error
        return scratch / "site"


@cache
def _needed(platform: Platform) -> dict[str, metadata.Distribution | None]:
    """Return the worker's dependencies as installed here. One that only the host's Python needs is None."""
    found: dict[str, metadata.Distribution | None] = {}
    seen: set[tuple[str, str]] = set()
    waiting = [("firstbad", ""), ("distributed", "")]
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in seen or name in CLIENT_ONLY:
            continue
        seen.add(wanted)
        dist = found[name] = next(iter(metadata.distributions(name=name)), None)
        for requirement in map(Requirement, (dist and dist.requires) or ()):
            if not requirement.marker or requirement.marker.evaluate({**platform.markers(), "extra": extra}):
                waiting += [(canonicalize_name(requirement.name), more) for more in ("", *requirement.extras)]
    del found["firstbad"]
    return found


def _fits(dist: metadata.Distribution, fitting: set[tags.Tag]) -> bool:
    """Return whether an installed distribution can be copied to the host.

    Its wheel tags must fit, and it must list its files. One from conda or the system may not, and an editable one
    never does.
    """
    lines = (dist.read_text("WHEEL") or "").splitlines()
    built_for = {tag for line in lines if line.startswith("Tag:") for tag in tags.parse_tag(line[4:].strip())}
    editable = '"editable": true' in (dist.read_text("direct_url.json") or "")
    return bool(built_for & fitting and dist.read_text("RECORD")) and not editable


def _files(dist: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    for file in dist.files or ():
        path = Path(str(file.locate()))
        if file.parts[0] != ".." and file.suffix != ".pyc" and "tests" not in file.parts and path.is_file():
            yield file.as_posix(), path


def _pack(files: Mapping[str, Path], to: Path) -> Path:
    with tarfile.open(to, "w:gz", compresslevel=1, dereference=True) as archive:
        for name, path in files.items():
            archive.add(path, name)
        archive.addfile(tarfile.TarInfo("complete"), io.BytesIO())
    return to
