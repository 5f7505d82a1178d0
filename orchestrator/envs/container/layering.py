"""Build an image that holds exactly the packages of one lock, including those that are built from source."""

import json
import re
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from orchestrator.catalog import git, interpreters
from orchestrator.envs import install, links
from orchestrator.envs.cache import Cache
from orchestrator.envs.container import running
from orchestrator.envs.container.bases import BaseImages, Survey, scripts_hash
from orchestrator.envs.container.engine import BuildFailed, Command, Engine, ImagePython, Layer
from orchestrator.envs.install import Installer
from orchestrator.envs.pool import UNPACKED, Pool, item_name
from orchestrator.model.errors import Trouble, Uninstallable
from orchestrator.model.events import Stage
from orchestrator.model.lock import Distribution, Lock
from orchestrator.model.machine import Image
from orchestrator.model.probe import Overlap
from orchestrator.system import folders, inherit, uv
from orchestrator.system.watch import Watch

_SITE_PACKAGES = re.compile(r"lib[^/]*/python[^/]*/site-packages/(.*)")
_SHEBANG = re.compile(rb"#!(?:/bin/sh\n'''exec' .*\n' '''|.*python[\d.]*)\n")
"""A Python script starts with a plain shebang, or with uv's form for a relocatable venv."""


def layered_item(engine: Engine, lock: Lock) -> str:
    return engine.item(lock.digest, scripts_hash())


