"""The real world, as a question sees it: the runner, kept to one kind of host."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from orchestrator.catalog import build_tools, git, release_files
from orchestrator.catalog.axis import Axis
from orchestrator.catalog.git import Clone, locate
from orchestrator.catalog.release import File, Release
from orchestrator.catalog.release_files import ReleaseFiles
from orchestrator.envs.install import site_packages
from orchestrator.envs.pool import item_name, single
from orchestrator.hosts.local import LocalHost
from orchestrator.model.addresses import without_credentials
from orchestrator.model.case import Case
from orchestrator.model.cell import Cell
from orchestrator.model.errors import BadInput, Unmet
from orchestrator.model.lock import Lock, unseen
from orchestrator.model.machine import Machine, Target
from orchestrator.model.plain import digest
from orchestrator.model.probe import Probe
from orchestrator.model.recipe import Launch
from orchestrator.model.requirement import SNAPSHOT, split_snapshot
from orchestrator.model.trial import Resolved
from orchestrator.probe.logs.builds import failed_build
from orchestrator.runner import preflight
from orchestrator.runner.axes import axis_for, package_axis
from orchestrator.runner.placing import REFUSALS
from orchestrator.runner.runner import Runner
from orchestrator.spec.freezes.freeze import Freeze
from orchestrator.system.snapshots import Snapshots

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class HostLab:
    """An implementation of `questions.core.lab.Lab`, which documents each method."""

    runner: Runner
    machine: Machine

    @property
    def slots(self) -> int:
        return self.runner.slots

    @property
    def platforms(self) -> tuple[str, ...]:
        return self.machine.platforms

    def now(self) -> datetime:
        return datetime.now(UTC)

    def pythons(self) -> Sequence[str]:
        return [interpreter.version for interpreter in self.runner.fleet.interpreters(self.machine)]

    def find_python(self, wanted: str) -> str:
        return preflight.check_python(self.runner, wanted).version

    def choose_python(self, case: Case, needed: Sequence[Release], wished: Sequence[Release] = ()) -> str:
        return preflight.choose_python(self.runner, self.machine, case, needed, wished)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return self.runner.each(work, items)

    def releases(self, name: str) -> Sequence[Release]:
        return self.runner.catalog.releases(name)

    def axis(self, base: Cell, name: str, ends: Sequence[str], *, pre: bool = False) -> Axis:
        return axis_for(self.runner, base, name, ends, pre=pre)

    def package_axis(
        self, name: str, builds: Sequence[str] = (), *, pre: bool = False, keep: Iterable[str] = ()
    ) -> Axis:
        return package_axis(self.runner, name, builds, pre=pre, keep=keep)

    def pinned_releases(self, base: Cell, varied: Iterable[str]) -> list[Release]:
        return preflight.check_requirements(self.runner, base.case, [*varied, *base.values], [base.cuda])

    def image(self, name: str) -> Target:
        runner = self.runner
        with runner.watching(name) as watch:
            try:
                runner.downloads.announce(runner.fleet.missing(self.machine, unseen(name)), name)
                return runner.fleet.target(self.machine, None, name, watch)
            except Unmet as error:
                raise BadInput(str(error)) from None

    def follow(self, freeze: Freeze) -> Freeze:
        return self.runner.origins.learn(freeze)

    def follow_lock(self, lock: Lock) -> None:
        self.runner.origins.learn_lock(lock)

    def resolve(self, cell: Cell) -> Resolved:
        plan = self.runner.plan(cell)
        return Resolved(
            plan.key, plan.lock, plan.refusal, bool(plan.refusal and failed_build(plan.refusal.log))
        )

    def missing(self, lock: Lock) -> dict[str, int]:
        # A host that cannot say will fail the probe too, and report it there.
        with suppress(*REFUSALS):
            return self.runner.fleet.missing(self.machine, lock)
        return {}

    def size_of(self, file: File) -> int:
        return file.size or self.runner.catalog.pages.size(file.url) or 0

    def earlier(self, cell: Cell) -> list[Probe]:
        return self.runner.store.of_launch(self.launch(cell), self.runner.since)

    def launch(self, cell: Cell) -> Launch:
        return self.runner.recipes.launch(cell)

    def own_source(self, probe: Probe, path: str) -> str:
        assert probe.launch
        file = Snapshots(self.runner.cache.folder).folder / probe.launch.snapshot / probe.launch.folder / path
        return file.read_text(errors="replace") if file.is_file() else ""

    def has_files_of(self, probe: Probe) -> bool:
        assert probe.lock and probe.launch
        local = [dist.url for dist in probe.lock.distributions if dist.url.startswith(SNAPSHOT)]
        needed = [probe.launch.snapshot, *(split_snapshot(url)[0] for url in local)]
        return all(map(Snapshots(self.runner.cache.folder).has, needed))

    def read(self, lock: Lock, patterns: Sequence[str]) -> dict[str, str]:
        with self.runner.watching("reading files") as watch, suppress(*REFUSALS):
            return self.runner.fleet.read(self.machine, lock, patterns, watch)
        return {}

    def files_of(self, name: str, release: Release, python: str) -> ReleaseFiles:
        cache = self.runner.cache
        fitting = release.wheels(python, self.platforms) if python[:1].isdigit() else []
        for wheel in fitting:
            lock = single(name, wheel, python)
            if cache.has(item := item_name(lock.distributions[0], lock)):
                return release_files.in_folder(cache.folder / item / "files" / site_packages(python))
        wheels = [*fitting, *(file for file in release.files if file.is_wheel)]
        return release_files.in_wheel(self.runner.catalog.pages, wheels[0])

    def build_requirements(self, name: str, version: str) -> tuple[str, ...]:
        return build_tools.build_requirements(self.runner.catalog, name, version)

    def clone(self, repository: str, base: Cell) -> tuple[Clone, str | None, str]:
        runner = self.runner
        with runner.watching("git") as watch:
            origin, subdirectory = locate(repository, watch)
            # Beside uv's own checkouts, so that it is counted, evicted and cleared with them.
            folder = runner.cache.resolver / "clones" / digest(without_credentials(origin))[:16]
            clone = Clone(folder, origin, watch)
            watch.say(f"fetching {clone.public}")
            with runner.cache.locked(f"clone-{folder.name}", watch):
                clone.update()
            os.utime(folder.parent.parent)
        # Other hosts and containers cannot see our clone, and a checkout finds its submodules beside the origin.
        here = isinstance(runner.fleet, LocalHost) and base.image is None and not base.case.commits
        return clone, subdirectory, folder.as_uri() if here else git.address(clone.public)
