"""Install distributions of a lock into a venv, without their dependencies, using uv."""

import csv
import fnmatch
import os
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from itertools import chain
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.catalog import gpus, nvidia, release
from orchestrator.model.case import BUILD_TOOLS, Build
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import Interpreter, architectures
from orchestrator.model.recipe import Indexes
from orchestrator.model.requirement import SNAPSHOT, name_of, split_snapshot
from orchestrator.model.versions import minor_of
from orchestrator.system import folders, inherit, uv
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.stand_in_repository import TAGS, write_version
from orchestrator.system.watch import Watch

BUILD_LIMIT = 6 * 3600.0

_empty_venvs: dict[Interpreter, dict[Path, bytes | Path | None]] = {}
"""What uv puts in a venv of each Python: a file's bytes, a link's target, or None for a folder."""


def site_packages(python: str) -> str:
    """Return the path of site-packages, relative to a venv."""
    return f"lib/python{minor_of(python)}/site-packages/"


@dataclass(frozen=True)
class Installer:
    folder: Path
    """A scratch folder on the cache's file system, so that hard links work."""
    interpreter: Interpreter
    indexes: Indexes
    cache: Path
    watch: Watch

    def create(self, venv: Path) -> Path:
        """Make an empty venv. uv makes the first for each Python, and copying that is many times quicker."""
        if entries := _empty_venvs.get(self.interpreter):
            venv.mkdir(parents=True)
            for path, content in entries.items():
                if content is None:
                    (venv / path).mkdir()
                elif isinstance(content, Path):
                    (venv / path).symlink_to(content)
                else:
                    (venv / path).write_bytes(content)
            return venv
        # Relocatable, so that no file names the venv, and scripts find whichever Python they are linked beside.
        arguments = ["venv", "--relocatable", "--no-project", f"--python={self.interpreter.path}", str(venv)]
        uv.run(arguments, folder=self.folder, cache=folders.resolver_folder(self.cache), watch=self.watch)
        _empty_venvs[self.interpreter] = {
            path.relative_to(venv): (
                path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            )
            for path in sorted(venv.glob("**/*"))
        }
        return venv

    def install(self, dist: Distribution, lock: Lock, venv: Path) -> list[str]:
        """Install a distribution, and return the paths of its files relative to the venv."""
        if dist.kind == "wheel" and dist.name not in lock.builds:
            return self.install_wheels([dist], lock, venv)[0]
        arguments = ["pip", "install", f"--python={venv}", "--link-mode=hardlink"]
        cache, variables, limit = self.folder / "uv", {}, uv.LIMIT
        if lock.tools:
            (self.folder / "tools.txt").write_text("\n".join(lock.tools))
            arguments.insert(2, "--build-constraints=tools.txt")
        if build := lock.builds.get(dist.name):
            if tools := build_tools(build, lock):
                uv.run(
                    [*arguments, *tools],
                    folder=self.folder,
                    cache=cache,
                    watch=self.watch,
                    indexes=self.indexes,
                )
            arguments += ["--no-build-isolation", *build.arguments]
            variables = gpu_build_variables(build, self.folder)
            variables["PATH"] = f"{venv}/bin:{build.env.get('PATH') or inherit.search_path()}"
            limit = BUILD_LIMIT
        elif dist.kind in ("sdist", "git") and lock.as_of:
            arguments += uv.as_of(lock.as_of)
        if lock.image:
            arguments += release.platform_options(lock.python, lock.platform)
        uv.run(
            [*arguments, "--no-sources", *self.source(dist)],
            folder=self.folder,
            cache=cache,
            watch=self.watch,
            indexes=self.indexes,
            builds=lock.build_settings.get(dist.name),
            variables=variables,
            limit=limit,
        )
        return move_to_python(
            lock.python, self.interpreter.version, venv, [installed_paths(dist, lock, venv)]
        )[0]

    def install_wheels(self, wheels: Sequence[Distribution], lock: Lock, venv: Path) -> list[list[str]]:
        """Install wheels with one run of uv, and return the paths of each one's files and empty folders."""
        cache, mode = self.folder / "uv", "hardlink"
        if shared := os.environ.get("FIRSTBAD_UV_CACHE"):
            # Copied, so that no reproducer can edit the user's own cache through a link.
            cache, mode = Path(shared).expanduser().absolute(), "copy"
        arguments = ["pip", "install", f"--python={venv}", f"--link-mode={mode}", "--no-sources"]
        arguments += release.platform_options(lock.python, lock.platform) if lock.image else []
        hashed, others = ([wheel for wheel in wheels if bool(wheel.hash) is has] for has in (True, False))
        for some in filter(None, (hashed, others)):
            source = self.source(some[0]) if len(some) == 1 else self._listed(some)
            uv.run(
                [*arguments, *source], folder=self.folder, cache=cache, watch=self.watch, indexes=self.indexes
            )
        paths = [installed_paths(wheel, lock, venv) for wheel in wheels]
        known = {*map(str, _empty_venvs[self.interpreter]), ".lock", *chain.from_iterable(paths)}
        for path in _unlisted(venv, known):
            paths[_owner(path, wheels, paths)].append(path)
        return move_to_python(lock.python, self.interpreter.version, venv, paths)

    def source(self, dist: Distribution, *, in_image: bool = False) -> list[str]:
        if dist.url.startswith(SNAPSHOT):
            snapshot, inside = split_snapshot(dist.url)
            (snapshots := Snapshots(self.cache)).copy(snapshot, self.folder / "source")
            if in_image and (tags := snapshots.path(snapshot) / TAGS).exists():
                write_version(self.folder / "source" / inside, dist.name, tags.read_text())
            return ["--no-deps", f"./source/{inside}"]
        if dist.kind == "git":
            return ["--no-deps", f"{dist.name} @ {dist.url}"]
        return self._listed([dist])

    def _listed(self, dists: Sequence[Distribution]) -> list[str]:
        if not all(dist.hash for dist in dists):
            # A pylock.toml must give a hash for each file, and an index need not have one.
            (self.folder / "files.txt").write_text("".join(f"{dist.name} @ {dist.url}\n" for dist in dists))
            return ["--no-deps", "--requirements=files.txt"]
        packages = []
        for dist in dists:
            file = {"name": dist.filename, "url": dist.url, "hashes": {"sha256": dist.hash}}
            listed = {"wheels": [file]} if dist.kind == "wheel" else {"sdist": file}
            packages.append({"name": dist.name, "version": dist.version, **listed})
        pylock = {"lock-version": "1.0", "created-by": "firstbad", "packages": packages}
        (self.folder / "pylock.toml").write_text(tomli_w.dumps(pylock))
        return ["--preview-features=pylock", "--requirements=pylock.toml"]