@dataclass(frozen=True)
class Layering:
    cache: Cache
    bases: BaseImages
    pool: Pool
    image: Image
    survey: Survey
    watch: Watch

    @property
    def engine(self) -> Engine:
        return self.bases.engine

    def reservation(self, lock: Lock) -> dict[str, int]:
        """Return the sizes of all items that `ready` may use or make.

        They need a single lease, because a second could wait for ever for room that the first holds.
        """
        built = self.cache.has(layered_item(self.engine, lock))
        missing = {} if built else self.pool.missing(lock)
        sizes = {
            name: item.size if (item := self.cache.item(name)) else int(missing.get(name, 0) * UNPACKED)
            for name in (item_name(dist, lock) for dist in lock.distributions)
        }
        stages = [
            stage for stage in ([lock] if built else [lock, _without_builds(lock)]) if stage.distributions
        ]
        images = {layered_item(self.engine, stage): sum(sizes.values()) for stage in stages}
        return sizes | images | self._base_items()

    def ready(self, lock: Lock, scratch: Path) -> ImagePython:
        """Build the lock's image if needed, and return the way to start its Python."""
        if not lock.distributions:
            return self.survey.start(self.engine, self._base(lock))
        item = layered_item(self.engine, lock)
        with self.cache.locked(item, self.watch):
            if not self.engine.is_built(item):
                self._build(lock, item, scratch)
            elif self.engine.keeps_images_in_cache:
                self._base(lock)
            # A probe takes generated files from its project's build, which the image may have outlasted.
            self._build_sources(lock, scratch, only="project")
        return self.survey.start(self.engine, self.engine.name_of(item))

    def unpack_wheels(self, lock: Lock, scratch: Path) -> None:
        """Add the lock's wheels to the pool. Unlike sources, they need no container."""
        wheels = tuple(dist for dist in lock.distributions if dist.kind == "wheel")
        self.pool.fill(replace(lock, distributions=wheels), interpreters.own(), scratch, self.watch)

    def paths(self, lock: Lock) -> dict[str, tuple[str, ...]]:
        """Return each distribution's paths in site-packages, once the lock's image is ready."""
        file = self.cache.folder / layered_item(self.engine, lock) / "paths.json"
        added = json.loads(file.read_text()) if lock.distributions else {}
        return self.survey.paths | {name: tuple(paths) for name, paths in added.items()}

    def overlaps(self, lock: Lock) -> list[Overlap]:
        """Return those among the layer's packages, as they were found when it was built."""
        file = self.cache.folder / layered_item(self.engine, lock) / "overlaps.json"
        return [Overlap(*fields) for fields in json.loads(file.read_text())] if file.exists() else []

    def _base_items(self) -> dict[str, int]:
        return self.bases.reservation(self.image, bare=self.survey.bare)

    def _base(self, lock: Lock) -> str:
        base = self.bases.ready(self.image, self.survey, self.watch)
        if self.bases.survey(self.image, self.watch).interpreter.build != lock.python_build:
            raise Trouble(
                f"The Python that {self.image.reference} installs has changed. Run the command again."
            )
        return base

    def _build(self, lock: Lock, item: str, scratch: Path) -> None:
        """Build the image. Start again if a probe edits a file in the pool meanwhile, through a venv's hard link."""
        base = self._base(lock)
        names = [item_name(dist, lock) for dist in lock.distributions]
        for _ in range(3):
            for name in names:
                self.pool.discard_if_edited(name)
            self.unpack_wheels(lock, scratch)
            self._build_sources(lock, scratch)
            with suppress(FileNotFoundError):  # the venv that noticed an edit has discarded the item
                manifests = {self.pool.folder(name): self.pool.manifest(name) for name in names}
                self._layer(lock, item, base)
                if not any(links.compare(folder, manifest).changed for folder, manifest in manifests.items()):
                    self.engine.keep(item, base, list(self._base_items()))
                    return
            self.cache.discard(item)
        raise Trouble("Files in the cache keep changing under the image.")

    def _build_sources(self, lock: Lock, scratch: Path, only: str | None = None) -> None:
        for dist in sorted(lock.distributions, key=lambda dist: dist.name in lock.builds):
            if (
                dist.kind != "wheel"
                and only in (None, dist.kind)
                and not self.cache.has(item_name(dist, lock))
            ):
                beside = (
                    _without_builds(lock) if dist.name in lock.builds else replace(lock, distributions=())
                )
                builder = self.ready(beside, scratch)
                self.watch.say(
                    f"building {dist.name} {dist.version} in {self.image.reference}", Stage.BUILDING
                )
                build = partial(build_source, dist, lock, builder)
                self.pool.add(item_name(dist, lock), build, interpreters.own(), scratch, self.watch)

    def _files(self, item: str) -> dict[str, Path]:
        """Return a pool item's files by their paths in a layer, where site-packages is kept apart."""
        files = {}
        for path in self.pool.manifest(item):
            in_site = _SITE_PACKAGES.fullmatch(path)
            files[f"site/{in_site[1]}" if in_site else f"prefix/{path}"] = self.pool.folder(item) / path
        return files

    def _layer(self, lock: Lock, item: str, base: str) -> None:
        self.watch.say(f"layering the packages on {self.image.reference}")
        python = self.survey.interpreter.path
        files = {dist.name: self._files(item_name(dist, lock)) for dist in lock.distributions}
        in_site = {
            name: [path.removeprefix("site/") for path in paths if path.startswith("site/")]
            for name, paths in files.items()
        }
        contents = {
            path: _for_python(file, python) if path.startswith("prefix/bin/") else file
            for paths in files.values()
            for path, file in paths.items()
        }
        kept = list(self.image.torch_family)
        layer = Layer(python, self.survey.site, self.survey.prefix, contents, kept, list(files))
        try:
            _verify(lock, self.engine.add_layer(item, base, layer, self.watch))
        except BaseException as error:
            self.cache.discard(item)
            if isinstance(error, BuildFailed) and (found := re.search(r"firstbad: touched (.*)", error.log)):
                name, path = json.loads(found[1])
                shippers = (
                    owner for owner, paths in in_site.items() if {path, f"{path}/__init__.py"} & set(paths)
                )
                raise Uninstallable(
                    f"Installing {next(shippers, 'the packages')} would change {path}, which is part of the "
                    f"image's own {name} {self.image.contents[name]}. That is never replaced.",
                    error.log,
                ) from None
            raise
        levels = {
            name: sorted({"/".join(path.split("/")[:2]) for path in paths}) for name, paths in in_site.items()
        }
        (self.cache.folder / item / "paths.json").write_text(json.dumps(levels))
        overlaps = list(map(astuple, self.pool.overlaps(lock)))
        (self.cache.folder / item / "overlaps.json").write_text(json.dumps(overlaps))


