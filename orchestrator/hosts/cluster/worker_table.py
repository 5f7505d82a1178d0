"""Start workers, lend out their slots, replace lost ones and set aside failing hosts."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

from orchestrator.hosts.cluster.host import Host
from orchestrator.hosts.cluster.messages import WorkerInfo, WorkerSettings
from orchestrator.hosts.cluster.provider import WorkerProvider
from orchestrator.model.errors import Cancelled, FirstbadError, Trouble
from orchestrator.model.events import Stage
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

MAX_FAILURES = 3
"""A host is set aside after this many failures in a row. A site gives up after as many failed starts."""
IDLE_TIMEOUT = 120.0
"""A queue's spare job is released after it has been idle for this many seconds."""


@dataclass(eq=False)
class Site:
    """One entry of the hosts file, with its workers and its record of failures."""

    provider: WorkerProvider
    settings: WorkerSettings
    seen: dict[str, WorkerInfo] = field(default_factory=dict)
    """All the machines that the site has had, by name. Future workers are assumed to be like them."""
    workers: list["LiveWorker"] = field(default_factory=list)
    starting: int = 0
    waiting: int = 0
    failures: int = 0
    problem: str | None = None
    heard: float = field(default_factory=time.monotonic)
    """When a starting worker last made progress."""

    @property
    def exhausted(self) -> bool:
        """Return True if the site starts no more workers. A site that never worked is not tried again."""
        return self.failures >= (MAX_FAILURES if self.seen else 1)

    @property
    def vacancies(self) -> int:
        return 0 if self.exhausted else self.provider.max_workers - len(self.workers) - self.starting


@dataclass(eq=False)
class LiveWorker:
    """A running worker, and how many of its slots and GPUs are in use."""

    site: Site
    host: Host
    probes: int = 0
    gpus: float = 0
    requests: int = 0
    used: float = field(default_factory=time.monotonic)
    dismissed: bool = False

    @property
    def info(self) -> WorkerInfo:
        return self.host.info


Fits = Callable[[Site, WorkerInfo], bool]


@dataclass(frozen=True)
class Need:
    """Which workers can take a request, and which of them are preferred."""

    fits: Fits
    gpus: Callable[[], float] | None = None
    """A probe takes one slot and this many cards' worth. None for other requests, which take neither."""
    avoid: Collection[str] = ()
    """Hosts that are used only if no other fits."""
    cost: Mapping[str, float] = field(default_factory=dict)
    """The cost of each host. The cheapest free host is chosen."""

    @property
    def load(self) -> float:
        return self.gpus() if self.gpus else 1