def build_tools(build: Build, lock: Lock) -> list[str]:
    """Return the requirements of a build without isolation that the lock does not already provide."""
    wanted = [line for line in (*BUILD_TOOLS, *build.requires) if name_of(line) not in lock.versions]
    return [*wanted, *(pin for pin in lock.tools if name_of(pin) in map(name_of, wanted))]


def installed_paths(dist: Distribution, lock: Lock, prefix: Path) -> list[str]:
    """Return the paths of a newly installed distribution's files, relative to the prefix."""
    for site in sorted(prefix.glob("lib*/python*/site-packages")):
        for installed in metadata.distributions(name=dist.name, path=[str(site)]):
            if dist.name in lock.builds:
                _check_needs(dist, installed, lock)
            # `installed.files` makes several objects for each, which takes longer than installing them.
            listed = [row[0] for row in csv.reader((installed.read_text("RECORD") or "").splitlines()) if row]
            if not dist.hash:
                # It was named by its address, which may hold a token, but it is a release like any other.
                for file in fnmatch.filter(listed, "*.dist-info/direct_url.json"):
                    (site / file).unlink()
            inside = site.relative_to(prefix)
            paths = {os.path.normpath(f"{inside}/{file}") for file in listed}
            # RECORD still lists a script that uv has replaced with an entry point of the same name.
            return sorted(
                path
                for path in paths
                if not path.startswith(("..", "/"))
                and "/__pycache__/" not in path
                and os.path.isfile(f"{prefix}/{path}")  # noqa: PTH113
            )
    raise Trouble(f"uv reported success, but {dist.name} is not installed.")


