"""Which workers there are: starting them, lending their slots, replacing the lost, and setting aside the bad."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

from orchestrator.hosts.cluster.calls import Facts, Terms
from orchestrator.hosts.cluster.host import Host
from orchestrator.hosts.cluster.source import Source
from orchestrator.model.errors import Cancelled, FirstbadError, Trouble
from orchestrator.model.events import Stage
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

STRIKES = 3
"""Failures in a row that set a host aside, and failed starts that end the trying."""
IDLE = 120.0
"""Seconds after which a queue's spare job is given back."""


@dataclass(eq=False)
class Site:
    """One entry of the hosts file, and how it has fared."""

    source: Source
    terms: Terms
    seen: dict[str, Facts] = field(default_factory=dict)
    """Every machine that it has had, by name. They stand for those that it may yet start."""
    seats: list["Seat"] = field(default_factory=list)
    starting: int = 0
    waiting: int = 0
    failures: int = 0
    problem: str | None = None

    @property
    def spent(self) -> bool:
        """Whether it starts no more workers. One that never worked is not tried again."""
        return self.failures >= (STRIKES if self.seen else 1)

    @property
    def room(self) -> int:
        return 0 if self.spent else self.source.most - len(self.seats) - self.starting


@dataclass(eq=False)
class Seat:
    """A live worker, and how much of it is taken."""

    site: Site
    host: Host
    probes: int = 0
    gpus: int = 0
    calls: int = 0
    used: float = field(default_factory=time.monotonic)
    dismissed: bool = False

    @property
    def facts(self) -> Facts:
        return self.host.facts


Fits = Callable[[Site, Facts], bool]


@dataclass(frozen=True)
class Need:
    fits: Fits
    gpus: int | None = None
    """For a probe, which also takes a slot. Other calls take neither."""
    avoid: Collection[str] = ()
    """Hosts to use only if there is no other."""
    cost: Mapping[str, float] = field(default_factory=dict)
    """By host. Of those that are free, the cheapest is taken."""


