"""From a hosts file to a running cluster, and back to nothing."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.cluster import code
from orchestrator.hosts.cluster.belongings import Belongings
from orchestrator.hosts.cluster.calls import Terms
from orchestrator.hosts.cluster.fleet import Cluster
from orchestrator.hosts.cluster.roster import Roster, Site
from orchestrator.hosts.cluster.source import Source
from orchestrator.hosts.local import LocalHost
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Activity, Listener, Note
from orchestrator.spec.hosts import HostsTable, QueueTable
from orchestrator.system import folders, inherit
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

FORWARDED = ("FIRSTBAD_NGC_REGISTRY", "FIRSTBAD_CONTAINER_MEMORY", "NGC_API_KEY", "NGC_CLI_API_KEY")
QUEUE_GRACE = 20.0
"""Seconds that other hosts wait for a queue. It can still join later."""


@dataclass(frozen=True)
class Demand:
    """What the job asks of its hosts."""

    gpus: int = 0
    """The most that a case needs. A queue is waited for if no other host has as many."""
    limit: int | None = None
    """Probes at once, on all hosts together."""
    slots: int | None = None
    """On each host whose entry does not say."""
    secrets: Collection[str] = ()
    patience: float | None = None
    """Seconds to wait for queues, whether or not there are other hosts."""


@contextmanager
def open_cluster(
    hosts: HostsTable, demand: Demand, catalog: Catalog, cache: Cache, listener: Listener
) -> Iterator[Cluster]:
    """Those hosts that could not be started are in the roster's `aside`."""
    if absent := [name for name in ("distributed", "dask_jobqueue", "cryptography") if not find_spec(name)]:
        raise BadInput(
            f"--hosts needs {', '.join(absent)}. Install firstbad with its `cluster` extra: "
            "`pip install '.[cluster]'` in its source folder."
        )
    noted: set[str] = set()

    def note(text: str) -> None:
        if text not in noted:
            noted.add(text)
            listener(Note(text))

    @contextmanager
    def watching(task: str, cancelled: threading.Event) -> Iterator[Watch]:
        try:
            yield Watch(lambda doing, stage: listener(Activity(task, doing, stage)), cancelled)
        finally:
            listener(Activity(task, None))

    with ExitStack() as stack:
        sites, proxies = [], {}
        common = Terms("", catalog.indexes, code=code.digest(), variables=inherit.inherited(*FORWARDED))
        for source in _sources(hosts, demand, catalog, cache, stack):
            stack.callback(source.close)
            table = source.table
            usual = replace(
                common, cache=table.cache, budget=table.disk_budget, slots=table.slots or demand.slots
            )
            sites.append(site := Site(source, source.terms(usual)))
            if isinstance(table, QueueTable) and table.offline:
                proxies[site] = LocalHost(catalog, Cache(_shared(table, cache), table.disk_budget))
        snapshots = Snapshots(cache.folder)
        roster = Roster(sites, snapshots, note, watching, demand.limit)
        stack.callback(roster.close)
        roster.open(_enough(roster, hosts, demand))
        yield Cluster(roster, Belongings(snapshots), proxies, note)


def _sources(
    hosts: HostsTable, demand: Demand, catalog: Catalog, cache: Cache, stack: ExitStack
) -> list[Source]:
    from orchestrator.hosts.cluster.kit import Kits
    from orchestrator.hosts.cluster.link import Hub, running_loop
    from orchestrator.hosts.cluster.shared import SharedScheduler
    from orchestrator.hosts.cluster.ssh import SshHost

    loop = stack.enter_context(running_loop())
    sources: list[Source] = [SharedScheduler(table, loop) for table in hosts.dask]
    if hosts.ssh or hosts.slurm or hosts.pbs:
        stack.callback((hub := Hub(loop)).close)
        kits = Kits(stack.enter_context(folders.scratch("firstbad-kits-")), catalog.indexes)
        sources += [SshHost(table, hub, kits) for table in hosts.ssh]
    if hosts.slurm or hosts.pbs:
        from orchestrator.hosts.cluster.queues import Queue, System

        systems: dict[System, list[QueueTable]] = {"slurm": hosts.slurm, "pbs": hosts.pbs}
        queues = [(system, table) for system, tables in systems.items() for table in tables]
        for system, table in queues:
            name = f"{system}:{table.queue}" if table.queue else system
            if twins := sum(one.name.partition("#")[0] == name for one in sources):
                name += f"#{twins + 1}"
            sources.append(
                Queue(system, name, table, hub, _shared(table, cache), [*demand.secrets, *FORWARDED])
            )
    return sources


def _shared(table: QueueTable, cache: Cache) -> Path:
    """A queue's cache, which this machine sees too."""
    if "$" in (folder := os.path.expandvars(table.cache or "")):
        raise BadInput(f"The queue's cache is {folder}, but that variable is not set.")
    return Path(folder).expanduser().resolve() if folder else cache.folder


def _enough(roster: Roster, hosts: HostsTable, demand: Demand) -> Callable[[], bool]:
    began = time.monotonic()
    wanted = min(demand.gpus, max((table.gpus for table in (*hosts.slurm, *hosts.pbs)), default=0))

    def enough() -> bool:
        if demand.patience is not None:
            return time.monotonic() > began + demand.patience
        able = any(len(facts.machine.gpus) >= wanted for _, facts in roster.known())
        return able and time.monotonic() > began + QUEUE_GRACE

    return enough
