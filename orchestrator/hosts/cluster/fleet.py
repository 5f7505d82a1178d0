"""`Cluster`, the fleet that a hosts file describes. It sends each call to a worker that can answer it."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TypeVar

from orchestrator.catalog.interpreters import is_version
from orchestrator.envs.container.engine import APPTAINER
from orchestrator.hosts import sharing
from orchestrator.hosts.cluster.file_sync import FileSync, relocated
from orchestrator.hosts.cluster.host import Lost, Silent
from orchestrator.hosts.cluster.messages import Call, Reply, WorkerInfo
from orchestrator.hosts.cluster.worker_table import Fits, LiveWorker, Need, Site, WorkerTable
from orchestrator.hosts.local import LocalHost
from orchestrator.hosts.slots import gpus_wanted
from orchestrator.model.errors import Trouble, Unmet
from orchestrator.model.lock import Lock, unseen
from orchestrator.model.machine import Interpreter, Machine, Target
from orchestrator.model.outcome import Outcome
from orchestrator.model.probe import Result
from orchestrator.model.recipe import Launch, Recipe
from orchestrator.model.size import MB
from orchestrator.probe.workspace import Order
from orchestrator.system.watch import Watch

T = TypeVar("T")
LARGE_DOWNLOAD = 20 * MB
"""A download smaller than this has no effect on which host is chosen."""
RETRIES = 2
"""A failed request is tried on another worker this many times before the failure is reported."""


class Cluster:
    def __init__(
        self,
        worker_table: WorkerTable,
        file_sync: FileSync,
        proxies: Mapping[Site, LocalHost],
        note: Callable[[str], None],
    ) -> None:
        """Each site without internet has a proxy: this machine, which downloads into the cache that they share."""
        self.worker_table = worker_table
        self._file_sync, self._proxies, self._note = file_sync, proxies, note
        self._keep: Callable[[Machine], bool] = lambda _: True
        self._targets: dict[object, Target | Unmet] = {}
        self._paths: dict[tuple[Site, str], str] = {}
        self._fingerprints: dict[tuple[str, str], str] = {}
        self._learnt: dict[object, float | None] = {}
        self._errors: defaultdict[object, dict[str, str]] = defaultdict(dict)
        self._busy: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)

    @property
    def slots(self) -> int:
        return self._total(lambda info: info.slots)

    @property
    def at_once(self) -> int:
        return self._total(lambda info: info.at_once(self.worker_table.load))

    def _total(self, slots: Callable[[WorkerInfo], int]) -> int:
        """Count a queue at its largest size, because it submits more jobs whenever probes are waiting."""
        total, live = 0, self.worker_table.live(lambda _, info: self._keep(info.machine))
        for site, info in dict(self._known()).items():
            workers = [worker for worker in live if worker.site is site]
            coming = 0 if site.exhausted else site.provider.max_workers - len(site.workers)
            total += sum(slots(worker.info) for worker in workers) + slots(info) * max(
                coming, 0 if workers else 1
            )
        return max(1, min(total, self.worker_table.limit or total))

    def among(self, keep: Callable[[Machine], bool]) -> "Cluster":
        part = copy(self)
        part._keep = lambda machine: self._keep(machine) and keep(machine)
        return part

    def machines(self) -> Sequence[Machine]:
        """Return the usable machines or, if none is left, the former ones, so that calls fail with the reason."""
        return [info.machine for _, info in self._known() or self._ever_seen()]

    def interpreters(self, machine: Machine) -> Sequence[Interpreter]:
        return self._find(machine)[1].interpreters

    def lacks(self, machine: Machine, launch: Launch, watch: Watch) -> str | None:
        site, info = self._find(machine)
        self._fingerprint(site, info, launch, watch)
        return self._lacks(site, info, launch)

    def has_engine(self, machine: Machine) -> bool:
        return self._find(machine)[1].engine is not None

    def set_aside(self) -> dict[str, str]:
        return dict(sorted(self.worker_table.set_aside.items()))

    def target(self, machine: Machine, python: str | None, image: str | None, watch: Watch) -> Target:
        # Two hosts may hold different images under one tag, so the first answer stands for its whole kind.
        key = machine.kind if image else machine.name, python, image
        with self._busy[key]:
            if key not in self._targets:
                self._targets[key] = self._describe(machine, python, image, watch)
        if isinstance(found := self._targets[key], Unmet):
            raise Unmet(str(found))
        return found

    def resolve(self, machine: Machine, recipe: Recipe, target: Target, watch: Watch) -> Lock:
        build = None if target.image else target.interpreter.build
        able = self._compatible(machine, build, target.platforms[0], image=bool(target.image), tools=True)
        if not any(able(*known) for known in self._known()):
            able = self._compatible(
                machine, build, target.platforms[0], image=bool(target.image), tools=False
            )
        request = self._file_sync.with_files(Call("resolve", recipe=recipe, target=target), watch)

        def work(worker: LiveWorker) -> Lock | None:
            if proxy := self._proxy(worker, request, build, watch):
                return proxy.resolve(proxy.machine, recipe, target, watch)
            return self._ask(worker, request, build, watch).lock

        need = self._prefer_cached(Need(able), unseen(target.image.reference)) if target.image else Need(able)
        lock = self._dispatch(need, work, watch)
        assert lock
        return lock

    def missing(self, machine: Machine, lock: Lock) -> dict[str, int]:
        return min(self._missing(self._fits_lock(machine, lock), lock).values(), key=_total_size, default={})

    def fetch(self, machine: Machine, lock: Lock, watch: Watch) -> None:
        request = self._file_sync.with_files(Call("fetch", lock=lock), watch)

        def work(worker: LiveWorker) -> None:
            if not self._download_for(worker, request, lock, watch):
                self._ask(worker, request, lock.python_build, watch)

        self._dispatch(self._prefer_cached(Need(self._fits_lock(machine, lock)), lock), work, watch)

    def probe(self, machine: Machine, order: Order, watch: Watch) -> Result:
        lock, launch = order.lock, order.launch
        request = self._file_sync.with_files(Call("probe", order=order), watch)
        gpus, work_id = gpus_wanted(launch, machine), (lock.digest, launch.digest)
        able, errors = self._fits_lock(machine, lock), self._errors[work_id]
        for site, info in self._known():
            if info.machine.kind == machine.kind and not able(site, info):
                self._note_missing_python(machine, site, info, lock)
            elif able(site, info):
                with suppress(Trouble):
                    self._fingerprint(site, info, launch, watch)

        def fits(site: Site, info: WorkerInfo) -> bool:
            enough = gpus_wanted(launch, info.machine) == gpus <= len(info.machine.gpus)
            return enough and able(site, info) and not self._lacks(site, info, launch)

        case = machine.kind, sharing.case_key(order)

        def load() -> float:
            return sharing.load(order, self._learnt.get(case), gpus)

        def expect_more() -> None:
            if not order.is_repeat:
                self.worker_table.load = load()

        def work(worker: LiveWorker) -> Result:
            there = replace(order, launch=relocated(launch, worker.site.provider.table.data))
            try:
                self._download_for(worker, request, lock, watch)
                reply = self._ask(worker, replace(request, order=there), lock.python_build, watch)
                result = reply.result
                assert result
            except Lost as loss:
                self.worker_table.record_failure(worker.host.name, work_id, str(loss))
                raise
            except Silent:
                raise
            # A skip would be stored, and reused for hosts that do have what this one lacks.
            except (Trouble, Unmet) as error:
                errors[worker.host.name] = str(error)
                return Result(Outcome.ERROR, reason=f"{worker.host.name}: {error}", host=worker.host.name)
            self._learnt[case] = reply.portion or self._learnt.get(case)
            expect_more()
            if result.outcome is Outcome.ERROR:
                errors[worker.host.name] = result.reason
            else:
                self._record_success(worker.host.name, errors, work_id)
            return result

        expect_more()
        return self._dispatch(self._prefer_cached(Need(fits, load, avoid=set(errors)), lock), work, watch)

    def read(self, machine: Machine, lock: Lock, patterns: Sequence[str], watch: Watch) -> dict[str, str]:
        request = self._file_sync.with_files(Call("read", lock=lock, names=tuple(patterns)), watch)

        def work(worker: LiveWorker) -> dict[str, str]:
            self._download_for(worker, request, lock, watch)
            return self._ask(worker, request, lock.python_build, watch).texts

        return self._dispatch(
            self._prefer_cached(Need(self._fits_lock(machine, lock), cost={machine.name: -1}), lock),
            work,
            watch,
        )

    def stamps(self, machine: Machine, inputs: Sequence[str], watch: Watch) -> dict[str, str]:
        file_system, request = _file_system(*self._find(machine)), Call("stamps", names=tuple(inputs))
        need = Need(lambda site, info: _file_system(site, info) == file_system)
        return self._dispatch(need, lambda worker: worker.host.ask(request, watch), watch).texts

    def close(self) -> None:
        self.worker_table.close()

    def _known(self) -> list[tuple[Site, WorkerInfo]]:
        return [(site, info) for site, info in self.worker_table.known() if self._keep(info.machine)]

    def _ever_seen(self) -> list[tuple[Site, WorkerInfo]]:
        seen = ((site, info) for site in self.worker_table.sites for info in list(site.seen.values()))
        return [(site, info) for site, info in seen if self._keep(info.machine)]

    def _find(self, machine: Machine) -> tuple[Site, WorkerInfo]:
        return next(
            (site, site.seen[machine.name]) for site in self.worker_table.sites if machine.name in site.seen
        )

    def _dispatch(self, need: Need, work: Callable[[LiveWorker], T], watch: Watch) -> T:
        """Do the work on a worker that fits. If that fails or the worker is lost, try another."""
        tries_left = RETRIES
        while True:
            with self.worker_table.reserve(need, watch) as worker:
                try:
                    return work(worker)
                except Silent:
                    continue  # It gets no more work until it answers.
                except Lost as loss:
                    if not tries_left:
                        raise Trouble(f"Lost {worker.host.name}. {loss}") from loss
                except Trouble as error:
                    others = self.worker_table.live(need.fits)
                    if not tries_left or {other.host.name for other in others} <= {
                        *need.avoid,
                        worker.host.name,
                    }:
                        raise Trouble(f"{worker.host.name}: {error}") from error
            need, tries_left = replace(need, avoid={*need.avoid, worker.host.name}), tries_left - 1

    def _ask(self, worker: LiveWorker, request: Call, build: str | None, watch: Watch) -> Reply:
        return worker.host.ask(replace(request, python=self._paths.get((worker.site, build or ""))), watch)

    def _describe(
        self, machine: Machine, python: str | None, image: str | None, watch: Watch
    ) -> Target | Unmet:
        home, own = self._find(machine)

        def same(site: Site, info: WorkerInfo) -> bool:
            alike = (info.machine.kind, info.machine.platforms) == (machine.kind, machine.platforms)
            return site is home and alike and info.interpreters == own.interpreters

        request = Call("target", python=python, image=image)
        is_number = python is not None and "/" not in python and not image
        lacking = is_number and not any(
            is_version(interpreter, python or "") for interpreter in own.interpreters
        )
        need = Need(same, cost={machine.name: -1})
        if image:
            need = self._prefer_cached(
                replace(need, fits=self._fits_lock(machine, unseen(image))), unseen(image)
            )

        def work(worker: LiveWorker) -> Target | None:
            if image and (proxy := self._proxy(worker, request, None, watch)):
                return proxy.target(proxy.machine, python, image, watch)
            if lacking and (proxy := self._proxies.get(worker.site)):
                fetched = proxy.target(proxy.machine, python, None, watch).interpreter
                return worker.host.ask(replace(request, python=fetched.path), watch).target
            return worker.host.ask(request, watch).target

        try:
            target = self._dispatch(need, work, watch)
        except Unmet as error:
            return Unmet(f"{machine.name}: {error}")
        assert target
        if python and not image and (lacking or not is_number):
            self._paths[home, target.interpreter.build] = target.interpreter.path
        return target

    def _fits_lock(self, machine: Machine, lock: Lock) -> Fits:
        built = any(dist.build for dist in lock.distributions) and not lock.image
        build = None if lock.image else lock.python_build
        return self._compatible(
            machine, build, None if lock.image else lock.platform, image=bool(lock.image), tools=built
        )

    def _compatible(
        self, machine: Machine, build: str | None, platform: str | None, *, image: bool, tools: bool
    ) -> Fits:
        """Return a test for hosts of this machine's kind that can install what was resolved for it."""
        any_engine = any(info.engine for _, info in self._known() if info.machine.kind == machine.kind)

        def able(site: Site, info: WorkerInfo) -> bool:
            there = info.machine
            if there.kind != machine.kind or not self._keep(there):
                return False
            if image:
                return info.engine is not None or not any_engine  # without one, a host can say why
            return (
                (
                    not build
                    or (site, build) in self._paths
                    or any(interpreter.build == build for interpreter in info.interpreters)
                )
                and (not platform or platform in there.platforms)
                and (not tools or (there.compiler, there.toolkit) == (machine.compiler, machine.toolkit))
            )

        return able

    def _note_missing_python(self, machine: Machine, site: Site, info: WorkerInfo, lock: Lock) -> None:
        has_python = self._compatible(machine, lock.python_build, None, image=False, tools=False)
        if not lock.image and not has_python(site, info):
            self._note(
                f"{info.machine.name} lacks the build of Python {lock.python} that {machine.name} has, "
                "so they cannot share these probes."
            )

    def _missing(self, fits: Fits, lock: Lock) -> dict[str, dict[str, int]]:
        """Return what each host would have to download. A queue's nodes share a cache, so one answers for all."""
        workers = [worker for worker in self.worker_table.live(fits) if not worker.host.is_silent]
        answers = {}
        shared = {
            worker: worker.site
            if worker.site.provider.queued and _is_in_cache(lock, worker)
            else worker.host.name
            for worker in workers
        }
        for file_system, worker in {file_system: worker for worker, file_system in shared.items()}.items():
            with suppress(Trouble, Unmet):
                if _is_in_cache(lock, worker) and (proxy := self._proxies.get(worker.site)):
                    answers[file_system] = proxy.missing(proxy.machine, lock)
                else:
                    answers[file_system] = worker.host.ask(Call("missing", lock=lock), Watch()).sizes
        return {
            worker.host.name: answers[file_system]
            for worker, file_system in shared.items()
            if file_system in answers
        }

    def _prefer_cached(self, need: Need, lock: Lock) -> Need:
        """Return the need with costs that favour the hosts that have the least to download."""
        light = all(
            dist.kind == "wheel" and (dist.size or LARGE_DOWNLOAD) < LARGE_DOWNLOAD
            for dist in lock.distributions
        )
        if (light and not lock.image) or len(
            {worker.host.name for worker in self.worker_table.live(need.fits)}
        ) < 2:
            return need
        sizes = {
            name: _total_size(missing) // LARGE_DOWNLOAD
            for name, missing in self._missing(need.fits, lock).items()
        }
        # A host that could not say may lack the image's file.
        cost = {worker.host.name: math.inf for worker in self.worker_table.live(need.fits)}
        return replace(
            need, cost=cost | {name: 2 * size + need.cost.get(name, 0) for name, size in sizes.items()}
        )

    def _proxy(self, worker: LiveWorker, request: Call, build: str | None, watch: Watch) -> LocalHost | None:
        """Return the proxy of an offline site, or None if the worker has to download for itself.

        `build` is the Python that the work is for, or None for an image.
        """
        proxy = self._proxies.get(worker.site) if build or _shares_images(worker) else None
        if proxy:
            worker.host.upload(request.snapshots, watch)
            if not build:
                return proxy
            paths = [
                interpreter.path for interpreter in worker.info.interpreters if interpreter.build == build
            ]
            path = paths[0] if paths else self._paths[worker.site, build]
            with suppress(Unmet):
                if proxy.target(proxy.machine, path, None, watch).interpreter.build == build:
                    return proxy
            raise Trouble(f"It is offline, so this machine must have its Python too, at {path}.")
        return None

    def _download_for(self, worker: LiveWorker, request: Call, lock: Lock, watch: Watch) -> bool:
        """Download the lock's files on behalf of an offline host. Return False if the host is not offline."""
        proxy = self._proxy(worker, request, None if lock.image else lock.python_build, watch)
        if proxy and proxy.missing(proxy.machine, lock):
            proxy.fetch(proxy.machine, lock, watch)
        return proxy is not None

    def _fingerprint(self, site: Site, info: WorkerInfo, launch: Launch, watch: Watch) -> None:
        file_system = _file_system(site, info)
        with self._busy[file_system]:
            paths = relocated(launch, site.provider.table.data).data.values()
            if new := tuple(path for path in paths if (file_system, path) not in self._fingerprints):
                need = Need(lambda site, there: _file_system(site, there) == file_system)
                found = self._dispatch(
                    need, lambda worker: worker.host.ask(Call("fingerprint", names=new), watch), watch
                )
                self._fingerprints.update(
                    {(file_system, path): fingerprint for path, fingerprint in found.texts.items()}
                )

    def _lacks(self, site: Site, info: WorkerInfo, launch: Launch) -> str | None:
        """Say which data the host lacks or has a different copy of. Without it, every version would fail."""
        for name, path in relocated(launch, site.provider.table.data).data.items():
            found = self._fingerprints.get((_file_system(site, info), path))
            if not found:
                return f"{site.provider.name} does not have {path}. Copy it there, or set `data` in the hosts file."
            if found != self._file_sync.fingerprint(launch.data[name]):
                return f"{path} on {site.provider.name} differs from this machine's copy in names or sizes."
        return None

    def _record_success(self, name: str, errors: dict[str, str], work: object) -> None:
        """Record a probe that ran, and count the earlier errors on the same work against their hosts.

        Only now is it clear that those hosts were at fault, and not the work.
        """
        self.worker_table.record_success(name)
        for other, why in list(errors.items()):
            if other != name:
                self.worker_table.record_failure(other, work, why)
        errors.clear()


def _file_system(site: Site, info: WorkerInfo) -> str:
    """Name the file system that a host sees. All the nodes of a queue share one."""
    return site.provider.name if site.provider.queued else info.machine.name


def _shares_images(worker: LiveWorker) -> bool:
    return worker.info.engine is not None and worker.info.engine.name == APPTAINER


def _is_in_cache(lock: Lock, worker: LiveWorker) -> bool:
    """Return whether all that a lock needs is kept in the worker's cache, and none of it in a Docker engine."""
    return not lock.image or _shares_images(worker)


def _total_size(missing: Mapping[str, int]) -> int:
    return sum(missing.values())
