"""Check what each host of a hosts file has, and say what each missing part rules out."""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.api.doctor import Check, container_checks, disk_check, machine_checks, set_up_checks
from orchestrator.catalog import indexes
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.cluster.messages import Call
from orchestrator.hosts.cluster.opening import Demand, open_cluster
from orchestrator.hosts.cluster.worker_table import LiveWorker
from orchestrator.model.errors import Trouble
from orchestrator.model.phrases import counted
from orchestrator.runner.settings import Settings
from orchestrator.spec.hosts import QueueTable, read_hosts
from orchestrator.system.watch import Watch

QUEUE_TIMEOUT = 120.0
"""A queue gets this many seconds to start one job."""
_ALL = "All probes on this host."


def host_checks(file: Path, settings: Settings) -> dict[str, list[Check]]:
    """Return the checks of each host. Every host is set up and started just as it would be for a job."""
    catalog = Catalog(indexes.configured(settings.index, settings.torch_index))
    found: dict[str, list[Check]] = {}
    demand = Demand(queue_timeout=QUEUE_TIMEOUT)
    with open_cluster(read_hosts(file), demand, catalog, Cache(settings.cache), settings.listener) as cluster:
        for site in cluster.worker_table.sites:
            for worker in list(site.workers):
                found[worker.host.name] = list(_checks(worker))
            if not site.workers and site.problem:
                found[site.provider.name] = [Check("worker", site.problem, _ALL, essential=True)]
            elif not site.workers:
                late = f"The queue did not start a job in {QUEUE_TIMEOUT:.0f} seconds."
                found[site.provider.name] = [Check("worker", late, "Checking its nodes now.")]
    return found


def _checks(worker: LiveWorker) -> Iterator[Check]:
    info, table = worker.info, worker.site.provider.table
    offline = isinstance(table, QueueTable) and table.offline
    try:
        health = worker.host.ask(Call("inspect", names=() if offline else ("pip",)), Watch()).health
    except Trouble as error:
        yield Check("worker", str(error), _ALL, essential=True)
        return
    assert health
    yield Check("worker", f"{info.machine.kind.platform}, {counted(info.slots, 'slot')}")
    yield from set_up_checks(health.set_up, info.interpreters, info.machine.gpus)
    yield from machine_checks(info.machine)
    yield from container_checks(info.machine, info.engine, info.engine_problem)
    yield Check("git", health.git or "not found", None if health.git else "git+ addresses and --commits.")
    if offline:
        yield Check("index", "not needed: this machine downloads for it")
    elif health.index:
        advice = (
            " If the nodes have no internet, set `offline = true`." if isinstance(table, QueueTable) else ""
        )
        yield Check("index", health.index, f"Everything that installs packages.{advice}", essential=True)
    else:
        yield Check("index", "answers")
    yield disk_check(info.cache, health.used, health.budget)
