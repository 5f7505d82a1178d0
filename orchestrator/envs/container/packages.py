"""The files of a lock's distributions, ready to be copied into an image.

Wheels are unpacked here, once for all images. Sources are built in a container that is thrown away, against
the image's Python, compiler and torch. Either way, an index's credentials never come near an image.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from orchestrator.catalog import git, interpreters, platforms
from orchestrator.catalog.releases import Catalog
from orchestrator.envs import install
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import running
from orchestrator.envs.container.running import Command, Start
from orchestrator.model.addresses import without_credentials
from orchestrator.model.case import BUILD_TOOLS
from orchestrator.model.errors import Trouble
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.plain import digest
from orchestrator.model.requirement import name_of
from orchestrator.system import folders, inherit, uv
from orchestrator.system.watch import Watch

SHEBANG = b"#!python\n"
"""Starts a script until it is known which image it goes into."""


def item_name(dist: Distribution, lock: Lock) -> str:
    built_in = [lock.image and lock.image.digest, lock.python_build] if dist.kind != "wheel" else []
    label = re.sub(r"[^\w.+-]", "_", f"{dist.name}-{dist.version}")
    return f"wheels/{label}-{digest('for images', dist.identity, built_in)[:16]}"


@dataclass(frozen=True)
class Packages:
    cache: Cache
    catalog: Catalog

    def missing(self, lock: Lock) -> dict[str, int]:
        """The items that would have to be fetched, by download size."""
        return {
            name: dist.size or (dist.url.startswith(("http", "file:")) and self.catalog.size(dist.url)) or 0
            for dist in lock.distributions
            if not self.cache.has(name := item_name(dist, lock))
        }

    def files(self, dist: Distribution, lock: Lock) -> Iterator[tuple[str, Path]]:
        """By their paths under `site/` and `prefix/`."""
        root = self.cache.folder / item_name(dist, lock) / "files"
        return ((path, root / path) for path, _ in folders.walk(root))

    def add(self, dist: Distribution, lock: Lock, builder: Start | None, scratch: Path, watch: Watch) -> None:
        """`builder` is the image that a source is built in. The caller holds a lease on the item."""
        name = item_name(dist, lock)
        with self.cache.locked(name, watch), folders.scratch(inside=scratch) as folder:
            if self.cache.has(name):
                return
            installer = install.Installer(
                folder, interpreters.own(), self.catalog.indexes, self.cache.folder, watch
            )
            source = _checkout(dist, folder, watch) if dist.kind == "git" else installer.source(dist)
            arguments = ["pip", "install", "--prefix=prefix", "--no-sources", *source]
            if builder:
                self._build(dist, lock, arguments, builder, folder, watch)
            else:
                here = [
                    f"--python={interpreters.own().path}",
                    *platforms.uv_options(lock.python, lock.platform),
                ]
                indexes = self.catalog.indexes
                uv.run([*arguments, *here], folder=folder, cache=folder / "uv", watch=watch, indexes=indexes)
            files = _laid_out(folder)
            found = next(iter(metadata.distributions(name=dist.name, path=[str(files / "site")])), None)
            if found is None:
                raise Trouble(f"uv reported success, but {dist.name} is not installed.")
            if dist.name in lock.builds:
                install.check_needs(dist, found, lock)
            self.cache.discard(name)
            files.parent.rename(self.cache.folder / name)
            self.cache.record(name, folders.disk_use(self.cache.folder / name))

    def _build(
        self, dist: Distribution, lock: Lock, arguments: list[str], builder: Start, folder: Path, watch: Watch
    ) -> None:
        indexes = self.catalog.indexes
        variables = {
            "NETRC": str(Path.home() / ".netrc"),
            **inherit.inherited(*inherit.NETWORK, *inherit.IDENTITY, "NETRC", "MAX_JOBS", "UV_HTTP_*"),
            **inherit.inherited("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST"),
            **uv.index_variables(indexes),
            **dict.fromkeys(("UV_NO_CONFIG", "UV_NO_PROGRESS", "UV_NO_WRAP", "NO_COLOR"), "1"),
            "UV_PYTHON": builder.python,
            "UV_CACHE_DIR": str(folder / "uv"),
            "HOME": str(folder),
        }
        local = [
            Path(url2pathname(urlsplit(url).path))
            for url in (*indexes.urls, dist.url)
            if url.startswith("file:")
        ]
        program = Path(uv.binary())

        def run(words: list[str], limit: float) -> None:
            command = Command(
                [str(program), *words],
                folder,
                folder,
                variables,
                [program, *local],
                programs=[folder / "tools" / "bin"],
                network=True,
            )
            code, printed = running.capture(builder, command, watch, limit)
            if code:
                raise uv.failure(without_credentials(printed))

        if build := lock.builds.get(dist.name):
            if tools := [one for one in (*BUILD_TOOLS, *build.requires) if name_of(one) not in lock.versions]:
                run(["pip", "install", "--target=tools", *tools], uv.LIMIT)
            variables |= {"PYTHONPATH": str(folder / "tools"), **build.env}
            run([*arguments, "--no-build-isolation"], install.BUILD_LIMIT)
        else:
            run(
                [*arguments, *([f"--exclude-newer={lock.as_of.isoformat()}"] if lock.as_of else [])], uv.LIMIT
            )


def _checkout(dist: Distribution, folder: Path, watch: Watch) -> list[str]:
    """Here and not in the container, which has neither the user's keys nor, perhaps, git."""
    repository, commit, fragment = git.split(dist.url)
    git.run("clone", "--quiet", "--no-checkout", "--", repository, "source", folder=folder, watch=watch)
    for words in (
        ["fetch", "--quiet", "origin", commit or "HEAD"],
        ["checkout", "--quiet", "FETCH_HEAD"],
        ["submodule", "update", "--quiet", "--init", "--recursive"],
    ):
        git.run(*words, folder=folder / "source", watch=watch)
    return ["--no-deps", f"./source/{fragment.partition('subdirectory=')[2]}"]


def _laid_out(folder: Path) -> Path:
    """From uv's prefix to `item/files`, with `site/` apart, as each image keeps that somewhere else."""
    files, prefix = folder / "item" / "files", folder / "prefix"
    (files / "site").mkdir(parents=True)
    for site in list(prefix.glob("lib*/python*/site-packages")):
        for path, entry in list(folders.walk(site)):
            os.renames(entry.path, files / "site" / path)
    prefix.mkdir(exist_ok=True)
    (prefix / ".lock").unlink(missing_ok=True)
    for script in prefix.glob("bin/*"):
        with script.open("rb") as file:
            start = re.match(rb"#!(?:/bin/sh\n'''exec' .*\n' '''|.*python[\d.]*)\n", file.read(2000))
        if start:
            script.write_bytes(SHEBANG + script.read_bytes()[start.end() :])
    prefix.rename(files / "prefix")
    return files