class WorkerTable:
    def __init__(
        self,
        sites: Sequence[Site],
        snapshots: Snapshots,
        note: Callable[[str], None],
        watching: Callable[[str, threading.Event], AbstractContextManager[Watch]],
        limit: int | None = None,
    ) -> None:
        self.sites, self.limit = sites, limit
        self.load = 1.0
        """How many cards' worth the latest probe takes."""
        self.set_aside: dict[str, str] = {}
        self.done: Counter[str] = Counter()
        self._snapshots, self._note, self._watching = snapshots, note, watching
        self._failed_work: defaultdict[str, set[object]] = defaultdict(set)
        self._change = threading.Condition()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []

    def open(self, stop_waiting: Callable[[Site], bool]) -> None:
        """Start a worker at each site, and wait for it until `stop_waiting`. It can still join later."""
        with self._change:
            for site in self.sites:
                self._start(site)
            while [site for site in self.sites if site.starting and not stop_waiting(site)]:
                self._change.wait(0.1)

    def known(self) -> list[tuple[Site, WorkerInfo]]:
        """Return the machines that have a worker now, or may have one again."""
        with self._change:
            return [
                (site, info)
                for site in self.sites
                for name, info in site.seen.items()
                if name not in self.set_aside
                and (not site.exhausted or any(worker.host.name == name for worker in site.workers))
            ]

    def live(self, fits: Fits) -> list[LiveWorker]:
        with self._change:
            workers = (worker for site in self.sites for worker in site.workers)
            return [
                worker
                for worker in workers
                if not (worker.host.lost or worker.dismissed) and fits(worker.site, worker.info)
            ]

    @contextmanager
    def reserve(self, need: Need, watch: Watch) -> Iterator[LiveWorker]:
        """Wait for a worker that meets the need, and hold its slot and GPUs until the block ends."""
        with self._change:
            worker = self._wait_for(need, watch)
            slots, gpus = (1, need.gpus()) if need.gpus else (0, 0)
            worker.requests += 1
            worker.probes += slots
            worker.gpus += gpus
        try:
            yield worker
        finally:
            with self._change:
                worker.requests -= 1
                worker.probes -= slots
                worker.gpus -= gpus
                worker.used = time.monotonic()
                self._change.notify_all()

    def record_success(self, name: str) -> None:
        with self._change:
            self.done[name] += 1
            self._failed_work[name].clear()

    def record_failure(self, name: str, work: object, why: str) -> None:
        """Count a failure against a host.

        The same work counts once, so one crashing cell cannot rule out every host.
        """
        with self._change:
            self._failed_work[name].add(work)
            if len(self._failed_work[name]) >= MAX_FAILURES:
                self._put_aside(name, f"It failed {MAX_FAILURES} probes in a row. {why}")

    def close(self) -> None:
        with self._change:
            self._closing.set()
        for thread in self._threads:
            thread.join()

    def _wait_for(self, need: Need, watch: Watch) -> LiveWorker:
        counted: list[Site] = []
        swaps = 0
        try:
            while True:
                watch.check()
                live = self.live(need.fits)
                others = [
                    worker
                    for worker in live
                    if worker.host.name not in need.avoid and not worker.host.is_silent
                ]
                if free := [worker for worker in others or live if self._has_capacity(worker, need)]:
                    return min(
                        free,
                        key=lambda worker: (
                            need.cost.get(worker.host.name, 0),
                            worker.requests / worker.info.slots,
                        ),
                    )
                sites = list(dict.fromkeys(site for site, info in self.known() if need.fits(site, info)))
                for site in sites:
                    if site not in counted:
                        site.waiting += 1
                        counted.append(site)
                    coming = site.starting * max(info.at_once(need.load) for info in site.seen.values())
                    if site.vacancies > 0 and site.waiting > coming and not self._at_limit(need):
                        self._start(site)
                    elif not live and not site.starting and site.vacancies <= 0:
                        swaps += self._make_room(site)
                if not live and (not sites or swaps > MAX_FAILURES):
                    raise Trouble(self._why_none(need))
                watch.say("waiting for a free slot" if live else "waiting for a host", Stage.WAITING)
                self._change.wait(0.1)
        finally:
            for site in counted:
                site.waiting -= 1

    def _has_capacity(self, worker: LiveWorker, need: Need) -> bool:
        if worker.host.is_silent or need.gpus is None:
            return not worker.host.is_silent
        free_gpus = len(worker.info.machine.gpus) - worker.gpus
        return worker.probes < worker.info.at_once(0) and need.load <= free_gpus and not self._at_limit(need)

    def _at_limit(self, need: Need) -> bool:
        running = sum(worker.probes for site in self.sites for worker in site.workers)
        return need.gpus is not None and self.limit is not None and running >= self.limit

    def _make_room(self, site: Site) -> bool:
        """Release an idle job when all of a queue's jobs are on the wrong kind of node. The next may land better."""
        idle = [worker for worker in site.workers if not worker.requests]
        if not idle or any(worker.dismissed or worker.host.lost for worker in site.workers):
            return False
        idle[0].dismissed = True
        return True

    def _why_none(self, need: Need) -> str:
        names = [name for site in self.sites for name, info in site.seen.items() if need.fits(site, info)]
        reasons = [f" {name}: {self.set_aside[name]}" for name in names if name in self.set_aside]
        return "No host that can run this is left." + "".join(reasons[:2])

    def _put_aside(self, name: str, why: str) -> None:
        if name not in self.set_aside:
            self.set_aside[name] = why
            for worker in self.live(lambda _, info: info.machine.name == name):
                worker.dismissed = True
            self._note(f"{name} is set aside. {why}")

    def _start(self, site: Site) -> None:
        if not self._closing.is_set():
            site.starting += 1
            self._threads.append(threading.Thread(target=self._run_worker, args=(site,), daemon=True))
            self._threads[-1].start()

    def _run_worker(self, site: Site) -> None:
        """Start one worker, watch it until it is lost or no longer needed, and release it."""
        joined = worker = None
        try:
            with self._watching(site.provider.name, self._closing) as shown:

                def tell(doing: str, stage: Stage) -> None:
                    site.heard = time.monotonic()
                    shown.say(doing, stage)

                watch = Watch(tell, self._closing)
                watch.sleep(site.failures)
                joined = site.provider.start(watch)
                host = Host(joined, site.settings, self._snapshots, watch)
            worker = self._admit(site, host)
            while (
                not self._closing.wait(0.1)
                and not (worker.dismissed and not worker.requests)
                and not host.lost
            ):
                host.check(0.1)
                self._dismiss_if_spare(worker)
            if host.lost and host.is_silent and self.live(lambda *_: True):
                # Starting it again would most likely hang too, while probes wait for it.
                with self._change:
                    self._put_aside(host.name, host.lost)
            elif host.lost:
                self._note(f"Lost {host.name}. {host.lost}")
            host.close()
        except Cancelled:
            pass
        except Exception as error:
            with self._change:
                self._fail(site, str(error) if isinstance(error, FirstbadError | OSError) else repr(error))
        finally:
            if joined:
                with suppress(OSError):
                    joined.release()
            with self._change:
                if worker:
                    site.workers.remove(worker)
                else:
                    site.starting -= 1
                self._change.notify_all()

    def _admit(self, site: Site, host: Host) -> LiveWorker:
        with self._change:
            if host.name in self.set_aside:
                raise Trouble(f"Its worker was on {host.name}, which is set aside.")
            site.workers.append(worker := LiveWorker(site, host))
            site.starting, site.failures = site.starting - 1, 0
            first = not site.seen
            site.seen[host.name] = host.info
            for _ in range(site.vacancies if first and not site.provider.queued else 0):
                self._start(site)
            self._change.notify_all()
            return worker

    def _dismiss_if_spare(self, worker: LiveWorker) -> None:
        with self._change:
            spare = worker.site.provider.queued and len(self.live(lambda *_: True)) > 1
            worker.dismissed |= (
                spare and not worker.requests and time.monotonic() > worker.used + IDLE_TIMEOUT
            )

    def _fail(self, site: Site, why: str) -> None:
        site.failures, site.problem = site.failures + 1, why
        if site.exhausted and not site.workers:
            for name in site.seen or [site.provider.name]:
                self._put_aside(name, why)
        elif site.failures == MAX_FAILURES:
            self._note(f"{site.provider.name} goes on with the workers that it has. {why}")
