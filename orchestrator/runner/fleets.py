"""Open the fleet that a job runs on: this machine, or the hosts of a hosts file."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.catalog.releases import Catalog
from orchestrator.envs.cache import Cache
from orchestrator.hosts.fleet import Fleet
from orchestrator.hosts.local import LocalHost
from orchestrator.model.case import Case
from orchestrator.model.errors import Trouble
from orchestrator.model.events import Note
from orchestrator.model.machine import Gpu, HostKind
from orchestrator.model.phrases import counted
from orchestrator.runner.settings import Settings

if TYPE_CHECKING:
    from orchestrator.hosts.cluster.worker_table import WorkerTable


@contextmanager
def open_fleet(settings: Settings, cases: Sequence[Case], catalog: Catalog, cache: Cache) -> Iterator[Fleet]:
    # Commands may use fixed ports and paths, which we cannot see.
    slots = None if all(case.script for case in cases) else 1
    if not settings.hosts:
        with closing(LocalHost(catalog, cache, settings.jobs or slots)) as host:
            yield host
        return

    from orchestrator.hosts.cluster.opening import Demand, open_cluster
    from orchestrator.spec.hosts import read_hosts

    hosts = read_hosts(settings.hosts)
    needs = [case.gpus or 0 for case in cases] or [0]
    offered = max((queue.gpus for queue in (*hosts.slurm, *hosts.pbs)), default=0)
    if not hosts.ssh and not hosts.dask and min(needs) > offered:
        settings.listener(
            Note(f"No queue in {settings.hosts} asks for enough `gpus`, so no job is submitted.")
        )
        yield _placeholder_fleet(catalog, cache, offered)
        return
    secrets = {name for case in cases for name in case.secrets}
    demand = Demand(max(needs), settings.jobs, None if settings.jobs else slots, secrets)
    with open_cluster(hosts, demand, catalog, cache, settings.listener) as cluster:
        if not cluster.machines():
            raise Trouble(
                " ".join([f"No host in {settings.hosts} can be used.", *_reasons(cluster.worker_table)])
            )
        yield cluster
        if summary := _summary(cluster.worker_table):
            settings.listener(Note(summary))


def _placeholder_fleet(catalog: Catalog, cache: Cache, gpus: int) -> Fleet:
    """Stand in for a queue that has too few GPUs for any case, so that all are skipped without a wait."""
    host = LocalHost(catalog, cache, name="the queue")
    kind = HostKind(host.machine.kind.platform)
    host.machine = replace(host.machine, kind=kind, gpus=tuple(Gpu(str(n), "") for n in range(gpus)))
    return host


def _reasons(worker_table: "WorkerTable") -> list[str]:
    return [f"{name}: {why}" for name, why in sorted(worker_table.set_aside.items())]


def _summary(worker_table: "WorkerTable") -> str:
    ran = ", ".join(
        f"{name} ran {counted(count, 'probe')}" for name, count in sorted(worker_table.done.items())
    )
    lines = [f"{ran}."] if ran else []
    lines += [f"Set aside {reason}" for reason in _reasons(worker_table)]
    return "\n".join(lines)