class Roster:
    def __init__(
        self,
        sites: Sequence[Site],
        snapshots: Snapshots,
        note: Callable[[str], None],
        watching: Callable[[str, threading.Event], AbstractContextManager[Watch]],
        limit: int | None = None,
    ) -> None:
        self.sites, self.limit = sites, limit
        self.aside: dict[str, str] = {}
        self.done: Counter[str] = Counter()
        self._snapshots, self._note, self._watching = snapshots, note, watching
        self._strikes: defaultdict[str, set[object]] = defaultdict(set)
        self._change = threading.Condition()
        self._closing = threading.Event()
        self._keepers: list[threading.Thread] = []

    def open(self, enough: Callable[[], bool]) -> None:
        """Start each site, and wait for them all; for those that queue, only until there are `enough` hosts."""
        with self._change:
            for site in self.sites:
                self._start(site)
            while any(
                site.starting and not (site.source.queued and (site.seen or enough())) for site in self.sites
            ):
                self._change.wait(0.1)

    def known(self) -> list[tuple[Site, Facts]]:
        """The machines that are there, or may come back."""
        with self._change:
            return [
                (site, facts)
                for site in self.sites
                for name, facts in site.seen.items()
                if name not in self.aside
                and (not site.spent or any(one.host.name == name for one in site.seats))
            ]

    def live(self, fits: Fits) -> list[Seat]:
        with self._change:
            seats = (seat for site in self.sites for seat in site.seats)
            return [
                one for one in seats if not (one.host.lost or one.dismissed) and fits(one.site, one.facts)
            ]

    @contextmanager
    def seated(self, need: Need, watch: Watch) -> Iterator[Seat]:
        taken = need.gpus is not None
        with self._change:
            seat = self._wait_for(need, watch)
            seat.calls, seat.probes, seat.gpus = (
                seat.calls + 1,
                seat.probes + taken,
                seat.gpus + (need.gpus or 0),
            )
        try:
            yield seat
        finally:
            with self._change:
                seat.calls, seat.probes, seat.gpus = (
                    seat.calls - 1,
                    seat.probes - taken,
                    seat.gpus - (need.gpus or 0),
                )
                seat.used = time.monotonic()
                self._change.notify_all()

    def credit(self, name: str) -> None:
        with self._change:
            self.done[name] += 1
            self._strikes[name].clear()

    def strike(self, name: str, work: object, why: str) -> None:
        """The same work counts once, so that one cell that crashes its host cannot empty the roster."""
        with self._change:
            self._strikes[name].add(work)
            if len(self._strikes[name]) >= STRIKES:
                self._set_aside(name, f"It failed {STRIKES} probes in a row. {why}")

    def close(self) -> None:
        with self._change:
            self._closing.set()
        for keeper in self._keepers:
            keeper.join()

    def _wait_for(self, need: Need, watch: Watch) -> Seat:
        counted: list[Site] = []
        swaps = 0
        try:
            while True:
                watch.check()
                live = self.live(need.fits)
                others = [seat for seat in live if seat.host.name not in need.avoid]
                if free := [seat for seat in others or live if self._has_room(seat, need)]:
                    return min(
                        free, key=lambda one: (need.cost.get(one.host.name, 0), one.calls / one.facts.slots)
                    )
                sites = list(dict.fromkeys(site for site, facts in self.known() if need.fits(site, facts)))
                for site in sites:
                    if site not in counted:
                        site.waiting += 1
                        counted.append(site)
                    coming = site.starting * max(facts.slots for facts in site.seen.values())
                    if site.room > 0 and site.waiting > coming and not self._at_limit(need):
                        self._start(site)
                    elif not live and not site.starting and site.room <= 0:
                        swaps += self._make_room(site)
                if not live and (not sites or swaps > STRIKES):
                    raise Trouble(self._why_none(need))
                watch.say("waiting for a free slot" if live else "waiting for a host", Stage.WAITING)
                self._change.wait(0.1)
        finally:
            for site in counted:
                site.waiting -= 1

    def _has_room(self, seat: Seat, need: Need) -> bool:
        if need.gpus is None:
            return True
        free_gpus = len(seat.facts.machine.gpus) - seat.gpus
        return seat.probes < seat.facts.slots and need.gpus <= free_gpus and not self._at_limit(need)

    def _at_limit(self, need: Need) -> bool:
        running = sum(seat.probes for site in self.sites for seat in site.seats)
        return need.gpus is not None and self.limit is not None and running >= self.limit

    def _make_room(self, site: Site) -> bool:
        """All of a queue's jobs are on nodes of another kind. Another job may land on the right one."""
        idle = [seat for seat in site.seats if not seat.calls]
        if not idle or any(seat.dismissed or seat.host.lost for seat in site.seats):
            return False
        idle[0].dismissed = True
        return True

    def _why_none(self, need: Need) -> str:
        names = [name for site in self.sites for name, facts in site.seen.items() if need.fits(site, facts)]
        reasons = [f" {name}: {self.aside[name]}" for name in names if name in self.aside]
        return "No host that can run this is left." + "".join(reasons[:2])

    def _set_aside(self, name: str, why: str) -> None:
        if name not in self.aside:
            self.aside[name] = why
            for seat in self.live(lambda _, facts: facts.machine.name == name):
                seat.dismissed = True
            self._note(f"{name} is set aside. {why}")

    def _start(self, site: Site) -> None:
        if not self._closing.is_set():
            site.starting += 1
            self._keepers.append(threading.Thread(target=self._keep, args=(site,), daemon=True))
            self._keepers[-1].start()

    def _keep(self, site: Site) -> None:
        """The life of one worker."""
        worker = seat = None
        try:
            with self._watching(site.source.name, self._closing) as watch:
                watch.sleep(site.failures)
                worker = site.source.start(watch)
                host = Host(worker, site.terms, self._snapshots, watch)
            seat = self._admit(site, host)
            while not self._closing.wait(0.1) and not (seat.dismissed and not seat.calls) and not host.lost:
                host.lost = host.lost or worker.gone()
                self._dismiss_if_spare(seat)
            if host.lost:
                self._note(f"Lost {host.name}. {host.lost}")
            host.close()
        except Cancelled:
            pass
        except Exception as error:
            with self._change:
                self._fail(site, str(error) if isinstance(error, FirstbadError | OSError) else repr(error))
        finally:
            if worker:
                with suppress(OSError):
                    worker.release()
            with self._change:
                if seat:
                    site.seats.remove(seat)
                else:
                    site.starting -= 1
                self._change.notify_all()

    def _admit(self, site: Site, host: Host) -> Seat:
        with self._change:
            if host.name in self.aside:
                raise Trouble(f"Its worker was on {host.name}, which is set aside.")
            site.seats.append(seat := Seat(site, host))
            site.starting, site.failures = site.starting - 1, 0
            first = not site.seen
            site.seen[host.name] = host.facts
            for _ in range(site.room if first and not site.source.queued else 0):
                self._start(site)
            self._change.notify_all()
            return seat

    def _dismiss_if_spare(self, seat: Seat) -> None:
        with self._change:
            spare = seat.site.source.queued and len(self.live(lambda *_: True)) > 1
            seat.dismissed |= spare and not seat.calls and time.monotonic() > seat.used + IDLE

    def _fail(self, site: Site, why: str) -> None:
        site.failures, site.problem = site.failures + 1, why
        if site.spent and not site.seats:
            for name in site.seen or [site.source.name]:
                self._set_aside(name, why)
        elif site.failures == STRIKES:
            self._note(f"{site.source.name} goes on with the workers that it has. {why}")