def _without_builds(lock: Lock) -> Lock:
    """Return the lock without the packages that are built against torch. Those are built in its image."""
    return replace(
        lock, distributions=tuple(dist for dist in lock.distributions if dist.name not in lock.builds)
    )


def _for_python(script: Path, python: str) -> Path | bytes:
    """Return a Python script with the image's interpreter in its shebang, and any other program as it is."""
    with script.open("rb") as file:
        shebang = _SHEBANG.match(file.read(2000))
    return f"#!{python}\n".encode() + script.read_bytes()[shebang.end() :] if shebang else script


def _verify(lock: Lock, log: str) -> None:
    listed = re.search(r"firstbad: holds (\{.*\})", log)
    lock.check(json.loads(listed[1]) if listed else {}, "the image")


def build_source(
    dist: Distribution, lock: Lock, builder: ImagePython, installer: Installer
) -> tuple[Path, list[str]]:
    """Build and install a distribution in `builder`. Return the prefix and the installed paths in it.

    The build runs in a throw-away container, against the image's Python, compiler and torch. Only the installed
    files are kept, so an index's credentials never reach an image.
    """
    folder, indexes, watch = installer.folder, installer.indexes, installer.watch
    variables = {
        "NETRC": str(Path.home() / ".netrc"),
        **inherit.inherited(*inherit.NETWORK, *inherit.IDENTITY, "NETRC", "MAX_JOBS", "UV_HTTP_*"),
        **inherit.inherited("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST"),
        **uv.index_variables(indexes, folder, lock.build_settings.get(dist.name)),
        **dict.fromkeys(("UV_NO_CONFIG", "UV_NO_PROGRESS", "UV_NO_WRAP", "NO_COLOR"), "1"),
        "UV_PYTHON": builder.python,
        "UV_CACHE_DIR": str(folder / "uv"),
        "HOME": str(folder),
    }
    local = [folders.path_of(url) for url in (*indexes.urls, dist.url) if url.startswith("file:")]

    def pip_install(*arguments: str, limit: float = uv.LIMIT) -> None:
        command = Command(
            [
                *install.gpu_build_prefix(lock.builds.get(dist.name)),
                uv.binary(),
                "pip",
                "install",
                *arguments,
            ],
            folder,
            folder,
            variables,
            read=[Path(uv.binary()), *local],
            programs=[folder / "tools" / "bin"],
            network=True,
        )
        code, printed = running.capture(builder, command, watch, limit)
        if code:
            raise uv.failure(printed, variables)

    source = _checkout(dist, folder, watch) if dist.kind == "git" else installer.source(dist, in_image=True)
    arguments = ["--prefix=prefix", "--no-sources", *source]
    if settings := lock.builds.get(dist.name):
        if tools := install.build_tools(settings, lock):
            pip_install("--target=tools", *tools)
        variables |= {"PYTHONPATH": str(folder / "tools"), **settings.env}
        pip_install(*arguments, "--no-build-isolation", *settings.arguments, limit=install.BUILD_LIMIT)
    elif lock.as_of:
        pip_install(*arguments, *uv.as_of(lock.as_of))
    else:
        pip_install(*arguments)
    return folder / "prefix", install.installed_paths(dist, lock, folder / "prefix")


def _checkout(dist: Distribution, folder: Path, watch: Watch) -> list[str]:
    """Clone on the host, because the container lacks the user's keys and may lack git. Return uv's arguments."""
    repository, commit, fragment = git.split(dist.url)
    git.run("clone", "--quiet", "--no-checkout", "--", repository, "source", folder=folder, watch=watch)
    for words in (
        ["fetch", "--quiet", "origin", commit or "HEAD"],
        ["checkout", "--quiet", "FETCH_HEAD"],
        ["submodule", "update", "--quiet", "--init", "--recursive"],
    ):
        git.run(*words, folder=folder / "source", watch=watch)
    return ["--no-deps", f"./source/{fragment.partition('subdirectory=')[2]}"]
