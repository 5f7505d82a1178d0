"""The Fleet of a hosts file: each call goes to a worker that can answer it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TypeVar

from orchestrator.hosts.cluster.belongings import Belongings, relocated
from orchestrator.hosts.cluster.calls import Call, Facts, Reply
from orchestrator.hosts.cluster.host import Lost
from orchestrator.hosts.cluster.roster import Fits, Need, Roster, Seat, Site
from orchestrator.hosts.local import LocalHost
from orchestrator.hosts.seats import gpus_wanted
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
HEAVY = 20 * MB
"""Less than this to download is not worth choosing a host for."""
LOSSES = 2
"""How often a call goes elsewhere before its loss is reported."""


class Cluster:
    def __init__(
        self,
        roster: Roster,
        belongings: Belongings,
        proxies: Mapping[Site, LocalHost],
        note: Callable[[str], None],
    ) -> None:
        """`proxies` are for sites with no internet: this machine, working in the cache that it shares with them."""
        self.roster = roster
        self._belongings, self._proxies, self._note = belongings, proxies, note
        self._keep: Callable[[Machine], bool] = lambda _: True
        self._targets: dict[object, Target | Unmet] = {}
        self._paths: dict[tuple[Site, str], str] = {}
        self._measures: dict[tuple[str, str], str] = {}
        self._errors: defaultdict[object, dict[str, str]] = defaultdict(dict)
        self._busy: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)

    @property
    def slots(self) -> int:
        """A queue counts with all the jobs that it may have, as it submits them when probes wait."""
        total, live = 0, self.roster.live(lambda _, facts: self._keep(facts.machine))
        for site, facts in dict(self._known()).items():
            seats = [seat for seat in live if seat.site is site]
            coming = 0 if site.spent else site.source.most - len(site.seats)
            total += sum(seat.facts.slots for seat in seats) + facts.slots * max(coming, not seats)
        return max(1, min(total, self.roster.limit or total))

    def among(self, keep: Callable[[Machine], bool]) -> "Cluster":
        part = copy(self)
        part._keep = lambda machine: self._keep(machine) and keep(machine)
        return part

    def machines(self) -> Sequence[Machine]:
        """Once all are gone, those that there were: what is asked of them is then an `error` that says why."""
        return [facts.machine for _, facts in self._known() or self._ever()]

    def interpreters(self, machine: Machine) -> Sequence[Interpreter]:
        return self._find(machine)[1].interpreters

    def lacks(self, machine: Machine, launch: Launch, watch: Watch) -> str | None:
        site, facts = self._find(machine)
        self._measure(site, facts, launch, watch)
        return self._lacks(site, facts, launch)

    def has_engine(self, machine: Machine) -> bool:
        return self._find(machine)[1].engine is not None

    def set_aside(self) -> dict[str, str]:
        return dict(sorted(self.roster.aside.items()))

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
        able = self._able(machine, build, target.platforms[0], image=bool(target.image), tools=True)
        if not any(able(*known) for known in self._known()):
            able = self._able(machine, build, target.platforms[0], image=bool(target.image), tools=False)
        call = self._belongings.declared(Call("resolve", recipe=recipe, target=target), watch)

        def work(seat: Seat) -> Lock | None:
            if build and (proxy := self._proxy(seat, call, build, watch)):
                return proxy.resolve(proxy.machine, recipe, target, watch)
            return self._ask(seat, call, build, watch).lock

        need = self._preferring(Need(able), unseen(target.image.reference)) if target.image else Need(able)
        lock = self._on(need, work, watch)
        assert lock
        return lock

    def missing(self, machine: Machine, lock: Lock) -> dict[str, int]:
        return min(self._missing(self._for(machine, lock), lock).values(), key=_weight, default={})

    def fetch(self, machine: Machine, lock: Lock, watch: Watch) -> None:
        call = self._belongings.declared(Call("fetch", lock=lock), watch)

        def work(seat: Seat) -> None:
            if not self._stock(seat, call, lock, watch):
                self._ask(seat, call, lock.python_build, watch)

        self._on(self._preferring(Need(self._for(machine, lock)), lock), work, watch)

    def probe(self, machine: Machine, order: Order, watch: Watch) -> Result:
        lock, launch = order.lock, order.launch
        call, gpus = (
            self._belongings.declared(Call("probe", order=order), watch),
            gpus_wanted(launch, machine),
        )
        able, errors = self._for(machine, lock), self._errors[lock.digest, launch.digest]
        for site, facts in self._known():
            if facts.machine.kind == machine.kind and not able(site, facts):
                self._explain(machine, site, facts, lock)
            elif able(site, facts):
                with suppress(Trouble):
                    self._measure(site, facts, launch, watch)

        def fits(site: Site, facts: Facts) -> bool:
            enough = gpus_wanted(launch, facts.machine) == gpus <= len(facts.machine.gpus)
            return enough and able(site, facts) and not self._lacks(site, facts, launch)

        def work(seat: Seat) -> Result:
            there = replace(order, launch=relocated(launch, seat.site.source.table.data))
            try:
                self._stock(seat, call, lock, watch)
                result = self._ask(seat, replace(call, order=there), lock.python_build, watch).result
                assert result
            except Lost as loss:
                self.roster.strike(seat.host.name, (lock.digest, launch.digest), str(loss))
                raise
            # A skip would be stored, and reused for hosts that do have what this one lacks.
            except (Trouble, Unmet) as error:
                result = Result(Outcome.ERROR, reason=f"{seat.host.name}: {error}", host=seat.host.name)
            self._weigh(seat.host.name, result, errors, (lock.digest, launch.digest))
            return result

        return self._on(self._preferring(Need(fits, gpus, avoid=set(errors)), lock), work, watch)

    def read(self, machine: Machine, lock: Lock, patterns: Sequence[str], watch: Watch) -> dict[str, str]:
        call = self._belongings.declared(Call("read", lock=lock, names=tuple(patterns)), watch)

        def work(seat: Seat) -> dict[str, str]:
            self._stock(seat, call, lock, watch)
            return self._ask(seat, call, lock.python_build, watch).texts

        return self._on(
            self._preferring(Need(self._for(machine, lock), cost={machine.name: -1}), lock), work, watch
        )

    def close(self) -> None:
        self.roster.close()

    def _known(self) -> list[tuple[Site, Facts]]:
        return [(site, facts) for site, facts in self.roster.known() if self._keep(facts.machine)]

    def _ever(self) -> list[tuple[Site, Facts]]:
        seen = ((site, facts) for site in self.roster.sites for facts in list(site.seen.values()))
        return [(site, facts) for site, facts in seen if self._keep(facts.machine)]

    def _find(self, machine: Machine) -> tuple[Site, Facts]:
        return next(
            (site, site.seen[machine.name]) for site in self.roster.sites if machine.name in site.seen
        )

    def _on(self, need: Need, work: Callable[[Seat], T], watch: Watch) -> T:
        for tries_left in range(LOSSES, -1, -1):
            with self.roster.seated(need, watch) as seat:
                try:
                    return work(seat)
                except Lost as loss:
                    if not tries_left:
                        raise Trouble(f"Lost {seat.host.name}. {loss}") from loss
                except Trouble as error:
                    others = self.roster.live(need.fits)
                    if not tries_left or {one.host.name for one in others} <= {*need.avoid, seat.host.name}:
                        raise Trouble(f"{seat.host.name}: {error}") from error
            need = replace(need, avoid={*need.avoid, seat.host.name})
        raise AssertionError

    def _ask(self, seat: Seat, call: Call, build: str | None, watch: Watch) -> Reply:
        return seat.host.ask(replace(call, python=self._paths.get((seat.site, build or ""))), watch)

    def _describe(
        self, machine: Machine, python: str | None, image: str | None, watch: Watch
    ) -> Target | Unmet:
        home, own = self._find(machine)

        def same(site: Site, facts: Facts) -> bool:
            alike = (facts.machine.kind, facts.machine.platforms) == (machine.kind, machine.platforms)
            return site is home and alike and facts.interpreters == own.interpreters

        call = Call("target", python=python, image=image)
        need = Need(same, cost={machine.name: -1})
        if image:
            need = self._preferring(replace(need, fits=self._for(machine, unseen(image))), unseen(image))
        try:
            target = self._on(need, lambda seat: seat.host.ask(call, watch), watch).target
        except Unmet as error:
            return Unmet(f"{machine.name}: {error}")
        assert target
        if python and "/" in python and not image:
            self._paths[home, target.interpreter.build] = python
        return target

    def _for(self, machine: Machine, lock: Lock) -> Fits:
        built = any(dist.build for dist in lock.distributions) and not lock.image
        build = None if lock.image else lock.python_build
        return self._able(
            machine, build, None if lock.image else lock.platform, image=bool(lock.image), tools=built
        )

    def _able(
        self, machine: Machine, build: str | None, platform: str | None, *, image: bool, tools: bool
    ) -> Fits:
        """Hosts of this machine's kind that can use what was resolved for it."""
        any_engine = any(facts.engine for _, facts in self._known() if facts.machine.kind == machine.kind)

        def able(site: Site, facts: Facts) -> bool:
            there = facts.machine
            if there.kind != machine.kind or not self._keep(there):
                return False
            if image:
                return facts.engine is not None or not any_engine  # without one, a host can say why
            return (
                (
                    not build
                    or (site, build) in self._paths
                    or any(one.build == build for one in facts.interpreters)
                )
                and (not platform or platform in there.platforms)
                and (not tools or (there.compiler, there.toolkit) == (machine.compiler, machine.toolkit))
            )

        return able

    def _explain(self, machine: Machine, site: Site, facts: Facts, lock: Lock) -> None:
        if not lock.image and not self._able(machine, lock.python_build, None, image=False, tools=False)(
            site, facts
        ):
            self._note(
                f"{facts.machine.name} lacks the build of Python {lock.python} that {machine.name} has, "
                "so they cannot share these probes."
            )

    def _missing(self, fits: Fits, lock: Lock) -> dict[str, dict[str, int]]:
        """By host. The nodes of a queue share a cache, so one answers for all."""
        seats, answers = self.roster.live(fits), {}
        shared = {
            seat: seat.site if seat.site.source.queued and not lock.image else seat.host.name
            for seat in seats
        }
        for place, seat in {place: seat for seat, place in shared.items()}.items():
            with suppress(Trouble, Unmet):
                if not lock.image and (proxy := self._proxies.get(seat.site)):
                    answers[place] = proxy.missing(proxy.machine, lock)
                else:
                    answers[place] = seat.host.ask(Call("missing", lock=lock), Watch()).sizes
        return {seat.host.name: answers[place] for seat, place in shared.items() if place in answers}

    def _preferring(self, need: Need, lock: Lock) -> Need:
        light = all(dist.kind == "wheel" and (dist.size or HEAVY) < HEAVY for dist in lock.distributions)
        if (light and not lock.image) or len({seat.host.name for seat in self.roster.live(need.fits)}) < 2:
            return need
        sizes = {name: _weight(missing) // HEAVY for name, missing in self._missing(need.fits, lock).items()}
        return replace(need, cost={name: 2 * size + need.cost.get(name, 0) for name, size in sizes.items()})

    def _proxy(self, seat: Seat, call: Call, build: str, watch: Watch) -> LocalHost | None:
        proxy = self._proxies.get(seat.site)
        if proxy:
            seat.host.supply(call.snapshots, watch)
            paths = [one.path for one in seat.facts.interpreters if one.build == build]
            path = paths[0] if paths else self._paths[seat.site, build]
            with suppress(Unmet):
                if proxy.target(proxy.machine, path, None, watch).interpreter.build == build:
                    return proxy
            raise Trouble(f"It is offline, so this machine must have its Python too, at {path}.")
        return None

    def _stock(self, seat: Seat, call: Call, lock: Lock, watch: Watch) -> bool:
        """Download for a host that cannot. False if it can."""
        proxy = None if lock.image else self._proxy(seat, call, lock.python_build, watch)
        if proxy and proxy.missing(proxy.machine, lock):
            proxy.fetch(proxy.machine, lock, watch)
        return proxy is not None

    def _measure(self, site: Site, facts: Facts, launch: Launch, watch: Watch) -> None:
        place = _place(site, facts)
        with self._busy[place]:
            paths = relocated(launch, site.source.table.data).data.values()
            if new := tuple(path for path in paths if (place, path) not in self._measures):
                need = Need(lambda one, there: _place(one, there) == place)
                found = self._on(need, lambda seat: seat.host.ask(Call("measure", names=new), watch), watch)
                self._measures.update({(place, path): measure for path, measure in found.texts.items()})

    def _lacks(self, site: Site, facts: Facts, launch: Launch) -> str | None:
        """Without its data, a reproducer would fail on every version."""
        for name, path in relocated(launch, site.source.table.data).data.items():
            found = self._measures.get((_place(site, facts), path))
            if not found:
                return f"{site.source.name} does not have {path}. Copy it there, or set `data` in the hosts file."
            if found != self._belongings.measure(launch.data[name]):
                return f"{path} on {site.source.name} differs from this machine's copy in names or sizes."
        return None

    def _weigh(self, name: str, result: Result, errors: dict[str, str], work: object) -> None:
        """An error counts against a host only once another has done the same work without one."""
        if result.outcome is Outcome.ERROR:
            errors[name] = result.reason.removeprefix(f"{name}: ")
            return
        self.roster.credit(name)
        for other, why in list(errors.items()):
            if other != name:
                self.roster.strike(other, work, why)
        errors.clear()


def _place(site: Site, facts: Facts) -> str:
    """Hosts of one place see the same files."""
    return site.source.name if site.source.queued else facts.machine.name


def _weight(missing: Mapping[str, int]) -> int:
    return sum(missing.values())
