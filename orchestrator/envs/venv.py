"""Assemble and check a venv that holds exactly the packages of one lock."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from orchestrator.catalog import interpreters
from orchestrator.envs import links
from orchestrator.envs.environment import AGENT, Invocation, top_level_modules
from orchestrator.envs.install import Installer, site_packages
from orchestrator.envs.links import Manifest
from orchestrator.envs.pool import Pool, item_name
from orchestrator.envs.prefix import Prefix
from orchestrator.model.errors import Trouble
from orchestrator.model.lock import Lock
from orchestrator.model.machine import Interpreter
from orchestrator.model.probe import Overlap
from orchestrator.model.recipe import Indexes
from orchestrator.model.size import KB
from orchestrator.system import folders, inside
from orchestrator.system.process import ExitStatus, Stop
from orchestrator.system.watch import Watch

# Not pytest's rewritten files, which hold their environment's path.
_BYTECODE = re.compile(r"(.*/)__pycache__/([^/]+)\.cpython-\d+\.pyc")
# A `.pth` file, unlike PYTHONPATH, survives `PYTHONPATH=src pytest` and `python -I`.
_FIND_AGENT = f"import os, sys; sys.path[:0] = filter(None, [os.environ.get({AGENT!r})])\n"


@contextmanager
def opened(
    lock: Lock,
    interpreter: Interpreter,
    pool: Pool,
    indexes: Indexes,
    watch: Watch,
    *,
    private: bool = False,
    to_read: bool = False,
) -> Iterator["Venv"]:
    """Yield an intact venv that no other probe is using. A private venv is made of copies and not kept.

    One that is only to be read is not checked for edits, as no verdict rests on it.
    """
    cache = pool.cache
    sizes = pool.reservation(lock)
    prefix, copies = f"envs/{lock.digest[:16]}", 0
    if private:
        prefix += "-private"
        copies = sum(item.size if (item := cache.item(name)) else size for name, size in sizes.items())
    with cache.lease(sizes, watch, own=(prefix, copies + 100 * KB)) as lease:
        assert lease.own
        venv = Venv(lock, pool, lease.own, private=private)
        try:
            # An edit that a killed command never got to notice costs one more round.
            for _ in range(3):
                if not private and (cache.has(lease.own) if to_read else venv.is_sound()):
                    break
                pool.fill(lock, interpreter, lease.scratch, watch)
                watch.say("linking the environment")
                with suppress(FileNotFoundError):
                    if venv.assemble(Installer(lease.scratch, interpreter, indexes, cache.folder, watch)):
                        break
            else:
                raise Trouble("Files in the cache keep changing under the environment.")
            yield venv
        finally:
            if private:
                cache.discard(lease.own)


class Venv(Prefix):
    def __init__(self, lock: Lock, pool: Pool, name: str, *, private: bool) -> None:
        self.folder = pool.cache.folder / name
        super().__init__(self.folder / "venv" / "bin" / "python")
        self._agent_finder = self._root / site_packages(lock.python) / "_firstbad.pth"
        self._lock = lock
        self._pool = pool
        self._name = name
        self._private = private
        self._items = {item_name(dist, lock): dist.name for dist in lock.distributions}
        self._manifests: dict[str, Manifest] = {}
        self._files: Manifest = {}
        self._owners: dict[str, str] = {}
        self._linked_bytecode: set[str] = set()

    @property
    def projects(self) -> list[Path]:
        return self._pool.projects(self._lock)

    def assemble(self, installer: Installer) -> bool:
        """Create the venv from the pool. Return False if a file in the pool turns out to have been edited."""
        self._pool.cache.make(self._name)
        installer.create(self._root)
        self._agent_finder.write_text(_FIND_AGENT)
        own = links.describe(self._root, [path for path, _ in folders.walk(self._root)])
        with nullcontext() if self._private else self._pool.linking:
            installer.watch.check()
            if [item for item in self._items if not self._pool.is_intact(item)]:
                return False
            manifests = {"": own} | self._pool.link(self._items, self._root, copy=self._private)
        self._load(manifests)
        self._linked_bytecode = set()
        # Copies are not checked after their probe.
        if self._private and self._check().changed:
            return False
        self._verify()
        (self.folder / "manifests.json").write_text(json.dumps(manifests))
        self._record()
        return True

    def is_sound(self) -> bool:
        if not self._pool.cache.has(self._name) or not (self._root / "bin" / "python").exists():
            return False
        if not self._agent_finder.exists():  # An older release made this venv.
            return False
        self._load(json.loads((self.folder / "manifests.json").read_text()))
        return not self._check().changed

    def run(self, invocation: Invocation, output: Callable[[bytes], None], stop: Stop) -> ExitStatus:
        # Only now, as other probes may have compiled torch while this one waited for its turn.
        for item in () if self._private else self._items:
            self._pool.link_bytecode(item, self._root, self._linked_bytecode)
        return super().run(invocation, output, stop)

    def owner(self, path: str) -> str | None:
        return self._items.get(self._owners.get(site_packages(self._lock.python) + path, ""))

    def modules(self) -> Mapping[str, set[str]]:
        site, paths = site_packages(self._lock.python), defaultdict(list)
        for path, item in self._owners.items():
            if item and path.startswith(site):
                paths[self._items[item]].append(path[len(site) :])
        return {name: top_level_modules(inside) for name, inside in paths.items()}

    def overlaps(self) -> Sequence[Overlap]:
        with suppress(FileNotFoundError):  # Another probe has edited an item, and it was discarded.
            return self._pool.overlaps(self._lock, self._manifests)
        return ()

    def uninstalled(self) -> list[str]:
        site = site_packages(self._lock.python)
        records = (path for path in self._owners if path.endswith(".dist-info/METADATA"))
        return [
            self._items[self._owners[path]]
            for path in records
            if path.count("/") == site.count("/") + 1 and not (self._root / path).exists()
        ]

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        site = self._root / site_packages(self._lock.python)
        files = (file for pattern in patterns for file in site.glob(pattern))
        return {str(file.relative_to(site)): file.read_text(errors="replace") for file in files}

    def settle(self) -> bool:
        if self._private:
            return True
        difference = self._check()
        if not difference.changed:
            compiled = defaultdict(list)
            for path in difference.bytecode:
                if (found := _BYTECODE.fullmatch(path)) and (
                    item := self._owners.get(f"{found[1]}{found[2]}.py")
                ):
                    compiled[item].append(path)
            for item, paths in compiled.items():
                self._pool.keep_bytecode(item, paths, self._root)
            self._record()
        return not difference.edited

    def _load(self, manifests: dict[str, Manifest]) -> None:
        manifests = {item: links.with_inodes(self._root, manifest) for item, manifest in manifests.items()}
        self._manifests = manifests
        self._files = {path: facts for manifest in manifests.values() for path, facts in manifest.items()}
        self._owners = {path: item for item, manifest in manifests.items() for path in manifest}

    def _check(self) -> links.TreeChanges:
        """Compare the venv with its manifest. If it changed, discard it and any pool item that was edited."""
        with self._pool.linking:
            difference = links.compare(self._root, self._files)
        self._linked_bytecode = difference.shared_bytecode
        if difference.changed:
            self._pool.cache.discard(self._name)
            for item in {self._owners.get(path) for path in difference.changed}:
                if item:
                    self._pool.discard_if_edited(item)
        return difference

    def _verify(self) -> None:
        """Check the versions, and start Python unless another venv of this job has shown that it runs."""
        build, site = self._lock.python_build, self._root / site_packages(self._lock.python)
        if build not in self._pool.working_pythons:
            found = interpreters.describe(str(self._python))
            if not found or found.build != build:
                raise Trouble(f"The new environment does not run Python {self._lock.python}.")
            self._pool.working_pythons.add(build)
        self._lock.check(inside.distributions([str(site)]), "the environment")

    def _record(self) -> None:
        directories = len({path.rpartition("/")[0] for path in self._files})
        size = folders.disk_use(self.folder / "jit") + 2 * 4096 * directories + 200 * len(self._files)
        self._pool.cache.record(self._name, size, list(self._items))