def _unlisted(venv: Path, known: Container[str]) -> Iterator[str]:
    """Yield what uv installs and no RECORD lists: a signature, or an empty folder, which gets a closing slash."""
    for folder, inner, files in os.walk(venv):
        place = os.path.relpath(folder, venv)
        if "__pycache__" not in place:
            yield from (path for name in files if (path := os.path.normpath(f"{place}/{name}")) not in known)
            if not (inner or files or place in known):
                yield f"{place}/"


def _owner(path: str, wheels: Sequence[Distribution], paths: Sequence[Sequence[str]]) -> int:
    """Return which wheel an unlisted path came from: that of the files around it, or that of its name."""
    around = "/".join(path.rstrip("/").split("/")[:-1]) + "/"
    owners = [at for at, own in enumerate(paths) if any(file.startswith(around) for file in own)]
    if len(owners) != 1:
        name = canonicalize_name(Path(path).stem)
        owners = [at for at, wheel in enumerate(wheels) if wheel.name == name or len(wheels) == 1]
    if not owners:
        raise Uninstallable(f"{path} may be any wheel's, so each has to be installed alone.")
    return owners[0]


def move_to_python(python: str, installed_by: str, venv: Path, paths: list[list[str]]) -> list[list[str]]:
    """Move installed files to where another Python version keeps them, and return their new paths.

    Wheels for an image are installed by the host's Python, but the pool also serves venvs of the image's version.
    """
    for parent in ("lib", "include/site"):
        old, new = f"{parent}/python{minor_of(installed_by)}/", f"{parent}/python{minor_of(python)}/"
        if old != new and (venv / old).exists():
            (venv / old).rename(venv / new)
            paths = [
                [new + path.removeprefix(old) if path.startswith(old) else path for path in each]
                for each in paths
            ]
    return paths


def _check_needs(dist: Distribution, installed: metadata.Distribution, lock: Lock) -> None:
    """Raise Uninstallable if a built package requires something that the lock lacks.

    A package whose metadata needs torch was resolved without its requirements.
    """
    for line in installed.requires or ():
        needed = Requirement(line)
        if not needed.marker and canonicalize_name(needed.name) not in lock.versions:
            raise Uninstallable(
                f"{dist.name} needs {needed}, which only its build revealed. Add that to `with`."
            )


def gpu_build_variables(build: Build, scratch: Path) -> dict[str, str]:
    """Return the variables of a build in a venv.

    On the hosts that it is for, the build is shown their GPUs. Some packages leave out their kernels if they see
    none, and torch knows best what to make of a card that is newer than itself.

    Left alone, torch builds for whatever cards it happens to see.
    """
    here, _ = gpus.detect()
    if architectures(here) != build.architectures:
        return {**_named_architectures(build), **build.env}
    folder = nvidia.find_library(here[0]).folder if here and here[0].vendor == "NVIDIA" else None
    return nvidia.with_driver({**inherit.inherited(*inherit.DEVICES), **build.env}, folder, scratch)


def gpu_build_prefix(build: Build | None) -> list[str]:
    """Return words to put before a build's command in a container, which has no GPU to look at.

    They name the architectures unless the image does. NGC's images list all that their torch supports.
    """
    defaults = _named_architectures(build) if build else {}
    exports = "".join(f'export {name}="${{{name}:-{value}}}"; ' for name, value in defaults.items())
    return ["sh", "-c", f'{exports}exec "$@"', "sh"] if exports else []


def _named_architectures(build: Build) -> dict[str, str]:
    patterns = {"TORCH_CUDA_ARCH_LIST": r"\d+\.\d", "PYTORCH_ROCM_ARCH": r"gfx\w+"}
    lists = {
        name: ";".join(
            architecture for architecture in build.architectures if re.fullmatch(pattern, architecture)
        )
        for name, pattern in patterns.items()
    }
    return {name: value for name, value in lists.items() if value}
