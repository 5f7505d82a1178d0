"""What each host of a hosts file has, and what each gap rules out."""

from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from orchestrator.catalog import indexes
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.envs.container.limits import TOOLKIT
from orchestrator.hosts.cluster.calls import Call
from orchestrator.hosts.cluster.opening import Demand, open_cluster
from orchestrator.hosts.cluster.roster import Seat
from orchestrator.jobs.doctor import Check, disk_check, machine_checks
from orchestrator.model.errors import Trouble
from orchestrator.model.phrases import counted
from orchestrator.runner.settings import Settings
from orchestrator.spec.hosts import QueueTable, read_hosts
from orchestrator.system.watch import Watch

PATIENCE = 120.0
"""Seconds that a queue gets to start one job."""
_ALL = "All probes on this host."


def host_checks(file: Path, settings: Settings) -> dict[str, list[Check]]:
    """By host. Each is set up and started just as for a job."""
    catalog = Catalog(indexes.configured(settings.index, settings.torch_index))
    found: dict[str, list[Check]] = {}
    demand = Demand(patience=PATIENCE)
    with open_cluster(read_hosts(file), demand, catalog, Cache(settings.cache), settings.listener) as cluster:
        for site in cluster.roster.sites:
            for seat in list(site.seats):
                found[seat.host.name] = list(_checks(seat))
            if not site.seats and site.problem:
                found[site.source.name] = [Check("worker", site.problem, _ALL, essential=True)]
            elif not site.seats:
                late = f"The queue did not start a job in {PATIENCE:.0f} seconds."
                found[site.source.name] = [Check("worker", late, "Checking its nodes now.")]
    return found


def _checks(seat: Seat) -> Iterator[Check]:
    facts, table = seat.facts, seat.site.source.table
    offline = isinstance(table, QueueTable) and table.offline
    try:
        health = seat.host.ask(Call("inspect", names=() if offline else ("pip",)), Watch()).health
    except Trouble as error:
        yield Check("worker", str(error), _ALL, essential=True)
        return
    assert health
    yield Check("worker", f"{facts.machine.kind.platform}, {counted(facts.slots, 'slot')}")
    yield Check("Python", ", ".join(sorted({one.version for one in facts.interpreters}, key=Version)))
    yield from machine_checks(facts.machine)
    yield Check("Docker", facts.engine or "no engine that we may use", None if facts.engine else "Images.")
    if facts.engine and facts.machine.gpus and not health.gpu_runtime:
        yield Check("NVIDIA runtime", "not found", f"GPUs in containers. {TOOLKIT}.")
    yield Check("git", health.git or "not found", None if health.git else "git+ addresses and --commits.")
    if offline:
        yield Check("index", "not needed: this machine downloads for it")
    elif health.index:
        advice = " If the nodes have no internet, set `offline = true`." * isinstance(table, QueueTable)
        yield Check("index", health.index, f"Everything that installs packages.{advice}", essential=True)
    else:
        yield Check("index", "answers")
    yield disk_check(facts.cache, health.used, health.budget)
