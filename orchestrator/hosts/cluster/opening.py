"""Start the cluster that a hosts file describes, and shut it down afterwards."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from orchestrator.catalog.interpreters import DOWNLOAD_SETTINGS
from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.cluster import code
from orchestrator.hosts.cluster.file_sync import FileSync
from orchestrator.hosts.cluster.fleet import Cluster
from orchestrator.hosts.cluster.messages import WorkerSettings
from orchestrator.hosts.cluster.provider import WorkerProvider
from orchestrator.hosts.cluster.worker_table import Site, WorkerTable
from orchestrator.hosts.local import LocalHost
from orchestrator.model.errors import BadInput
from orchestrator.model.events import Activity, Listener, Note
from orchestrator.spec.hosts import HostsTable, QueueTable
from orchestrator.spec.values import chosen_engine
from orchestrator.system import folders, inherit
from orchestrator.system.snapshots import Snapshots
from orchestrator.system.watch import Watch

FORWARDED = ("FIRSTBAD_NGC_REGISTRY", "FIRSTBAD_CONTAINER_MEMORY", "NGC_API_KEY", "NGC_CLI_API_KEY")
GRACE = 20.0
"""When other hosts are ready, the job waits this many seconds for a queue, or for a host that makes no progress."""


@dataclass(frozen=True)
class Demand:
    """What the job needs from its hosts."""

    gpus: int = 0
    """No case needs more GPUs than this. The job waits for a queue if no other host has as many."""
    limit: int | None = None
    """At most this many probes run at once, on all hosts together."""
    slots: int | None = None
    """A host has this many slots unless its entry in the hosts file says otherwise."""
    secrets: Collection[str] = ()
    queue_timeout: float | None = None
    """If set, wait this many seconds for queues, and for other hosts until they start or fail."""


@contextmanager
def open_cluster(
    hosts: HostsTable, demand: Demand, catalog: Catalog, cache: Cache, listener: Listener
) -> Iterator[Cluster]:
    """Start the hosts and yield their cluster. Those that fail to start are in the worker table's `set_aside`."""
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
        common = WorkerSettings(
            "",
            catalog.indexes,
            code=code.digest(),
            variables=inherit.inherited(*FORWARDED),
            defaults=inherit.inherited(*DOWNLOAD_SETTINGS),
        )
        for provider in _providers(hosts, demand, catalog, cache, stack):
            stack.callback(provider.close)
            table = provider.table
            defaults = replace(
                common,
                cache=table.cache,
                budget=table.disk_budget,
                slots=table.slots or demand.slots,
                engine=table.engine or chosen_engine(os.environ),
            )
            sites.append(site := Site(provider, provider.settings(defaults)))
            if isinstance(table, QueueTable) and table.offline:
                shared = Cache(_shared(table, cache), table.disk_budget)
                stack.enter_context(shared.in_use())
                proxies[site] = LocalHost(catalog, shared, engine="apptainer")
        snapshots = Snapshots(cache.folder)
        worker_table = WorkerTable(sites, snapshots, note, watching, demand.limit)
        stack.callback(worker_table.close)
        worker_table.open(_patience(worker_table, hosts, demand))
        for site in sites:
            if site.starting and not (site.seen or site.provider.queued):
                note(
                    f"{site.provider.name} is slow to start, so the job begins without it. It may join later."
                )
        yield Cluster(worker_table, FileSync(snapshots), proxies, note)


def _providers(
    hosts: HostsTable, demand: Demand, catalog: Catalog, cache: Cache, stack: ExitStack
) -> list[WorkerProvider]:
    from orchestrator.hosts.cluster.bundle import Bundles
    from orchestrator.hosts.cluster.connection import PrivateScheduler, running_loop
    from orchestrator.hosts.cluster.shared import SharedScheduler
    from orchestrator.hosts.cluster.ssh import SshHost

    loop = stack.enter_context(running_loop())
    providers: list[WorkerProvider] = [SharedScheduler(table, loop) for table in hosts.dask]
    if hosts.ssh or hosts.slurm or hosts.pbs:
        stack.callback((scheduler := PrivateScheduler(loop)).close)
        bundles = Bundles(stack.enter_context(folders.scratch("firstbad-bundles-")), catalog.indexes)
        providers += [SshHost(table, scheduler, bundles) for table in hosts.ssh]
    if hosts.slurm or hosts.pbs:
        from orchestrator.hosts.cluster.queues import Queue, System

        systems: dict[System, list[QueueTable]] = {"slurm": hosts.slurm, "pbs": hosts.pbs}
        queues = [(system, table) for system, tables in systems.items() for table in tables]
        for system, table in queues:
            name = f"{system}:{table.queue}" if table.queue else system
            if twins := sum(provider.name.partition("#")[0] == name for provider in providers):
                name += f"#{twins + 1}"
            providers.append(
                Queue(system, name, table, scheduler, _shared(table, cache), [*demand.secrets, *FORWARDED])
            )
    return providers


def _shared(table: QueueTable, cache: Cache) -> Path:
    """Return the folder of a queue's cache, which this machine can see too."""
    if "$" in (folder := os.path.expandvars(table.cache or "")):
        raise BadInput(f"The queue's cache is {folder}, but that variable is not set.")
    return Path(folder).expanduser().resolve() if folder else cache.folder


def _patience(worker_table: WorkerTable, hosts: HostsTable, demand: Demand) -> Callable[[Site], bool]:
    """Return a test that says when to stop waiting for a site's first worker."""
    began, ready = time.monotonic(), None
    offered = max((table.gpus for table in (*hosts.slurm, *hosts.pbs)), default=0)

    def stop_waiting(site: Site) -> bool:
        nonlocal ready
        now, queued = time.monotonic(), site.provider.queued
        if queued and site.seen:
            return True
        if demand.queue_timeout is not None:
            return queued and now > began + demand.queue_timeout
        gpus = [len(info.machine.gpus) for _, info in worker_table.known()]
        if not gpus or max(gpus) < (min(demand.gpus, offered) if queued else demand.gpus):
            return False
        ready = ready or now
        return now > (began if queued else max(ready, site.heard)) + GRACE

    return stop_waiting
